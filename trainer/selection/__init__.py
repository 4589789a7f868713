"""Choosing the sensors that stay plugged in, from which the others are estimated."""
