"""Frames in, estimates and events out. Nothing here has a clock, a socket or a file."""
