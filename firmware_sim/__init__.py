"""A simulated plant, and the MQTT devices that report on it."""
