"""Leaves the faults that the old bundle reports out of a history, so that none becomes normal.

A sensor fault is dated back to when the sensor stopped moving, or began to disagree. Its rows are
left out; or only that sensor's readings, if it lasts long. An anomaly's rows are left out too, with
those of any short drift that it settles into.

Three things are taken as changes of the plant, and so they stay:

- anomalies that are frequent from some time to the end;
- a sensor that slowly came to disagree while most others moved too, as with the seasons. The old
  relations then no longer say which sensor is right;
- a disagreement that fills the whole history. That is how a user says that a sensor's new readings
  are right: by giving only the time since they changed.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from edge.engine.records import UNAVAILABLE
from edge.events import EventKind
from edge.monitor.explanation import ANOMALY_SETTLED, listed
from trainer.dataset.tuning import RetrainingSettings
from trainer.replay import readings_of
from trainer.retraining.changes import step_size
from trainer.retraining.findings import Fault, FaultKind, moment
from trainer.retraining.old_replay import OldReplay, only_rows

QUARTERS = 4

_Found = tuple[slice, FaultKind, tuple[str, ...]]  # the rows, the kind and the sensors


class Episode(NamedTuple):
    """One of the replay's, in rows of the history."""

    kind: EventKind
    sensors: tuple[str, ...]
    start: int
    stop: int
    ending: str | None  # the message of its end event; None if it has none


@dataclass(frozen=True)
class Cleaned:
    """A history without its faults."""

    replayed: OldReplay  # its `drift` also marks the rows whose alarms are taken as a change
    left_out: tuple[Fault, ...] = ()
    warnings: tuple[str, ...] = ()
    learnable: bool = True  # false if there are too few sound rows, and so no model is to change


def without_faults(replayed: OldReplay, settings: RetrainingSettings) -> Cleaned:
    """The replayed history without the faults that the replay shows."""
    if not settings.leave_out_faults:
        return Cleaned(replayed)
    history, cleaner = replayed.history, _Cleaner(replayed, settings)
    for asset in np.unique(history.assets).tolist():
        cleaner.clean(asset)
    left_out, kept = tuple(cleaner.left_out), cleaner.kept
    sound = only_rows(replace(history, readings=cleaner.readings), kept)
    read = np.isfinite(readings_of(replayed.physical, sound, slice(None))).any(axis=0)
    if not read.all() or kept.sum() < min(settings.min_readings, len(kept) / 2):
        unread = [sensor.name for sensor, ok in zip(replayed.physical, read, strict=True) if not ok]
        of = f" of {listed(unread)}" if unread and kept.any() else ""
        warning = (
            f"Nothing was learnt, since the old bundle reports a fault{of} in nearly all of this "
            "history. Add history from before the fault, or from after its repair."
        )
        return Cleaned(replayed, left_out, (warning,), learnable=False)
    replayed = replace(
        replayed, residuals=cleaner.residuals, errors=cleaner.errors, drift=cleaner.drift
    )
    return Cleaned(replayed.only(sound, kept), left_out, tuple(cleaner.warnings))


