"""Compares what a gateway publishes with the truth that the devices played."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import orjson

from firmware_sim.incidents import Asset, Incident
from firmware_sim.network import Message

FILTERS = ("softgauge/+/+/readings", "softgauge/+/+/events", "softgauge/+/status")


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
    def __init__(self, assets: Sequence[Asset], virtual: Sequence[str]) -> None:
        self.assets = {asset.name: asset for asset in assets}
        self.virtual = virtual
        self.online: set[str] = set()
        self.frames = 0
        self.latest: dict[str, tuple[int, dict[str, Any]]] = {}  # row and readings, by asset
        self.alarms: list[Alarm] = []
        self._times = assets[0].truth.times
        self._columns = [assets[0].truth.names.index(sensor) for sensor in virtual]
        self._squares = np.zeros(len(virtual))
        self._counts = np.zeros(len(virtual))

    def receive(self, message: Message) -> None:
        _, gateway, *_, subject = levels = message.topic.split("/")
        if subject == "status":
            (self.online.add if message.payload == b"online" else self.online.discard)(gateway)
        elif asset := self.assets.get(levels[2]):
            body = orjson.loads(message.payload)
            row = self._row(body["time"])
            if subject == "readings":
                self._score(asset, row, body)
            else:
                facts = body["kind"], body["state"], tuple(body["sensors"]), body["message"]
                self.alarms.append(Alarm(asset.name, row, *facts))

    def errors(self) -> np.ndarray:
        """The RMS error of each virtual sensor while no incident was under way; NaN if unknown."""
        return np.sqrt(self._squares / np.where(self._counts, self._counts, np.nan))

    def first_alarm(self, asset: Asset, incident: Incident) -> Alarm | None:
        for alarm in self.alarms:
            same = (alarm.asset, alarm.kind, alarm.state) == (asset.name, incident.kind, "start")
            if same and incident.start <= alarm.row < incident.stop:
                return alarm
        return None

    def _row(self, stamp: str) -> int:
        seconds = datetime.fromisoformat(stamp).timestamp()
        return max(int(self._times.searchsorted(seconds + 0.001, "right")) - 1, 0)

    def _score(self, asset: Asset, row: int, body: dict[str, Any]) -> None:
        self.frames += 1
        self.latest[asset.name] = row, body
        if any(incident.start <= row < incident.stop for incident in asset.incidents):
            return
        estimates = np.array([body["values"][sensor] for sensor in self.virtual], float)
        errors = estimates - asset.truth.values[row, self._columns]
        known = np.isfinite(errors)
        self._squares[known] += errors[known] ** 2
        self._counts += known
