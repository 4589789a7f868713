"""Runs the dashboard's web server, on loopback only."""

import logging
import socket
from collections.abc import Callable

from waitress import create_server

from edge.config.settings import Config
from edge.errors import InputError
from trainer.dashboard.feed import Feed
from trainer.dashboard.pages import create_app
from trainer.dashboard.settings import DashboardSettings

LOOPBACK = "127.0.0.1"
MAX_REQUEST_BYTES = 16 << 10  # a command is a few names
THREADS = 8  # a command holds one while it waits for the gateway


def serve(config: Config, port: int, announce: Callable[[str], None]) -> None:
    """Serve until Ctrl-C. `announce` is given the address; port 0 takes any that is free."""
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise InputError(f"cannot listen on port {port}: {error.strerror}; try --port") from None
    # Waitress warns whenever a request has to wait for a thread.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    settings = DashboardSettings()
    with listener, Feed(config, settings) as feed:
        server = create_server(
            create_app(config, feed, settings),
            sockets=[listener],
            threads=THREADS,
            max_request_body_size=MAX_REQUEST_BYTES,
        )
        announce(f"http://{LOOPBACK}:{listener.getsockname()[1]}/")
        server.run()
