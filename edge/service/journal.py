"""The event journal: events wait here, in order, until the broker has acknowledged them.

The journal makes sure that every start event that may have been delivered gets exactly one end:

- An event is synced to disk before it is sent (write-ahead logging).
- An end is matched to the open start of the same subject, and takes its `episode` and
  `severity`. An end with no start is dropped, and so is a second start.
- A full queue drops only whole episodes, of which nothing has been sent.
- `edge.service.reconciler` ends the episodes that the engine has forgotten.

The file is a log in JSON Lines, which is compacted now and then. Its lines are:

    {"format": 2, "open": [[asset, start], ...]}    first: the episodes that have not ended
    {"number": 7, "asset": ..., "event": ...}       an event to deliver
    {"done": [7, ...]}                              those events were delivered or dropped
"""

import os
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from itertools import count, islice
from math import inf
from pathlib import Path
from typing import Any

import orjson

from edge import migration
from edge.events import Condition, Subject, condition_of
from edge.files import replacing, set_aside
from edge.mqtt.session import Receipt, Session
from edge.mqtt.stats import Stats, log
from edge.service.tuning import DEFAULT_SETTINGS, ServiceSettings

FORMAT = 2
CAPACITY = 10_000  # waiting events, as the manual states
IN_FLIGHT = 16  # unacknowledged events; under paho's limit of 20, so that it queues none itself

Payload = dict[str, Any]  # an event, as it is published
AssetEvent = tuple[str, Payload]  # with its asset's name


