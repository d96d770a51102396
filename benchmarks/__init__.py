"""Speed, against the usual code on the same work. `make bench` runs them; docs/performance.md gives the method."""
