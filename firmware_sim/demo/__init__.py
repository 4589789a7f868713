"""Trainer, broker, gateway and devices on one screen. The only part that calls the other two."""
