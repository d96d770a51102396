"""Arrays in, tidy tables out. Nothing here imports torch or matplotlib."""
