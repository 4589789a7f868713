"""A bundle on the later rows, through the gateway's engine: the source of every reported error."""

from dataclasses import replace

import numpy as np

from edge.bundle import Bundle
from edge.engine.channels import Channels
from edge.engine.records import UNAVAILABLE, Results
from trainer.examples import Examples
from trainer.history.table import History
from trainer.methods.fit import rms
from trainer.outcome import HeldOut, Loss
from trainer.replay import replay

MOST_CELLS = 5_000_000  # of held-out rows; beyond it the latest are enough
LOSS_CELLS = 600_000  # shared among the physical sensors
WARM_ROWS = 20  # before a sensor falls silent


def hold_out(examples: Examples, bundle: Bundle, virtual: np.ndarray) -> HeldOut:
    """`virtual` are the examples' columns of the bundle's first virtual sensors."""
    share = min(MOST_CELLS / examples.channels.size, examples.later.mean())
    rows = np.flatnonzero(examples.later & (examples.position >= 1 - share - 1e-9))
    results = replay(bundle, _physical_only(examples, bundle, rows))
    columns = np.s_[:, len(bundle.physical) : len(bundle.physical) + len(virtual)]
    truth = _truth(examples, virtual, rows)
    return HeldOut(
        results.assets, results.times, truth, results.values[columns], results.bands[columns]
    )


def measured_errors(held_out: HeldOut, bundle: Bundle) -> np.ndarray:
    channels = Channels(bundle.virtual[: held_out.truth.shape[1]])
    return rms(channels.difference(held_out.truth, held_out.estimates))


def losses(
    examples: Examples, bundle: Bundle, physical: np.ndarray, virtual: np.ndarray
) -> tuple[Loss, ...]:
    """Each physical sensor falls silent in a copy of the first held-out rows, run as an asset."""
    history, count = examples.history, len(physical)
    rows = np.flatnonzero(examples.later)
    rows = rows[history.assets[rows] == np.bincount(history.assets[rows]).argmax()]
    rows = rows[: max(LOSS_CELLS // (count * len(bundle.sensors)), 2 * WARM_ROWS)]
    warm = min(WARM_ROWS, len(rows) // 2)
    copies = _physical_only(examples, bundle, np.tile(rows, count))
    copies.readings.reshape(count, len(rows), count)[range(count), warm:, range(count)] = (
        UNAVAILABLE
    )
    assets = np.arange(count).repeat(len(rows))
    results = replay(
        bundle, replace(copies, assets=assets, asset_names=tuple(map(str, range(count))))
    )
    truth = np.full((len(rows) - warm, len(bundle.sensors)), np.nan)
    truth[:, :count] = _truth(examples, physical, rows[warm:])
    truth[:, count : count + len(virtual)] = _truth(examples, virtual, rows[warm:])
    channels = Channels(bundle.sensors)
    return tuple(_loss(results, lost, truth, channels, count) for lost in range(count))


def _loss(results: Results, lost: int, truth: np.ndarray, channels: Channels, count: int) -> Loss:
    values = results.values[results.assets == lost][-len(truth) :]
    errors = rms(channels.difference(truth, values))
    errors[np.isnan(values).mean(axis=0) > 0.5] = np.inf
    return Loss(float(errors[lost]) if np.isfinite(errors[lost]) else None, errors[count:])


def _physical_only(examples: Examples, bundle: Bundle, rows: np.ndarray) -> History:
    history = examples.history
    columns = [history.names.index(sensor.name) for sensor in bundle.physical]
    return replace(
        history,
        sensors=bundle.physical,
        readings=history.readings[np.ix_(rows, columns)],
        times=history.times[rows],
        assets=history.assets[rows],
    )


def _truth(examples: Examples, sensors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    channels = Channels([examples.sensors[i] for i in sensors])
    held = channels.values(channels.scores(examples.targets(sensors, rows)))
    readings = examples.history.readings[np.ix_(rows, sensors)]
    return np.where(np.isfinite(readings) & ~np.isnan(held), readings, held)
