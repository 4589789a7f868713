"""Sends each incoming message to its handler by topic, and counts all that is dropped."""

from collections.abc import Callable, Mapping, Sequence
from datetime import tzinfo
from typing import Protocol

from edge.config.settings import Config
from edge.config.topics import disjoint
from edge.engine.sources import NO_SENDER, Sender
from edge.mqtt.availability import Availability
from edge.mqtt.client import Message
from edge.mqtt.decoder import Decoder, Match, Readings
from edge.mqtt.lookup import SensorLookup
from edge.mqtt.stats import Stats
from edge.mqtt.values import Rejected, brief

MAX_TOPIC = 1024  # bytes, as the manual states
# Matching a topic is slow, so the result is cached. These two bound the cache's memory.
CACHED_ROUTES = 2048
LONGEST_CACHED_TOPIC = 200  # bytes


class Sink(Protocol):
    """Where readings go. `columns` are sensor indices. `add` may raise `Rejected`."""

    def add(
        self,
        asset: str,
        timestamp: float | None,
        columns: list[int],
        values: list[float],
        sender: Sender = NO_SENDER,
    ) -> None:
        """Take live readings that were made together, with their payload's time if it has one."""

    def timed(self, asset: str) -> bool:
        """Whether any payload of this asset has carried a time."""

    def set_availability(self, asset: str, columns: list[int], values: list[float]) -> None:
        """Take what an availability topic implies for some sensors.

        Each value is a reading that is still current, UNAVAILABLE if the device is offline, or NaN
        if its state is no longer known.
        """


class Receiver(Protocol):
    """Reads messages that are not decoded one by one as readings, such as those of Sparkplug B."""

    filters: list[str]

    def receive(self, topic: str, data: bytes | None, retained: bool) -> bool:
        """Returns whether the message was its own. It may raise `Rejected`."""


class Router:
    """Decodes messages into `sink`. `filters` are the subscriptions that it needs.

    `handlers` take the payloads of live messages on other topics, such as commands. An owner that
    expects many topics can raise `route_limit`, the size of the cache of matched topics.
    `on_retained` is offered the readings of retained messages, and says whether it used any.
    `receiver` is offered each message before the inputs' topics are tried. So is `own`, which reads
    the gateway's own topics, and whose messages are not counted.
    """

    def __init__(
        self,
        config: Config,
        lookup: SensorLookup,
        zone: tzinfo | None,
        sink: Sink,
        stats: Stats,
        handlers: Mapping[str, Callable[[bytes], None]],
        on_retained: Callable[[Readings, Sender], bool] = lambda *_: False,
        receiver: Receiver | None = None,
        own: Receiver | None = None,
    ) -> None:
        self.route_limit = CACHED_ROUTES
        self.stored: set[str] = set()  # topics whose handlers take retained messages too
        self.retained: set[int] = set()  # columns for which a retained value was ignored
        self.availability = Availability(sink.set_availability)
        self._decoder = Decoder(config, lookup, zone, stats.drop, self._on_missing_time)
        inputs = self._decoder.inputs
        self._availability_topics = [topic for each in inputs for topic in each.availability]
        templates = [each.topic for each in inputs] + self._availability_topics
        others = [*handlers, *(f for each in (receiver, own) if each for f in each.filters)]
        self.filters = disjoint([*(template.filter for template in templates), *others])
        self._receiver = receiver if receiver and receiver.filters else None
        self._own = own
        self._sink = sink
        self._stats = stats
        self._handlers = handlers
        self._on_retained = on_retained
        self._routes: dict[str, tuple[Match, ...]] = {}

    def feed(self, messages: Sequence[Message]) -> bool:
        """Returns whether all were routine: live, on known topics, and not rejected."""
        routes, decode, add = self._routes, self._decoder.decode, self._sink.add
        routine = True
        self._stats.counts["messages"] += len(messages)
        for topic, payload, retained in messages:
            try:
                route = routes.get(topic)
                if route and payload is not None and not retained and not self._availability_topics:
                    for asset, timestamp, columns, values in decode(route, payload):
                        add(asset, timestamp, columns, values, route[0].sender)
                elif route == ():
                    self._stats.counts["ignored"] += 1
                else:
                    routine = False
                    self._handle(topic, payload, retained)
            except Rejected as rejection:
                cause, detail = rejection.args
                self._stats.drop(cause, f"{brief(topic)}: {detail}")
                routine = False
        return routine

    def _on_missing_time(self, asset: str, path: str) -> None:
        problem = f'{brief(asset)} sent nothing at "{path}", the path that "time" gives'
        if self._sink.timed(asset):
            raise Rejected("time", problem)
        self._stats.warn("undated", f"{problem}, so it runs on arrival time")

    def _handle(self, topic: str, payload: bytes | None, retained: bool) -> None:
        """Handle any message. `feed` has a fast path for live readings on a cached topic."""
        if self._own and self._own.receive(topic, payload, retained):
            self._stats.counts["messages"] -= 1
            return
        if self._receiver and self._receiver.receive(topic, payload, retained):
            return
        topic_bytes = len(topic.encode())
        if payload is None or topic_bytes > MAX_TOPIC:
            raise Rejected("too_large", "the message is over the limit; see limits.payload")
        if handler := self._handlers.get(topic):
            self._stats.counts["messages"] -= 1
            if not retained or topic in self.stored:
                handler(payload)
        if (route := self._routes.get(topic)) is None:
            if any(template.match(topic) is not None for template in self._availability_topics):
                self.availability.update(topic, payload)
                return
            if handler:
                return
            if len(self._routes) >= self.route_limit:
                self._routes.clear()
            route = self._decoder.route(topic)
            if topic_bytes <= LONGEST_CACHED_TOPIC:
                self._routes[topic] = route
        if not route:
            self._stats.counts["ignored"] += 1
            return
        device = next((match.availability for match in route if match.availability), ())
        used = False
        for readings in self._decoder.decode(route, payload):
            if device:
                self.availability.add_readings(device[0], readings, bridges=device[1:])
            if retained:
                self.retained.update(readings[2])
                used |= self._on_retained(readings, route[0].sender)
            else:
                self._sink.add(*readings, route[0].sender)
        if retained and not used:
            raise Rejected("retained", "a retained message may be of any age")
