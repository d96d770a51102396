"""Speed, against the usual code on the same work. `make bench` runs them, and the manual gives the method."""
