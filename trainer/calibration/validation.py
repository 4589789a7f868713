"""Hold-out validation through the gateway's own engine: the source of every reported error.

The latest rows are replayed with only the physical sensors, as if the others were unplugged. P is
the number of physical sensors and V of virtual ones. Figures are in each sensor's unit.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge.bundle import Bundle
from edge.engine.channels import Channels
from edge.engine.records import UNAVAILABLE
from edge.sensor import Sensor
from trainer.calibration.assemble import BundlePair
from trainer.dataset.prepare import Dataset
from trainer.dataset.threads import parallel_map
from trainer.history.table import History
from trainer.regression.fit import Fit, rms
from trainer.replay import engine_for, replay, replay_batches
from trainer.selection.evidence import forecast_errors

# Bounds on time, in rows times sensors. Beyond the first, only the latest rows are replayed. The
# second is shared among the outages of all physical sensors.
MAX_CELLS = 5_000_000
MAX_OUTAGE_CELLS = 600_000
MIN_OUTAGE_ROWS = 10


@dataclass(frozen=True)
class HeldOut:
    """The estimates for the held-out rows, beside the true readings."""

    assets: np.ndarray  # [T]
    times: np.ndarray  # [T]
    truth: np.ndarray  # [T, V] NaN where not measured
    estimates: np.ndarray  # [T, V] NaN where unknown
    bands: np.ndarray  # [T, V] half-widths


@dataclass(frozen=True)
class Outage:
    """The RMS errors on held-out rows while one physical sensor sends nothing."""

    stand_in_error: float | None  # of the estimate that replaces it; None if there is none
    errors: np.ndarray  # [V] inf if the sensor can no longer be estimated, NaN if not measured


def measure_errors(
    dataset: Dataset, bundles: BundlePair, fit: Fit, searched: bool
) -> tuple[BundlePair, HeldOut]:
    """The bundles with each virtual sensor's RMS error, and the rows that it was measured on.

    A sensor with no reading in the held-out rows is given its error on the rows before them. If
    the sensors were `searched` for, those rows played a part in choosing them, so each error is at
    least the forecast that the choice was validated on.
    """
    held_out = replay_held_out(dataset, bundles.validation)
    channels = Channels(bundles.final.virtual)
    errors = rms(channels.difference(held_out.truth, held_out.estimates))
    errors = np.where(np.isnan(errors), rms(fit.errors) * channels.deviation, errors)
    if searched:
        errors = np.maximum(errors, forecast_errors(dataset, fit) * channels.deviation)
    virtual = tuple(
        replace(sensor, error=None if np.isnan(error) else float(error))
        for sensor, error in zip(bundles.final.virtual, errors, strict=True)
    )
    final, validation = (replace(b, virtual=virtual) for b in (bundles.final, bundles.validation))
    return replace(bundles, final=final, validation=validation), held_out


def replay_held_out(dataset: Dataset, bundle: Bundle) -> HeldOut:
    rows = _held_out_rows(dataset)
    latest = dataset.position[rows].argsort(kind="stable")[-(MAX_CELLS // len(bundle.sensors)) :]
    rows = np.sort(rows[latest])
    # Delayed inputs start filled. Otherwise the first dead time would make up most of the error.
    times, delay = dataset.history.times, max(e.delays.max(initial=0) for e in bundle.estimators)
    start = times[rows].min()
    replayed = np.union1d(rows, np.flatnonzero((times >= start - delay) & (times < start)))
    results = replay(bundle, _physical_only(dataset, bundle, replayed))
    judged = np.isin(replayed, rows)
    bands = results.bands[judged, len(bundle.model_inputs) :]
    truth = _truth(dataset, bundle.estimated, rows)
    return HeldOut(results.assets[judged], times[rows], truth, results.estimates[judged], bands)


def simulate_outages(dataset: Dataset, bundle: Bundle) -> tuple[Outage, ...]:
    """[P] for each physical sensor, a copy of the first held-out rows in which it stops reporting.

    The copies run as assets. A sensor's squared error in an outage is its usual one,
    plus the amount by which that copy is worse than an intact copy.
    """
    assets, count = dataset.history.assets, len(bundle.physical)
    rows = _held_out_rows(dataset)
    rows = rows[assets[rows] == np.bincount(assets[rows]).argmax()]
    rows = rows[: max(MAX_OUTAGE_CELLS // (count * len(bundle.sensors)), MIN_OUTAGE_ROWS)]
    onset = min(len(rows) // 3, 50)
    copies = replace(
        _physical_only(dataset, bundle, np.tile(rows, count + 1)),
        assets=np.arange(count + 1).repeat(len(rows)),
        asset_names=(*(sensor.name for sensor in bundle.physical), "intact"),
    )
    copies.readings.reshape(count + 1, -1, count)[range(count), onset:, range(count)] = UNAVAILABLE
    halves = np.array_split(np.arange(count + 1), 2)
    outcomes = np.vstack(parallel_map(lambda half: _values_of(half, bundle, copies), halves))
    truth, channels = _truth(dataset, bundle.sensors, rows[onset:]), Channels(bundle.sensors)
    *damaged, intact = outcomes.reshape(count + 1, len(rows), -1)[:, onset:]
    before = rms(channels.difference(truth, intact)) ** 2
    own = np.array([sensor.error or 0.0 for sensor in bundle.sensors]) ** 2
    found = []
    for lost, values in enumerate(damaged):
        errors = np.sqrt(own + (rms(channels.difference(truth, values)) ** 2 - before).clip(0))
        errors[np.isnan(values).mean(axis=0) > 0.5] = np.inf
        found.append(
            Outage(float(errors[lost]) if np.isfinite(errors[lost]) else None, errors[count:])
        )
    return tuple(found)


def _values_of(assets: np.ndarray, bundle: Bundle, history: History) -> np.ndarray:
    """The replayed values of some assets. They run in turn, which bounds the memory."""
    engine, values = engine_for(bundle, history), []
    for asset in assets:
        rows = history.assets == asset
        readings, times, numbers = history.readings[rows], history.times[rows], history.assets[rows]
        own = replace(history, readings=readings, times=times, assets=numbers)
        values += [results.values for results in replay_batches(bundle, own, engine)]
    return np.vstack(values)


def _held_out_rows(dataset: Dataset) -> np.ndarray:
    return np.flatnonzero(dataset.held_out & (dataset.position < 1))


def _physical_only(dataset: Dataset, bundle: Bundle, rows: np.ndarray) -> History:
    history = dataset.history
    columns = np.array([history.names.index(sensor.name) for sensor in bundle.physical])
    return replace(
        history,
        sensors=bundle.physical,
        readings=history.readings[np.ix_(rows, columns)],
        times=history.times[rows],
        assets=history.assets[rows],
    )


def _truth(dataset: Dataset, sensors: Sequence[Sensor], rows: np.ndarray) -> np.ndarray:
    """[rows, sensors] as measured, less spikes; NaN for a sensor that the dataset lacks."""
    channels = Channels(dataset.sensors)
    held = channels.values(channels.scores(dataset.channels[rows]))
    readings = dataset.history.readings[rows]
    known = np.where(
        dataset.measured[rows], np.where(np.isfinite(readings), readings, held), np.nan
    )
    columns = {name: column for column, name in enumerate(dataset.history.names)}
    padded = np.pad(known, ((0, 0), (0, 1)), constant_values=np.nan)
    return padded[:, [columns.get(sensor.name, -1) for sensor in sensors]]
