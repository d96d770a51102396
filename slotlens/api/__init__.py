"""The functions behind the commands. A command parses its arguments and calls the one of its name."""
