"""Parsers for the text in a table: column names, numbers and dates."""
