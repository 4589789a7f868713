"""Writing what the gateway loads."""