class _Cleaner:
    """Takes each asset's faults out of copies of a replay's arrays."""

    def __init__(self, replayed: OldReplay, settings: RetrainingSettings) -> None:
        self._seen, self._history, self._settings = replayed, replayed.history, settings
        self.readings, self.drift = replayed.history.readings.copy(), replayed.drift.copy()
        self.residuals, self.errors = replayed.residuals.copy(), replayed.errors.copy()
        self.kept = np.ones(len(self.readings), bool)
        self.left_out: list[Fault] = []
        self.warnings: list[str] = []

    def clean(self, asset: int) -> None:
        replayed, history, settings = self._seen, self._history, self._settings
        own, episodes = history.rows_of(asset), _episodes(replayed, asset)
        lasting = min(settings.lasting_rows, (own.stop - own.start) // 2)
        found: list[_Found] = []
        for index, sensor in enumerate(replayed.physical):
            faulty = np.zeros(len(self.kept), bool)
            for rows in _reported_rows(replayed, index, own, episodes):
                if (onset := _onset(replayed, index, rows, own, settings)) is not None:
                    faulty[onset : rows.stop] = True
                else:
                    self._take_as_change(index, rows, own, "along with a change of the whole plant")
            for rows in _runs(faulty, own):
                if self._leave_out_sensor(index, rows, own, lasting):
                    found.append((rows, "sensor_fault", (sensor.name,)))
        for index, sensor in enumerate(replayed.virtual):
            column = history.names.index(sensor.name)
            for each in episodes:
                if each.kind == "sensor_fault" and sensor.name in each.sensors:
                    rows = _run_of_one_value(history.readings[:, column], each.start, own)
                    self.readings[rows, column] = self.errors[rows, index] = np.nan
                    found.append((rows, "sensor_fault", (sensor.name,)))

        anomalies = _anomalies(episodes, own, lasting, settings)
        change = _frequent_from(anomalies, own, lasting, settings.frequent_share)
        self.drift[change : own.stop] = True
        for each in (each for each in anomalies if each.start < change):
            self.kept[each.start : each.stop] = False
            found.append((slice(each.start, each.stop), "anomaly", each.sensors))

        for rows, kind, sensors in _distinct(found):
            start, count = self._moment(rows.start), rows.stop - rows.start
            end = None if rows.stop == own.stop else self._moment(rows.stop - 1)
            self.left_out.append(
                Fault(history.asset_names[asset], kind, sensors, start, end, count)
            )

    def _leave_out_sensor(self, index: int, rows: slice, own: slice, lasting: int) -> bool:
        """Returns false if the physical sensor's readings in these rows stay after all."""
        history = self._history
        values = self.readings[rows, history.names.index(self._seen.physical[index].name)]
        varies, others = _varies(values), own.stop - own.start - len(values)
        if varies and others < min(self._settings.min_readings, len(values)):
            self._take_as_change(index, rows, own, "throughout this history")
            return False
        if len(values) < lasting:
            self.kept[rows] = False
        else:
            values[:], self.residuals[rows, index] = UNAVAILABLE, np.nan
        if rows.stop == own.stop:
            since = self._moment(rows.start)
            how = f"--exclude ..{since}" if history.timed else f"only the rows after {since}"
            self.warnings.append(
                f"{self._name(index, own)} has been faulty since {since}, and that was not learnt. "
                "Repair it"
                + (f"; or, if its readings are right, train again with {how}" if varies else ".")
            )
        return True

    def _take_as_change(self, index: int, rows: slice, own: slice, when: str) -> None:
        self.drift[rows] = True
        if rows.stop == own.stop:
            self.warnings.append(
                f"{self._name(index, own)} disagrees with the other sensors {when}, so its "
                "readings become the new normal. Check it: if it is faulty, repair it and retrain "
                "with readings from before the fault, or from after the repair."
            )

    def _name(self, index: int, own: slice) -> str:
        names, sensor = self._history.asset_names, self._seen.physical[index].name
        return f"{sensor} in {names[self._history.assets[own.start]]}" if names[1:] else sensor

    def _moment(self, row: int) -> str:
        return moment(self._history, self._history.times[row])


def _distinct(found: list[_Found]) -> list[_Found]:
    """In time order. Of the episodes that one fault raises, only the longest is kept."""
    longest: list[_Found] = []
    for rows, kind, sensors in sorted(found, key=lambda each: each[0].start - each[0].stop):
        middle = (rows.start + rows.stop) // 2
        if not any(
            other.start <= middle < other.stop and (other_kind == "anomaly" or sensors[0] in named)
            for other, other_kind, named in longest
        ):
            longest.append((rows, kind, sensors))
    return sorted(longest, key=lambda each: each[0].start)


def _episodes(replayed: OldReplay, asset: int) -> list[Episode]:
    own = replayed.history.rows_of(asset)
    times = replayed.history.times[own]
    events = [each for each in replayed.events if each.asset == asset]
    ends = {(e.kind, e.sensors, e.started): e for e in events if e.state == "end"}
    found = []
    for event in (each for each in events if each.state == "start"):
        end = ends.get((event.kind, event.sensors, event.time))
        ends_at = end.time if end else np.inf
        start, stop = (own.start + times.searchsorted([event.time, ends_at])).tolist()
        found.append(Episode(event.kind, event.sensors, start, stop, end.message if end else None))
    return found


def _reported_rows(
    replayed: OldReplay, index: int, own: slice, episodes: list[Episode]
) -> list[slice]:
    """The runs of an asset's rows in which the old bundle has a physical sensor as faulty."""
    name, out = replayed.physical[index].name, replayed.substituted[:, index]
    # A sensor with habitual gaps is stale without being faulty.
    evident = out & np.isfinite(replayed.history.readings[:, replayed.history.names.index(name)])
    evident[[e.start for e in episodes if e.kind == "sensor_fault" and name in e.sensors]] = True
    return [rows for rows in _runs(out, own) if evident[rows].any()]


def _onset(
    replayed: OldReplay, index: int, rows: slice, own: slice, settings: RetrainingSettings
) -> int | None:
    """The row at which a reported fault began; None if the whole plant has changed with it."""
    readings = replayed.history.readings[
        :, replayed.history.names.index(replayed.physical[index].name)
    ]
    values, residuals = readings[rows], replayed.residuals[:, index]
    if not _varies(values):
        return _run_of_one_value(readings, rows.start, own).start
    just_before = max(rows.start - settings.onset_rows, own.start)
    before = residuals[max(just_before - settings.jump_rows, own.start) : just_before]
    after = residuals[rows][: settings.jump_rows]
    # The size of the residuals shows a sensor that has become noisy.
    signals = (np.column_stack((each, np.abs(each))) for each in (after, before))
    if step_size(*signals) > settings.clear_step:
        return just_before
    others = np.hstack((np.delete(replayed.residuals[rows], index, axis=1), replayed.errors[rows]))
    shifts = abs(np.ma.masked_invalid(others).mean(axis=0)).compressed()
    if shifts.size and np.median(shifts) > settings.others_moved:
        return None
    smooth = uniform_filter1d(np.nan_to_num(residuals[own.start : rows.stop]), settings.onset_rows)
    at = rows.start - own.start
    agreed = np.flatnonzero(smooth[:at] * np.sign(smooth[at]) < 1)
    return min(own.start + int(agreed[-1]) + 1 if agreed.size else own.start, just_before)


def _varies(readings: np.ndarray) -> bool:
    """Whether most of the readings differ from the first. A stuck or silent sensor's do not."""
    read = readings[np.isfinite(readings)]
    return bool(2 * np.count_nonzero(read != read[:1]) > len(read))


def _runs(flags: np.ndarray, own: slice) -> Iterator[slice]:
    edges = own.start + np.flatnonzero(np.diff(flags[own], prepend=False, append=False))
    return (slice(*pair) for pair in edges.reshape(-1, 2).tolist())


def _run_of_one_value(readings: np.ndarray, row: int, own: slice) -> slice:
    """The rows around `row` in which the sensor reported nothing other than it did there."""
    if not np.isfinite(readings[row]):
        return slice(row, row + 1)
    others = own.start + np.flatnonzero((readings[own] != readings[row]) & ~np.isnan(readings[own]))
    bounds = np.concatenate(([own.start - 1], others, [own.stop]))
    after = int(bounds.searchsorted(row))
    return slice(int(bounds[after - 1]) + 1, int(bounds[after]))


def _anomalies(
    episodes: list[Episode], own: slice, lasting: int, settings: RetrainingSettings
) -> list[Episode]:
    """Each from a little before its alarm, but for those that settled into a lasting change."""
    found, drifts = [], [each for each in episodes if each.kind == "drift"]
    for each in (each for each in episodes if each.kind == "anomaly"):
        stop = each.stop
        if each.ending == ANOMALY_SETTLED:
            stop = min((drift.stop for drift in drifts if drift.stop >= stop), default=own.stop)
            if stop == own.stop or stop - each.start >= lasting:
                continue
        found.append(
            each._replace(start=max(each.start - settings.onset_rows, own.start), stop=stop)
        )
    return found


def _frequent_from(anomalies: list[Episode], own: slice, lasting: int, share: float) -> int:
    """The first row from which anomalies fill `share` of each quarter of the rest, or the end."""
    anomalous = np.zeros(own.stop + 1, bool)
    for each in anomalies:
        anomalous[each.start + 1 : each.stop + 1] = True
    before = np.cumsum(anomalous)
    for start in (each.start for each in anomalies if own.stop - each.start >= lasting):
        edges = np.linspace(start, own.stop, QUARTERS + 1).astype(int)
        if (np.diff(before[edges]) >= share * np.diff(edges)).all():
            return start
    return own.stop
