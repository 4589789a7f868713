"""Loopback ports for servers that a test starts later, or stops and starts again."""

import secrets
import socket

# Below Linux's ephemeral range, so no outgoing connection can take a port before its server starts.
PORTS = range(10_000, 32_768)


def free_port():
    while True:
        port = secrets.choice(PORTS)
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return port
