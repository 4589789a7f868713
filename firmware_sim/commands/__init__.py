"""Reads the user's files with the product's own readers, and hands the devices plain data."""
