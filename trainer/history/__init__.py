"""From files as users export them to one table."""
