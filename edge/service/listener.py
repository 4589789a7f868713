"""Receives the configured inputs without acting as the gateway, for `check` and `record`."""

from collections.abc import Callable, Generator
from contextlib import closing
from datetime import tzinfo
from itertools import groupby
from time import monotonic

from edge.config.settings import Config
from edge.config.topics import ROOT, disjoint
from edge.mqtt.lookup import SensorLookup
from edge.mqtt.remote import visitor
from edge.mqtt.router import Router, Sink
from edge.mqtt.session import Message
from edge.mqtt.sparkplug.host import Host
from edge.mqtt.sparkplug.sampling import AddHistorical, Forwarder, IsVirtual
from edge.mqtt.stats import Stats
from edge.service.supervisor import Supervisor

POLL_INTERVAL = 0.25  # seconds; the longest that `run` goes without yielding
FRAMES = f"{ROOT}/+/+/readings"


class Listener:
    """Feeds live readings to `sink`. It can run beside a gateway.

    If given, `on_frame(asset, payload)` takes each `readings` message that any gateway publishes.
    `on_historical` takes Sparkplug's historical values. It asks Sparkplug nodes for a rebirth only
    if it `may_ask`. Their births give no readings of the sensors that `is_virtual` picks.
    """

    def __init__(
        self,
        config: Config,
        lookup: SensorLookup,
        zone: tzinfo | None,
        sink: Sink,
        stats: Stats,
        on_frame: Callable[[str, bytes], None] | None = None,
        on_historical: AddHistorical | None = None,
        may_ask: bool = False,
        is_virtual: IsVirtual | None = None,
    ) -> None:
        self.stats = stats
        forwarder = Forwarder(sink, stats, on_historical, is_virtual)
        self.host = Host(config, lookup, forwarder, stats, may_ask)
        self.router = Router(config, lookup, zone, sink, self.stats, {}, receiver=self.host)
        self._on_frame = on_frame
        filters = disjoint([*self.router.filters, *([FRAMES] if on_frame else [])])
        self.client = visitor(config, filters, config.limits.payload, self.stats)
        self.client.auxiliary = {FRAMES}

    def run(self) -> Generator[float, None, None]:
        """Feeds the sink until a signal stops it, and yields the monotonic time now and then."""
        with closing(self.client) as client, Supervisor(client.waker) as supervisor:
            while not supervisor.stop_asked:
                client.wait(POLL_INTERVAL)
                for messages in client.receive(POLL_INTERVAL):
                    self._feed(messages)
                self.host.maintain(client.session)
                client.maintain()
                supervisor.feed_watchdog(monotonic())
                yield monotonic()

    def _feed(self, messages: list[Message]) -> None:
        """In their order, since an estimate must be known before its echo is judged."""
        for is_frame, group in groupby(messages, lambda message: _is_frame(message[0])):
            if not (is_frame and self._on_frame):
                self.router.feed(list(group))
                continue
            for topic, payload, _ in group:
                if payload:
                    self._on_frame(topic.split("/")[2], payload)


def _is_frame(topic: str) -> bool:
    return topic.startswith(f"{ROOT}/") and topic.endswith("/readings") and topic.count("/") == 3
