"""The two ways from a history to a choice of sensors and a model."""
