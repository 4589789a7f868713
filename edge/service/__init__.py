"""The daemon: everything that has a socket, a clock or a file."""
