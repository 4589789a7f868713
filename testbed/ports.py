"""Loopback ports for servers that a test starts later, or stops and starts again."""

import secrets
import socket

# Linux gives ports from 32768 up to outgoing connections, which could take one before its server.
PORTS = range(10_000, 32_768)


def free_port():
    while True:
        port = secrets.choice(PORTS)
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return port
