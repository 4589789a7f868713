"""Choosing the sensors that stay physical."""
