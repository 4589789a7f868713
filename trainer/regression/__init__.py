"""Regression models that estimate unplugged sensors from those that stay plugged in."""
