"""Messages in, readings out, and a count of all that is dropped on the way."""

from collections.abc import Callable, Mapping, Sequence
from datetime import tzinfo
from typing import Protocol

from edge.config.settings import Config
from edge.config.topics import disjoint
from edge.mqtt.decoder import Decoder, Match
from edge.mqtt.values import Rejected, brief
from edge.mqtt.vocabulary import Vocabulary
from edge.service.devices import Devices
from edge.service.tally import Tally
from edge.service.wire import MAX_TOPIC, Message

ROUTES = 2048  # topics that are remembered, besides those that the known assets can account for
LONGEST_ROUTE = 200  # bytes; longer topics are matched anew each time


class Sink(Protocol):
    """Where readings go. `add` may raise `Rejected`."""

    def add(self, asset: str, stamp: float | None, columns: list[int], values: list[float]) -> None:
        """Live readings."""

    def timed(self, asset: str) -> bool:
        """Whether the asset has given a time."""

    def vouch(self, asset: str, columns: list[int], values: list[float]) -> None:
        """What an availability topic implies; see `Framer.vouch`."""


class Intake:
    """`hooks` take the payloads of live messages on topics that carry no readings."""

    def __init__(
        self,
        config: Config,
        vocabulary: Vocabulary,
        zone: tzinfo | None,
        sink: Sink,
        tally: Tally,
        hooks: Mapping[str, Callable[[bytes], None]],
    ) -> None:
        self.route_limit = ROUTES
        self.retained: set[int] = set()  # columns for which a retained value was ignored
        self.devices = Devices(sink.vouch)
        self._decoder = Decoder(config, vocabulary, zone, tally.drop, self._allow_undated)
        inputs = self._decoder.inputs
        self._availability = [each.availability for each in inputs if each.availability]
        templates = [each.topic for each in inputs] + self._availability
        self.filters = disjoint([*(template.filter for template in templates), *hooks])
        self._sink = sink
        self._tally = tally
        self._hooks = {topic.encode(): hook for topic, hook in hooks.items()}
        self._routes: dict[bytes, tuple[Match, ...]] = {}

    def feed(self, messages: Sequence[Message]) -> None:
        routes, decode, add = self._routes, self._decoder.decode, self._sink.add
        self._tally.counts["messages"] += len(messages)
        for topic, payload, retained in messages:
            try:
                route = routes.get(topic)
                if route and payload is not None and not retained and not self._availability:
                    for readings in decode(route, payload):
                        add(*readings)
                elif route == ():
                    self._tally.counts["ignored"] += 1
                else:
                    self._take(topic, payload, retained)
            except Rejected as rejection:
                cause, detail = rejection.args
                self._tally.drop(cause, f"{brief(topic.decode(errors='replace'))}: {detail}")

    def _allow_undated(self, asset: str, path: str) -> None:
        problem = f'{brief(asset)} sent nothing at "{path}", the path that "time" gives'
        if self._sink.timed(asset):
            raise Rejected("time", problem)
        self._tally.warn("undated", f"{problem}, so it runs on arrival time")

    def _take(self, topic: bytes, payload: bytes | None, retained: bool) -> None:
        """The whole way, of which `feed` has a short cut for the usual message."""
        if payload is None or len(topic) > MAX_TOPIC:
            raise Rejected("too_large", "the message is over the limit; see limits.payload")
        if hook := self._hooks.get(topic):
            self._tally.counts["messages"] -= 1
            if not retained:
                hook(payload)
            return
        if (route := self._routes.get(topic)) is None:
            text = topic.decode(errors="replace")
            if any(template.match(text) is not None for template in self._availability):
                self.devices.announce(text, payload)
                return
            if len(self._routes) >= self.route_limit:
                self._routes.clear()
            route = self._decoder.route(text)
            if len(topic) <= LONGEST_ROUTE:
                self._routes[topic] = route
        if not route:
            self._tally.counts["ignored"] += 1
            return
        device = next((match.availability for match in route if match.availability), None)
        for readings in self._decoder.decode(route, payload):
            if device:
                self.devices.note(device, readings)
            if retained:
                self.retained.update(readings[2])
            else:
                self._sink.add(*readings)
        if retained:
            raise Rejected("retained", "a retained message may be of any age")
