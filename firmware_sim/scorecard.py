"""Compares what gateways publish with the truth that the devices played."""

import time
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import orjson

from firmware_sim.incidents import Asset, Incident, Sensors
from firmware_sim.network import Message

FILTERS = (
    "softgauge/+/+/readings",
    "softgauge/+/+/events",
    "softgauge/+/status",
    "softgauge/+/stats",
)
AFTERMATH = 100  # frames after an incident or an outage in which its effects may linger
WRONG = 1.0  # deviations beyond its band, at which a number is wrong and not just inexact
HOLD_FRAMES = 5  # for which a gateway may fairly hold a reading when the next ones are lost
SAME = 0.01  # deviations, within which a value is a true reading


@dataclass(frozen=True)
class Alarm:
    """An event as it was received."""

    asset: str
    row: int
    kind: str
    state: str
    sensors: tuple[str, ...]
    message: str


class Scorecard:
    def __init__(self, assets: Sequence[Asset], sensors: Sensors) -> None:
        self.assets = {asset.name: asset for asset in assets}
        self.sensors = sensors
        self.online: set[str] = set()
        self.stats: dict[str, dict[str, Any]] = {}  # the latest of each gateway
        self.served_by: dict[str, set[str]] = defaultdict(set)  # gateways, by asset
        self.latest: dict[str, tuple[int, dict[str, Any]]] = {}  # row and readings, by asset
        self.alarms: dict[str, Alarm] = {}  # by id, in order of arrival
        self.expected = self.frames = self.lost = self.unreadable = 0
        self.qualities: Counter[str] = Counter()
        self.latencies = array("f")
        # Frames with a wrong number marked good, by the incident under way, if any.
        self.wrong: Counter[Incident | None] = Counter()
        self.first_wrong = ""  # outside any incident, in words
        self.outdated = 0  # frames in which the wrong number was a recent true reading, held
        truth = assets[0].truth
        self._boundaries = (truth.times[1:] + truth.times[:-1]) / 2
        # When each frame's last reading was sent: NaN if none was, and 0 once it is answered.
        self._sent = {name: np.full(len(truth.times), np.nan) for name in self.assets}
        self._counts, self._squares, self._within = np.zeros((3, len(sensors.names)))

    def expect(self, asset: Asset, row: int) -> None:
        sent = self._sent[asset.name]
        if np.isnan(sent[row]):
            self.expected += 1
            self.lost += 1
        if sent[row]:
            sent[row] = time.monotonic()

    def receive(self, message: Message) -> None:
        _, gateway, *_, subject = levels = message.topic.split("/")
        try:
            if subject == "status":
                (self.online.add if message.payload == b"online" else self.online.discard)(gateway)
            elif subject == "stats":
                self.stats[gateway] = dict(orjson.loads(message.payload))
            elif asset := self.assets.get(levels[2]):
                # The parser refuses NaN and Infinity, as a consumer's would.
                body = orjson.loads(message.payload)
                stamp = datetime.fromisoformat(body["time"]).timestamp()
                row = int(self._boundaries.searchsorted(stamp))
                self.served_by[asset.name].add(gateway)
                if subject == "readings":
                    self._score(asset, row, body)
                else:
                    facts = body["kind"], body["state"], tuple(body["sensors"]), body["message"]
                    self.alarms[body["id"]] = Alarm(asset.name, row, *facts)
        except (KeyError, TypeError, ValueError):
            self.unreadable += 1

    def errors(self) -> np.ndarray:
        """The RMS error of each virtual sensor away from incidents; NaN if it had no estimate."""
        return np.sqrt(self._mean(self._squares))

    def coverage(self) -> np.ndarray:
        """The share of those estimates whose band held the truth."""
        return self._mean(self._within)

    def first_alarm(self, asset: Asset, incident: Incident) -> Alarm | None:
        """The event that caught it: of the right kind, in time and, for a fault, naming it."""
        for alarm in self._starts(asset):
            named = alarm.kind != "sensor_fault" or set(alarm.sensors) & set(incident.sensors)
            timely = incident.start <= alarm.row < incident.stop
            if alarm.kind == incident.event_kind and named and timely:
                return alarm
        return None

    def false_alarms(self) -> list[Alarm]:
        """Episodes that began with neither an incident nor an absent device to explain them."""
        return [
            alarm
            for asset in self.assets.values()
            for alarm in self._starts(asset)
            if not any(_touches(span, alarm.row) for span in asset.incidents)
            and not any(_touches(span, alarm.row) for span in asset.outages)
        ]

    def _starts(self, asset: Asset) -> list[Alarm]:
        return [a for a in self.alarms.values() if a.asset == asset.name and a.state == "start"]

    def _mean(self, sums: np.ndarray) -> np.ndarray:
        return (sums / np.where(self._counts, self._counts, np.nan))[self.sensors.physical :]

    def _score(self, asset: Asset, row: int, body: dict[str, Any]) -> None:
        names, turns = self.sensors.names, self.sensors.turns
        values = np.array([body["values"][name] for name in names], float)
        bands = np.array([body["bands"].get(name, 0) for name in names], float)
        self.frames += 1
        self.qualities[body["quality"]] += 1
        self.latest[asset.name] = row, body
        if (sent := self._sent[asset.name][row]) > 0:
            self.latencies.append(time.monotonic() - sent)
            self._sent[asset.name][row] = 0
            self.lost -= 1

        errors = np.abs(values - asset.truth.values[row])
        errors[np.isinf(errors)] = np.nan
        errors = np.where(turns, np.minimum(errors, np.abs(turns - errors)), errors)
        incident = next((each for each in asset.incidents if _touches(each, row)), None)
        wrong = np.flatnonzero(errors > bands + WRONG * self.sensors.deviations).tolist()
        if good := [column for column in wrong if names[column] not in body["qualities"]]:
            self._note_wrong(asset, row, incident, good, values)
        if not incident:
            self._counts += ~np.isnan(errors)
            self._squares += np.nan_to_num(errors) ** 2
            self._within += errors <= bands

    def _note_wrong(
        self,
        asset: Asset,
        row: int,
        incident: Incident | None,
        columns: list[int],
        values: np.ndarray,
    ) -> None:
        truth = asset.truth.values
        if not incident and max(columns) < self.sensors.physical:
            recent = truth[max(row - HOLD_FRAMES, 0) : row, columns]
            same = np.abs(recent - values[columns]) <= SAME * self.sensors.deviations[columns]
            if same.any(axis=0).all():
                self.outdated += 1
                return
        self.wrong[incident] += 1
        if not (incident or self.first_wrong):
            column = columns[-1]
            self.first_wrong = (
                f"{self.sensors.names[column]} of {asset.name} in frame {row}: "
                f"{values[column]:g} for {truth[row, column]:g}"
            )


def _touches(span: Incident | range, row: int) -> bool:
    return span.start <= row < span.stop + AFTERMATH
