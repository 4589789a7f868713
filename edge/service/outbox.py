"""Events on their way to the broker: in order, and kept until it has acknowledged them."""

from collections import deque
from itertools import islice
from typing import Any

import orjson

from edge.service.session import Session
from edge.service.tally import Tally

IN_FLIGHT = 16  # under paho's own 20, so that it never holds a queue of its own
CAPACITY = 10_000


class Outbox:
    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._waiting: deque[tuple[str, bytes]] = deque()
        self._session: Session | None = None
        self._in_flight: deque[int] = deque()  # message ids of the first few that wait

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, asset: str, event: dict[str, Any]) -> None:
        if len(self._waiting) == CAPACITY:
            del self._waiting[len(self._in_flight)]
            self._tally.drop("event_limit", f"{CAPACITY:,} events already wait for the broker")
        self._waiting.append((asset, orjson.dumps(event)))

    def deliver(self, session: Session | None, prefix: str) -> None:
        if session is not self._session:
            self._session = session
            self._in_flight.clear()
        if not session:
            return
        while self._in_flight and self._in_flight[0] in session.acknowledged:
            session.acknowledged.remove(self._in_flight.popleft())
            self._waiting.popleft()
        for asset, payload in islice(self._waiting, len(self._in_flight), IN_FLIGHT):
            self._in_flight.append(session.publish(f"{prefix}/{asset}/events", payload, 1).mid)
