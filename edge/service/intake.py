"""Messages in, readings out, and a count of all that is dropped on the way."""

from collections.abc import Iterable, Iterator

from edge.payloads.decoder import Decoder, Match, Readings
from edge.payloads.values import Rejected, brief
from edge.service.tally import Tally
from edge.service.wire import MAX_TOPIC, Message

ROUTES = 4096  # topics that are remembered, at the least


class Intake:
    def __init__(self, decoder: Decoder, tally: Tally) -> None:
        self.route_limit = ROUTES
        self._decoder = decoder
        self._tally = tally
        self._routes: dict[bytes, tuple[Match, ...]] = {}

    def readings(self, messages: Iterable[Message]) -> Iterator[Readings]:
        routes, decode = self._routes, self._decoder.decode
        for topic, payload, retained in messages:
            try:
                route = routes.get(topic)
                if payload is None or len(topic) > MAX_TOPIC:
                    raise Rejected("too_large", "the message is over the limit, limits.payload")
                if route is None:
                    route = self._route(topic)
                if retained and route:
                    raise Rejected("retained", "a retained message may be of any age")
                if route:
                    yield from decode(route, payload)
            except Rejected as rejection:
                cause, detail = rejection.args
                self._tally.drop(cause, f"{brief(topic.decode(errors='replace'))}: {detail}")

    def _route(self, topic: bytes) -> tuple[Match, ...]:
        if len(self._routes) >= self.route_limit:
            self._routes.clear()
        route = self._routes[topic] = self._decoder.route(topic.decode(errors="replace"))
        return route
