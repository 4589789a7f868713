"""What the old bundle makes of the new history: the evidence for faults, changes and drift."""

from dataclasses import dataclass, fields, replace

import numpy as np

from edge.bundle import Bundle
from edge.engine.channels import Channels
from edge.engine.engine import Engine
from edge.events import Event
from edge.monitor.model import READING, Gaussian, MonitorModel
from edge.monitor.normals import narrowed
from edge.sensor import Sensor
from trainer.history.table import History
from trainer.replay import engine_for, readings_of, replay_batches


@dataclass(frozen=True)
class OldReplay:
    """A replay of the T rows of `history`, which has P physical and V virtual sensors.

    With a fleet's bundle, the history is that of one asset, and so are the sensors and the monitor.
    """

    history: History
    physical: tuple[Sensor, ...]
    virtual: tuple[Sensor, ...]
    monitor: MonitorModel
    engine: Engine  # as it stands after the last row
    events: list[Event]

    # These two are in multiples of each sensor's usual one, and NaN where there is no reading.
    residuals: np.ndarray  # [T, P] the reading less what the other physical sensors expect
    errors: np.ndarray  # [T, V] the true reading less the estimate
    substituted: np.ndarray  # [T, P] whether the sensor was stale or faulty
    drift: np.ndarray  # [T] whether drift was open

    @property
    def errors_in_units(self) -> np.ndarray:
        return self.errors * _usual_errors(self.virtual)

    def only(self, history: History, rows: np.ndarray) -> "OldReplay":
        """The same for `history`, which is these `rows` of the present one."""
        arrays = {f.name: getattr(self, f.name) for f in fields(self)}
        kept: dict = {name: a[rows] for name, a in arrays.items() if isinstance(a, np.ndarray)}
        return replace(self, history=history, **kept)


def replay_with_old(history: History, old: Bundle) -> OldReplay:
    """Replays the history with the old bundle."""
    profile = old.profile(history.asset_names[0])
    physical, virtual = old.physical_of(profile), old.virtual_of(profile)
    monitor = narrowed(old.fleet.normals.of(profile)) if old.fleet else old.monitor
    column = {sensor.name: index for index, sensor in enumerate(old.sensors)}
    watched = [column[sensor.name] for sensor in physical]
    estimated = [column[sensor.name] - len(old.model_inputs) for sensor in virtual]
    usual_errors = _usual_errors(virtual)
    modes = zip(monitor.whitening, monitor.autoregression, strict=True)
    usual = np.max([1 / Gaussian(*mode).root_precisions[READING] for mode in modes], axis=0)

    engine, events, parts, start = engine_for(old, history), [], [], 0
    for results in replay_batches(old, history, engine):
        rows = slice(start, start := start + len(results.times))
        truth = readings_of(virtual, history, rows)
        truth[np.isinf(truth)] = np.nan
        errors = Channels(virtual).difference(truth, results.estimates[:, estimated]) / usual_errors
        substituted = results.substituted[:, watched]
        residuals = results.residuals[:, watched] / (usual * monitor.scales)
        residuals[substituted & ~np.isfinite(readings_of(physical, history, rows))] = np.nan
        parts.append((np.float32(residuals), np.float32(errors), substituted, results.drift))
        events += results.events
    arrays = map(np.concatenate, zip(*parts, strict=True))
    return OldReplay(history, physical, virtual, monitor, engine, events, *arrays)


def _usual_errors(virtual: tuple[Sensor, ...]) -> np.ndarray:
    return np.array([sensor.error or sensor.tolerance or sensor.deviation for sensor in virtual])


def only_rows(history: History, kept: np.ndarray) -> History:
    """The rows that are `kept`. A sensor that reports only changes brings its last value along."""
    if kept.all():
        return history
    readings, rows = history.readings[kept], np.flatnonzero(kept)
    resumed = np.flatnonzero(np.diff(rows, prepend=-1) > 1)
    for column in (c for c, sensor in enumerate(history.sensors) if sensor.reports_changes):
        own = history.readings[:, column]
        last = np.maximum.accumulate(np.where(np.isnan(own), 0, np.arange(len(own))))[rows[resumed]]
        same_asset = history.assets[last] == history.assets[rows[resumed]]
        readings[resumed[same_asset], column] = own[last[same_asset]]
    return replace(
        history, readings=readings, times=history.times[kept], assets=history.assets[kept]
    )
