"""`gateway.yaml`: read once, checked whole, and frozen."""
