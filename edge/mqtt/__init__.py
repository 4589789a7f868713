"""From MQTT messages to readings. Nothing here does I/O."""
