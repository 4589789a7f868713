"""Receives the configured inputs without acting as the gateway, for `check` and `record`."""

import secrets
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from datetime import tzinfo
from time import monotonic

from edge.config.settings import Config
from edge.mqtt.client import Client
from edge.mqtt.lookup import SensorLookup
from edge.mqtt.router import Router, Sink
from edge.mqtt.stats import Stats
from edge.service.supervisor import Supervisor

POLL_INTERVAL = 0.25  # seconds; the longest that `run` goes without yielding


class Listener:
    """Feeds live readings to `sink`. It publishes nothing, and can run beside a gateway."""

    def __init__(
        self, config: Config, lookup: SensorLookup, zone: tzinfo | None, sink: Sink, stats: Stats
    ) -> None:
        self.stats = stats
        self.router = Router(config, lookup, zone, sink, self.stats, {})
        # With the gateway's own id or will it would evict a running gateway, or call it offline.
        login = config.login()
        login = replace(login, client_id=f"{login.client_id}-{secrets.token_hex(3)}", will=None)
        self.client = Client(login, self.router.filters, config.limits.payload, self.stats)

    def run(self) -> Generator[float, None, None]:
        """Feeds the sink until a signal stops it, and yields the monotonic time now and then."""
        with closing(self.client) as client, Supervisor(client.waker) as supervisor:
            while not supervisor.stop_asked:
                client.wait(POLL_INTERVAL)
                for messages in client.receive(POLL_INTERVAL):
                    self.router.feed(messages)
                client.maintain()
                supervisor.feed_watchdog(monotonic())
                yield monotonic()
