"""One module for each command: check the flags, call a function, print."""
