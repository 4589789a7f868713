"""Reads and checks `gateway.yaml`, the gateway's configuration, into frozen dataclasses."""
