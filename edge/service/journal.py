"""The event journal: events wait here, in order, until the broker has acknowledged them.

Each is appended to a file before it is sent, so that even a killed gateway delivers it later.
The file also lists the open episodes: those whose start event has had no end event yet. Its first
line is `{"format": 1, "open": [entry, ...]}`, and each other line an entry, `[asset, event]`, to
deliver.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from edge.engine.records import Results
from edge.events import Event
from edge.files import replacing, set_aside
from edge.mqtt.client import Receipt, Session
from edge.mqtt.stats import Stats, log
from edge.service.tuning import DEFAULT_SETTINGS, ServiceSettings

FORMAT = 1
CAPACITY = 10_000  # waiting events, as the manual states
IN_FLIGHT = 16  # unacknowledged events; under paho's limit of 20, so that it queues none itself
FORGOTTEN = "Closed because the gateway has started afresh; it will be raised again if it lasts."

Entry = tuple[str, dict[str, Any]]


class Journal:
    """Delivers events at least once and in order. With no `file`, it keeps them in memory."""

    def __init__(
        self, file: Path | None, stats: Stats, settings: ServiceSettings = DEFAULT_SETTINGS
    ) -> None:
        self.file = file
        # The start events of open episodes: by asset, then by kind and sensors.
        self.open: dict[str, dict[tuple[str, ...], dict[str, Any]]] = {}
        self._stats = stats
        self._settings = settings
        self._waiting: deque[bytes] = deque()  # entries, encoded
        self._session: Session | None = None
        self._in_flight: deque[Receipt] = deque()  # for the first few entries that wait
        self._dirty = False  # whether the file needs rewriting
        self._compacted_at = -inf
        if file:
            self._load(file)

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, entries: Iterable[Entry]) -> None:
        """Queue events for delivery, and append them to the file."""
        lines = [self._queue(entry) for entry in entries]
        self._stats.counts["events"] += len(lines)
        if not (lines and self.file):
            return
        self._dirty = True
        try:
            with self.file.open("ab") as stream:
                # The leading line break ends any partial line that a full disk has left.
                header = b"" if stream.tell() else self._header()
                stream.write(b"\n".join([header, *lines]))
        except OSError:
            self.save()

    def deliver(self, session: Session | None, prefix: str, now: float) -> None:
        """Send the next events, and rewrite the file if that is due. A new session resends."""
        if session is not self._session:
            self._session = session
            self._in_flight.clear()
        if session and self._waiting:
            self.remove_acknowledged()
            for line in islice(self._waiting, len(self._in_flight), IN_FLIGHT):
                asset, event = orjson.loads(line)
                topic = f"{prefix}/{asset}/events"
                self._in_flight.append(session.publish_with_receipt(topic, orjson.dumps(event)))
        if self._dirty and now >= self._compacted_at + self._settings.compact_interval:
            self._compacted_at = now
            self.save()

    def remove_acknowledged(self) -> None:
        """Remove the events that the broker has acknowledged."""
        while self._in_flight and self._in_flight[0].acknowledged:
            self._in_flight.popleft()
            self._waiting.popleft()
            self._dirty = True

    def save(self) -> None:
        """Rewrite the file without the events that have been delivered."""
        if not (self.file and self._dirty):
            return
        try:
            with replacing(self.file) as stream:
                stream.write(b"\n".join([self._header(), *self._waiting]))
            self._dirty = False
        except OSError as error:
            self._stats.warn("journal", f"{self.file}: cannot keep events: {error.strerror}")

    def _header(self) -> bytes:
        starts = [(asset, start) for asset, held in self.open.items() for start in held.values()]
        return orjson.dumps({"format": FORMAT, "open": starts})

    def _queue(self, entry: Entry) -> bytes:
        self._track_episode(*entry)
        if len(self._waiting) == CAPACITY:
            del self._waiting[len(self._in_flight)]
            self._stats.drop("event_limit", f"{CAPACITY:,} events already wait for the broker")
        # Copied, since orjson's result keeps a buffer of at least a kilobyte, whatever it holds.
        self._waiting.append(memoryview(orjson.dumps(entry)).tobytes())
        return self._waiting[-1]

    def _track_episode(self, asset: str, event: dict[str, Any]) -> None:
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
                self._track_episode(*entry)
        except (FileNotFoundError, NotADirectoryError):
            return
        except (OSError, ValueError, LookupError, TypeError):
            log.warning("%s: set aside, since it is damaged or from another release", file)
            set_aside(file)
            return
        for line in lines:
            with suppress(ValueError, LookupError, TypeError):
                self._queue(orjson.loads(line))


class EpisodeReconciler:
    """Ends the episodes that the engine has forgotten, so that no consumer's alarm stays on.

    The engine forgets them with a new bundle, a lost or outdated state file, or a retired asset.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._unchecked = set(journal.open)

    def kinds(self, name: str) -> list[str]:
        """The kinds of the asset's open episodes."""
        return sorted({start["kind"] for start in self._journal.open.get(name, {}).values()})

    def recheck_all(self) -> None:
        """Check each open episode against its asset's next frame."""
        self._unchecked = set(self._journal.open)

    def reconcile(self, results: Results, names: Sequence[str]) -> None:
        """End the open episodes that `results` do not show. `names` are the assets', by row."""
        if not self._unchecked:
            return
        flags = {"anomaly": results.anomaly, "drift": results.drift, "sensor_fault": results.fault}
        for asset, row in zip(*np.unique(results.assets, return_index=True), strict=True):
            name, time = names[asset], float(results.times[row])
            if name not in self._unchecked:
                continue
            events = (each for each in results.events if (each.asset, each.time) == (asset, time))
            ending = {event.kind for event in events if event.state == "end"}
            known = ending | {kind for kind, flag in flags.items() if flag[row]}
            starts = self._journal.open.get(name, {}).values()
            # One flag covers all sensor faults. With several open, the engine may have forgotten
            # some, so the asset stays unchecked until the flag clears.
            if "sensor_fault" not in known or sum(s["kind"] == "sensor_fault" for s in starts) < 2:
                self._unchecked.remove(name)
            self._journal.add(
                [*_end_events(name, (s for s in starts if s["kind"] not in known), time)]
            )

    def retire(self, name: str, time: float) -> None:
        """End every open episode of an asset that is no longer served."""
        self._journal.add([*_end_events(name, self._journal.open.get(name, {}).values(), time)])


def _end_events(name: str, starts: Iterable[dict[str, Any]], time: float) -> Iterator[Entry]:
    for start in starts:
        event = Event(0, time, start["kind"], "end", tuple(start["sensors"]), FORGOTTEN)
        yield name, event.payload(name)
