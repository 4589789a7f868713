"""Scores what gateways publish against the true values that the simulated devices played."""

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

TOPIC_FILTERS = (
    "softgauge/+/+/readings",
    "softgauge/+/+/events",
    "softgauge/+/status",
    "softgauge/+/stats",
)


@dataclass(frozen=True)
class ScoringSettings:
    """The thresholds by which a gateway's output is scored.

    recovery_frames: for this many frames after an incident or an outage, errors and events are
        still attributed to it.
    wrong_margin: a value is wrong if its error exceeds its band by more than this many standard
        deviations of the sensor.
    hold_frames: a gateway may repeat a reading for this many frames when later ones are lost.
    hold_tolerance: a value counts as such a repeat if it is within this many standard deviations
        of a recent true value.
    """

    recovery_frames: int = 100
    wrong_margin: float = 1.0
    hold_frames: int = 5
    hold_tolerance: float = 0.01


DEFAULT_SCORING = ScoringSettings()


@dataclass(frozen=True)
class Alarm:
    """An event from a gateway: the start or the end of an anomaly, a drift or a sensor fault."""

    asset: str
    row: int
    kind: str
    state: str
    sensors: tuple[str, ...]
    message: str


class Scorecard:
    """Running totals of a gateway's errors, lost frames, latency and events.

    Call `expect` for each frame sent, and `receive` with each message that matches TOPIC_FILTERS.
    """

    def __init__(
        self, assets: Sequence[Asset], sensors: Sensors, settings: ScoringSettings = DEFAULT_SCORING
    ) -> None:
        self._settings = settings
        self.assets = {asset.name: asset for asset in assets}
        self.sensors = sensors
        self.online: set[str] = set()  # names of gateways
        self.stats: dict[str, dict[str, Any]] = {}  # the latest of each gateway
        self.served_by: dict[str, set[str]] = defaultdict(set)  # gateways, by asset
        self.latest: dict[str, tuple[int, dict[str, Any]]] = {}  # row and readings, by asset
        self.alarms: dict[str, Alarm] = {}  # by id, in order of arrival
        self.zone_errors: dict[str, float] = {}  # seconds that its clocks are ahead, by asset
        self.expected = 0  # frames sent
        self.frames = 0  # answers received
        self.lost = 0  # frames sent and not yet answered
        self.unreadable = 0  # messages that could not be parsed
        self.qualities: Counter[str] = Counter()
        self.latencies = array("f")  # seconds
        # Frames with a wrong number marked good, by the incident under way, if any.
        self.wrong: Counter[Incident | None] = Counter()
        self.first_wrong = ""  # a description of the first such frame outside any incident
        self.outdated = 0  # frames whose wrong numbers only repeat a recent true reading
        truth = assets[0].truth
        self._boundaries = (truth.times[1:] + truth.times[:-1]) / 2
        # When each frame's last reading was sent: NaN if none was, and 0 once it is answered.
        self._sent_at = {name: np.full(len(truth.times), np.nan) for name in self.assets}
        self._counts, self._squared_errors, self._within_band = np.zeros((3, len(sensors.names)))

    def expect(self, asset: Asset, row: int) -> None:
        """Record that a reading of this frame has just been sent."""
        sent = self._sent_at[asset.name]
        if np.isnan(sent[row]):
            self.expected += 1
            self.lost += 1
        if sent[row]:
            sent[row] = time.monotonic()

    def receive(self, message: Message) -> None:
        """Record a gateway's status, stats, readings or event."""
        _, gateway, *_, subject = levels = message.topic.split("/")
        try:
            if subject == "status":
                (self.online.add if message.payload == b"online" else self.online.discard)(gateway)
            elif subject == "stats":
                self.stats[gateway] = dict(orjson.loads(message.payload))
            elif asset := self.assets.get(levels[2]):
                # orjson rejects NaN and Infinity, as a subscriber's JSON parser would.
                body = orjson.loads(message.payload)
                timestamp = datetime.fromisoformat(body["time"]).timestamp()
                timestamp -= self.zone_errors.get(asset.name, 0.0)
                row = int(self._boundaries.searchsorted(timestamp))
                self.served_by[asset.name].add(gateway)
                if subject == "readings":
                    self._score(asset, row, body)
                else:
                    details = body["kind"], body["state"], tuple(body["sensors"]), body["message"]
                    self.alarms[body["id"]] = Alarm(asset.name, row, *details)
        except (KeyError, TypeError, ValueError):
            self.unreadable += 1

    def latest_value(self, asset: str, sensor: str) -> float | None:
        """What a gateway last published for a sensor."""
        return self.latest[asset][1]["values"][sensor] if asset in self.latest else None

    def errors(self) -> np.ndarray:
        """The RMS error of each virtual sensor outside incidents; NaN if it had no estimate."""
        return np.sqrt(self._mean(self._squared_errors))

    def coverage(self) -> np.ndarray:
        """For each virtual sensor, the share of estimates outside incidents within their band."""
        return self._mean(self._within_band)

    def first_alarm(self, asset: Asset, incident: Incident) -> Alarm | None:
        """The first event that detected the incident, or None.

        It must start during the incident, be of the right kind, and name the sensor of a fault.
        """
        for alarm in self._start_events(asset):
            named = alarm.kind != "sensor_fault" or set(alarm.sensors) & set(incident.sensors)
            timely = incident.start <= alarm.row < incident.stop
            if alarm.kind == incident.event_kind and named and timely:
                return alarm
        return None

    def false_alarms(self) -> list[Alarm]:
        """The start events that neither an incident nor an offline or troubled device explains."""
        return [
            alarm
            for asset in self.assets.values()
            for alarm in self._start_events(asset)
            if not any(self._affects(span, alarm.row) for span in asset.incidents)
            and not any(self._affects(span, alarm.row) for span in asset.outages)
        ]

    def _start_events(self, asset: Asset) -> list[Alarm]:
        return [a for a in self.alarms.values() if a.asset == asset.name and a.state == "start"]

    def _mean(self, sums: np.ndarray) -> np.ndarray:
        return (sums / np.where(self._counts, self._counts, np.nan))[self.sensors.physical_count :]

    def _score(self, asset: Asset, row: int, body: dict[str, Any]) -> None:
        names, full_turns = self.sensors.names, self.sensors.full_turns
        values = np.array([body["values"][name] for name in names], float)
        bands = np.array([body["bands"].get(name, 0) for name in names], float)
        self.frames += 1
        self.qualities[body["quality"]] += 1
        self.latest[asset.name] = row, body
        if (sent := self._sent_at[asset.name][row]) > 0:
            self.latencies.append(time.monotonic() - sent)
            self._sent_at[asset.name][row] = 0
            self.lost -= 1

        errors = np.abs(values - asset.truth.values[row])
        errors[np.isinf(errors)] = np.nan
        errors = np.where(full_turns, np.minimum(errors, np.abs(full_turns - errors)), errors)
        incident = next((each for each in asset.incidents if self._affects(each, row)), None)
        margins = self._settings.wrong_margin * self.sensors.standard_deviations
        wrong = np.flatnonzero(errors > bands + margins).tolist()
        # The message's "qualities" lists only the sensors whose quality is not good.
        if good := [column for column in wrong if names[column] not in body["qualities"]]:
            self._count_wrong(asset, row, incident, good, values)
        if not incident:
            self._counts += ~np.isnan(errors)
            self._squared_errors += np.nan_to_num(errors) ** 2
            self._within_band += errors <= bands

    def _count_wrong(
        self,
        asset: Asset,
        row: int,
        incident: Incident | None,
        columns: list[int],
        values: np.ndarray,
    ) -> None:
        """Count a frame in which the values in `columns` are wrong but marked good."""
        truth = asset.truth.values
        if not incident and max(columns) < self.sensors.physical_count:
            recent = truth[max(row - self._settings.hold_frames, 0) : row, columns]
            tolerance = self._settings.hold_tolerance * self.sensors.standard_deviations[columns]
            same = np.abs(recent - values[columns]) <= tolerance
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

    def _affects(self, span: Incident | range, row: int) -> bool:
        """Whether a frame is within an incident or an outage, or the recovery after it."""
        return span.start <= row < span.stop + self._settings.recovery_frames
