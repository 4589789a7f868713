"""A bundle on the later rows, through the gateway's engine: the source of every reported error."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge.bundle import Bundle
from edge.engine.channels import Channels
from edge.engine.records import UNAVAILABLE
from edge.sensor import Sensor
from trainer.examples import Examples
from trainer.history.table import History
from trainer.methods.fit import Fit, rms
from trainer.outcome import HeldOut, Loss
from trainer.replay import replay, replay_batches

MOST_CELLS = 5_000_000  # of held-out rows; beyond it the latest are enough
LOSS_CELLS = 600_000  # shared among the physical sensors
FEWEST_LOSS_ROWS = 10


def hold_out(examples: Examples, bundle: Bundle) -> HeldOut:
    rows = _later_rows(examples)
    latest = examples.position[rows].argsort(kind="stable")[-(MOST_CELLS // len(bundle.sensors)) :]
    rows = np.sort(rows[latest])
    results = replay(bundle, _physical_only(examples, bundle, rows))
    bands = results.bands[:, len(bundle.physical) :].copy()
    truth = _truth(examples, bundle.virtual, rows)
    return HeldOut(results.assets, results.times, truth, results.estimates, bands)


def errors(held_out: HeldOut, bundle: Bundle, fit: Fit) -> list[float | None]:
    """RMS, in each unit. A sensor silent in the held-out rows has that of the rows before them."""
    channels = Channels(bundle.virtual)
    measured = rms(channels.difference(held_out.truth, held_out.estimates))
    measured = np.where(np.isnan(measured), rms(fit.errors) * channels.deviation, measured)
    return [None if np.isnan(error) else float(error) for error in measured]


def losses(examples: Examples, bundle: Bundle) -> tuple[Loss, ...]:
    """Each physical sensor falls silent in a copy of the first held-out rows, run as an asset.

    What that adds to the squared error of an intact copy is added to each sensor's own.
    """
    assets, count = examples.history.assets, len(bundle.physical)
    rows = _later_rows(examples)
    rows = rows[assets[rows] == np.bincount(assets[rows]).argmax()]
    rows = rows[: max(LOSS_CELLS // (count * len(bundle.sensors)), FEWEST_LOSS_ROWS)]
    heard = min(len(rows) // 3, 50)
    copies = replace(
        _physical_only(examples, bundle, np.tile(rows, count + 1)),
        assets=np.arange(count + 1).repeat(len(rows)),
        asset_names=(*(sensor.name for sensor in bundle.physical), "intact"),
    )
    copies.readings.reshape(count + 1, -1, count)[range(count), heard:, range(count)] = UNAVAILABLE
    outcomes = np.vstack([results.values for results in replay_batches(bundle, copies)])
    truth, channels = _truth(examples, bundle.sensors, rows[heard:]), Channels(bundle.sensors)
    *damaged, intact = outcomes.reshape(count + 1, len(rows), -1)[:, heard:]
    before = rms(channels.difference(truth, intact)) ** 2
    own = np.array([sensor.error or 0.0 for sensor in bundle.sensors]) ** 2
    found = []
    for lost, values in enumerate(damaged):
        wrong = np.sqrt(own + (rms(channels.difference(truth, values)) ** 2 - before).clip(0))
        wrong[np.isnan(values).mean(axis=0) > 0.5] = np.inf
        found.append(Loss(float(wrong[lost]) if np.isfinite(wrong[lost]) else None, wrong[count:]))
    return tuple(found)


def _later_rows(examples: Examples) -> np.ndarray:
    return np.flatnonzero(examples.later & (examples.position < 1))


def _physical_only(examples: Examples, bundle: Bundle, rows: np.ndarray) -> History:
    history = examples.history
    columns = np.array([history.names.index(sensor.name) for sensor in bundle.physical])
    return replace(
        history,
        sensors=bundle.physical,
        readings=history.readings[np.ix_(rows, columns)],
        times=history.times[rows],
        assets=history.assets[rows],
    )


def _truth(examples: Examples, sensors: Sequence[Sensor], rows: np.ndarray) -> np.ndarray:
    """[rows, sensors] as measured, less spikes; NaN for a sensor that the examples lack."""
    channels = Channels(examples.sensors)
    held = channels.values(channels.scores(examples.channels[rows]))
    readings = examples.history.readings[rows]
    known = np.where(examples.true[rows], np.where(np.isfinite(readings), readings, held), np.nan)
    columns = {name: column for column, name in enumerate(examples.history.names)}
    padded = np.pad(known, ((0, 0), (0, 1)), constant_values=np.nan)
    return padded[:, [columns.get(sensor.name, -1) for sensor in sensors]]
