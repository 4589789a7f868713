"""Turns recorded readings and the user's options into the arrays that models learn from."""
