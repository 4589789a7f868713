"""Events on their way to the broker: in order, and kept until it has acknowledged them.

Each is appended to a journal before it is sent, so that even a killed gateway delivers it later.
The journal also keeps the episodes that consumers have been told are open. Its first line is
`{"format": 1, "open": [entry, ...]}`, and each other line an entry, `[asset, event]`, to deliver.
"""

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from math import inf
from pathlib import Path
from typing import Any

import orjson

from edge.files import replacing, set_aside
from edge.service.session import Session
from edge.service.tally import Tally, log

FORMAT = 1
CAPACITY = 10_000
IN_FLIGHT = 16  # under paho's own 20, so that it never holds a queue of its own
TIDY = 60.0  # seconds between rewrites of the journal, each of which is synced

Entry = tuple[str, dict[str, Any]]


class Outbox:
    def __init__(self, file: Path | None, tally: Tally) -> None:
        self.file = file
        # The start events of open episodes: by asset, then by kind and sensors.
        self.open: dict[str, dict[tuple[str, ...], dict[str, Any]]] = {}
        self._tally = tally
        self._waiting: deque[bytes] = deque()  # entries, encoded
        self._session: Session | None = None
        self._in_flight: deque[int] = deque()  # message ids of the first few that wait
        self._untidy = False
        self._tidied = -inf
        if file:
            self._load(file)

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, entries: Iterable[Entry]) -> None:
        lines = [self._queue(entry) for entry in entries]
        self._tally.counts["events"] += len(lines)
        if not (lines and self.file):
            return
        self._untidy = True
        try:
            with self.file.open("ab") as journal:
                # A leading line break keeps clear of any half line that a full disk has left.
                header = b"" if journal.tell() else self._header()
                journal.write(b"\n".join([header, *lines]))
        except OSError:
            self.save()

    def deliver(self, session: Session | None, prefix: str, now: float) -> None:
        if session is not self._session:
            self._session = session
            self._in_flight.clear()
        if session and self._waiting:
            self.collect()
            for line in islice(self._waiting, len(self._in_flight), IN_FLIGHT):
                asset, event = orjson.loads(line)
                sent = session.publish(f"{prefix}/{asset}/events", orjson.dumps(event), qos=1)
                self._in_flight.append(sent.mid)
        if self._untidy and now >= self._tidied + TIDY:
            self._tidied = now
            self.save()

    def collect(self) -> None:
        """Let go of what the broker has acknowledged."""
        acknowledged = self._session.acknowledged if self._session else []
        while self._in_flight and self._in_flight[0] in acknowledged:
            acknowledged.remove(self._in_flight.popleft())
            self._waiting.popleft()
            self._untidy = True

    def save(self) -> None:
        if not (self.file and self._untidy):
            return
        try:
            with replacing(self.file) as journal:
                journal.write(b"\n".join([self._header(), *self._waiting]))
            self._untidy = False
        except OSError as error:
            self._tally.warn("journal", f"{self.file}: cannot keep events: {error.strerror}")

    def _header(self) -> bytes:
        starts = [(asset, start) for asset, held in self.open.items() for start in held.values()]
        return orjson.dumps({"format": FORMAT, "open": starts})

    def _queue(self, entry: Entry) -> bytes:
        self._note(*entry)
        if len(self._waiting) == CAPACITY:
            del self._waiting[len(self._in_flight)]
            self._tally.drop("event_limit", f"{CAPACITY:,} events already wait for the broker")
        # The encoder's own buffer is at least a kilobyte, whatever it holds.
        self._waiting.append(memoryview(orjson.dumps(entry)).tobytes())
        return self._waiting[-1]

    def _note(self, asset: str, event: dict[str, Any]) -> None:
        key = (event["kind"], *(event["sensors"] if event["kind"] == "sensor_fault" else ()))
        starts = event["state"] == "start"
        episodes = self.open.setdefault(asset, {})
        episodes.pop(key, None)
        if starts:
            episodes[key] = event
        if not episodes:
            del self.open[asset]

    def _load(self, file: Path) -> None:
        try:
            first, *lines = file.read_bytes().split(b"\n")
            header = orjson.loads(first)
            if header["format"] != FORMAT:
                raise ValueError("another format")
            for entry in header["open"]:
                self._note(*entry)
        except (FileNotFoundError, NotADirectoryError):
            return
        except (OSError, ValueError, LookupError, TypeError):
            log.warning("%s: set aside, since it is damaged or from another release", file)
            set_aside(file)
            return
        for line in lines:
            with suppress(ValueError, LookupError, TypeError):
                self._queue(orjson.loads(line))
