"""Episodes that need no statistical model: each sensor is simply flagged or not, frame by frame."""

from collections.abc import Callable, Sequence

import numpy as np

from edge.batch import Batch
from edge.events import Detail, Event, EventKind, Severity
from edge.memory import Memory
from edge.monitor import explanation
from edge.monitor.episodes import Conditions, Description, Episodes, EpisodeSettings
from edge.sensor import Sensor

# A constant may move by this share of its value, as rounding to three significant digits does.
ROUNDING = 0.005


class _Flags:
    """Sensors that are flagged together share an episode. Accepting it silences their flags."""

    def __init__(self, kind: EventKind, sensors: Sequence[Sensor], memory: Memory) -> None:
        self._sensors, names = sensors, [sensor.name for sensor in sensors]
        self.episodes = Episodes(kind, len(names), names, memory, EpisodeSettings())
        self._excused = memory.allocate("excused", len(names))
        self._accepting = memory.allocate("accepting", dtype=bool)

    def accept(self, asset: int) -> None:
        """Ends the asset's episodes at its next frame."""
        self._accepting[asset] = self.episodes.severity[asset].any()

    def resume_episode(self, asset: int, sensors: list[int]) -> None:
        """Opens an episode that an earlier release began."""
        self.episodes.open(
            asset, 0.0, sensors[0], Severity.MEDIUM, Description(sensors, "", (), sensors)
        )

    def _step(
        self,
        batch: Batch,
        times: np.ndarray,
        periods: np.ndarray,
        flagged: np.ndarray,
        lapsing: np.ndarray | None,
        compared: tuple[np.ndarray, np.ndarray],
        start: Callable[[tuple[Detail, ...]], str],
        end: str,
    ) -> tuple[np.ndarray, list[Event]]:
        """The highest severity in each frame, and the events.

        An accepted sensor can raise an episode again once `lapsing` has been true for it.
        `compared` holds the values that were read, and those that were expected.
        """
        events: list[Event] = []
        for row in np.flatnonzero(batch.read(self._accepting)).tolist():
            asset = batch.assets[row]
            for sensor in np.flatnonzero(self.episodes.severity[asset]).tolist():
                self._excused[asset, sensor] = 1
                events += self.episodes.close(
                    asset, times[row], sensor, lambda _: explanation.ACCEPTED
                )
            self._accepting[asset] = False
        if batch.read(self._excused).any():
            kept = 1.0 if lapsing is None else ~lapsing
            flagged = flagged & (batch.scan(self._excused, kept, np.zeros(flagged.shape)) == 0)

        def describe(row: int, first: int) -> Description:
            members = list(dict.fromkeys([first, *np.flatnonzero(flagged[row]).tolist()]))
            values = (np.broadcast_to(each, flagged.shape)[row].tolist() for each in compared)
            pairs = [[None if x != x else x for x in pair] for pair in zip(*values, strict=True)]
            details = tuple(
                Detail(self._sensors[i].name, pairs[i][0], pairs[i][1], self._sensors[i].unit)
                for i in members
            )
            return Description(members, start(details), details, members)

        conditions = Conditions(flagged * np.int8(Severity.MEDIUM), ~flagged)
        severity, found = self.episodes.step(
            batch, times, periods, conditions, describe, lambda _: end
        )
        return severity.max(axis=1), events + found


class ConstantSensors(_Flags):
    """An anomaly when a sensor that never changed in the history does, as a standby pump's would.

    Once accepted, a sensor is no longer watched.
    """

    def __init__(self, sensors: Sequence[Sensor], memory: Memory) -> None:
        super().__init__("anomaly", sensors, memory)
        self._constants = np.array([sensor.mean for sensor in sensors])
        self._changes = memory.allocate("changes", len(sensors))

    def step(
        self, batch: Batch, times: np.ndarray, periods: np.ndarray, readings: np.ndarray
    ) -> tuple[np.ndarray, list[Event]]:
        """`readings` are NaN where there is none, and then the last one holds."""
        changes = np.where(np.isfinite(readings), readings - self._constants, 0)
        changes = batch.hold(self._changes, changes, ~np.isnan(readings))
        return self._step(
            batch,
            times,
            periods,
            np.abs(changes) > ROUNDING * np.abs(self._constants),
            None,
            (changes + self._constants, self._constants),
            lambda details: (
                f"{explanation.listed([each.sensor for each in details])} never changed in the "
                f"history. Now {details[0].sensor} {explanation.reads(details[0])}."
            ),
            "The sensors that never changed in the history are back at their values.",
        )


class Tolerances(_Flags):
    """Drift when true readings show that the estimates of virtual sensors are out of tolerance.

    Once accepted, a sensor raises nothing until it has been back within tolerance.
    """

    def __init__(self, sensors: Sequence[Sensor], memory: Memory) -> None:
        super().__init__("drift", sensors, memory)

    def step(
        self,
        batch: Batch,
        times: np.ndarray,
        periods: np.ndarray,
        missed: np.ndarray,
        readings: np.ndarray,
        estimates: np.ndarray,
    ) -> tuple[np.ndarray, list[Event]]:
        """`missed` marks the virtual sensors that are out of tolerance."""
        return self._step(
            batch,
            times,
            periods,
            missed,
            ~missed,
            (readings, estimates),
            lambda details: (
                f"True readings of {explanation.listed([each.sensor for each in details])} are "
                f"further from their estimates than the tolerance. {explanation.DRIFT_ADVICE}"
            ),
            "True readings show the estimates to be within tolerance again.",
        )
