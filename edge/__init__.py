"""The gateway: everything that runs on the Raspberry Pi."""