class Journal:
    """Delivers events at least once and in order. With no `file`, it keeps them in memory."""

    def __init__(
        self, file: Path | None, stats: Stats, settings: ServiceSettings = DEFAULT_SETTINGS
    ) -> None:
        self.file = file
        # The start events of the open episodes: by asset, and then by the id of the episode.
        self.open: dict[str, dict[str, Payload]] = {}
        self.on_event: Callable[[str], None] = lambda asset: None  # called for each that is added
        self._stats = stats
        self._settings = settings
        self._waiting: OrderedDict[int, bytes] = OrderedDict()  # lines of the file, by number
        self._unsent_starts: dict[str, int] = {}  # the number of each, by its open episode
        self._droppable: OrderedDict[int, int] = OrderedDict()  # an unsent start, and its end
        self._session: Session | None = None
        self._in_flight: deque[Receipt] = deque()  # for the first few events that wait
        self._first_unsynced = inf  # the number of the first event that may not be sent yet
        self._appendable = False  # whether the file holds all that has happened, in this format
        self._changed = False  # since the file was compacted
        self._synced_at = self._compacted_at = -inf
        if file:
            self._load(file)
        self._numbers = count(max(self._waiting, default=0) + 1)

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def deadline(self) -> float:
        """The time by which `deliver` should be called again."""
        return self._synced_at + self._settings.sync_interval if self._first_unsynced < inf else inf

    def starts_of(self, asset: str) -> Collection[Payload]:
        """The start events of the asset's open episodes."""
        return self.open.get(asset, {}).values()

    def add(self, events: Iterable[AssetEvent]) -> None:
        """Queue events, each with its asset's name, and append them to the file."""
        lines: list[bytes] = []
        dropped: list[int] = []
        for asset, raised in events:
            if event := self._paired(asset, raised):
                lines.append(self._queue(asset, event))
                self.on_event(asset)
            while len(self._waiting) > CAPACITY and self._droppable:
                dropped += self._drop_oldest_episode()
        self._stats.counts["events"] += len(lines)
        self._append([*lines, orjson.dumps({"done": dropped})] if dropped else lines)

    def deliver(self, session: Session | None, prefix: str, now: float) -> None:
        """Sync or compact the file if that is due, and send events. A new session resends."""
        self.remove_acknowledged()
        if session is not self._session:
            self._session = session
            self._in_flight.clear()
        if self._changed and now >= self._compacted_at + self._settings.compact_interval:
            self._compacted_at = now
            self.save()
        elif now >= self.deadline:
            self._synced_at = now
            self._sync()
        if session and self._waiting:
            self._send(session, prefix)

    def remove_acknowledged(self) -> None:
        """Remove the events that the broker has acknowledged."""
        done = []
        while self._in_flight and self._in_flight[0].acknowledged:
            self._in_flight.popleft()
            done.append(self._waiting.popitem(last=False)[0])
        if done:
            self._append([orjson.dumps({"done": done})])

    def save(self) -> None:
        """Rewrite the file without the events that are done, and sync it."""
        self._first_unsynced = inf  # even if this fails: a bad disk must not hold events back
        if not (self.file and self._changed):
            return
        starts = [(asset, start) for asset, held in self.open.items() for start in held.values()]
        header = orjson.dumps({"format": FORMAT, "open": starts})
        try:
            with replacing(self.file) as stream:
                stream.write(b"\n".join([header, *self._waiting.values()]))
            self._appendable, self._changed = True, False
        except OSError as error:
            self._stats.warn("journal", f"{self.file}: cannot keep events: {error.strerror}")

    def _paired(self, asset: str, event: Payload) -> Payload | None:
        """The event to publish, or None if it does not fit the asset's open episodes."""
        wanted, starts = condition(event), self.starts_of(asset)
        start = next((each for each in starts if condition(each) == wanted), None)
        if event["state"] == "start":
            return None if start else event
        return start and event | {key: start[key] for key in ("episode", "severity", "sensors")}

    def _queue(self, asset: str, event: Payload) -> bytes:
        number = next(self._numbers)
        self._first_unsynced = min(self._first_unsynced, number) if self.file else inf
        if event["state"] == "start":
            self._unsent_starts[event["episode"]] = number
        elif start := self._unsent_starts.pop(event["episode"], None):
            self._droppable[start] = number
        self._track(asset, event)
        self._waiting[number] = _line(number, asset, event)
        return self._waiting[number]

    def _track(self, asset: str, event: Payload) -> None:
        if event["state"] == "start":
            self.open.setdefault(asset, {})[event["episode"]] = event
        elif self.open.get(asset, {}).pop(event["episode"], None) and not self.open[asset]:
            del self.open[asset]

    def _drop_oldest_episode(self) -> tuple[int, int]:
        start, end = self._droppable.popitem(last=False)
        del self._waiting[start], self._waiting[end]
        self._stats.drop("event_limit", f"{CAPACITY:,} events already wait for the broker", 2)
        return start, end

    def _send(self, session: Session, prefix: str) -> None:
        for number, line in islice(self._waiting.items(), len(self._in_flight), IN_FLIGHT):
            if number >= self._first_unsynced:
                break
            record = orjson.loads(line)
            topic, event = f"{prefix}/{record['asset']}/events", record["event"]
            self._droppable.pop(number, None)
            if self._unsent_starts.get(event["episode"]) == number:
                del self._unsent_starts[event["episode"]]
            self._in_flight.append(session.publish_with_receipt(topic, orjson.dumps(event)))

    def _append(self, lines: list[bytes]) -> None:
        if not (lines and self.file):
            return
        self._changed = True
        if self._appendable:
            try:
                # Unlike "ab", this fails if the file was deleted, and its first line with it.
                with self.file.open("r+b") as stream:
                    stream.seek(0, os.SEEK_END)
                    stream.write(b"\n".join([b"", *lines]))
            except OSError:
                self._appendable = False

    def _sync(self) -> None:
        if self.file and self._appendable:
            with suppress(OSError), self.file.open("r+b") as stream:
                os.fsync(stream.fileno())
                self._first_unsynced = inf
                return
        self.save()

    def _load(self, file: Path) -> None:
        """Any loaded event may have been sent already, so none of them can be dropped."""
        try:
            first, *lines = file.read_bytes().split(b"\n")
            header, records = orjson.loads(first), []
            for line in lines:
                with suppress(ValueError):  # a power cut or a full disk can leave part of a line
                    records.append(orjson.loads(line))
            if header["format"] == 1:
                header, records = migration.journal_lines(header, records)
            if header["format"] != FORMAT:
                raise ValueError("another format")
            for asset, start in header["open"]:
                self._track(asset, start)
        except (FileNotFoundError, NotADirectoryError):
            return
        except (OSError, ValueError, LookupError, TypeError):
            log.warning("%s: set aside, since it is damaged or from another release", file)
            set_aside(file)
            return
        for record in records:
            with suppress(LookupError, TypeError):
                if "done" in record:
                    for number in record["done"]:
                        self._waiting.pop(number, None)
                else:
                    self._track(record["asset"], record["event"])
                    self._waiting[record["number"]] = _line(**record)
        # After a kill the last lines may not be synced, so `deliver` begins by rewriting the file.
        self._changed = bool(records)


def subject(event: Payload) -> Subject:
    return Subject(event["kind"], tuple(event["sensors"]), event.get("clock", False))


def condition(event: Payload) -> Condition:
    """See `edge.events.condition_of`."""
    return condition_of(*subject(event))


def _line(number: int, asset: str, event: Payload) -> bytes:
    # Copied, since orjson's result keeps a buffer of at least a kilobyte, whatever it holds.
    return memoryview(orjson.dumps({"number": number, "asset": asset, "event": event})).tobytes()
