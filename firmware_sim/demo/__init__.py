"""The `demo` command, which runs the trainer, a broker, the gateway and devices together."""
