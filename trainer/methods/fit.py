"""What a method hands back."""

from dataclasses import dataclass

import numpy as np

from edge.engine.runtime import Model
from trainer.examples import Examples
from trainer.inputs import Layout

SAMPLE_ROWS = 500
FLOOR_ROWS = 20_000
FLOOR_STRETCHES = 10


@dataclass(frozen=True)
class Choice:
    physical: np.ndarray  # sensors, in rising order
    labels: np.ndarray  # [N] FAC2T's clusters
    curve: dict[int, float]  # as `Training.curve`


@dataclass(frozen=True)
class Fit:
    """Models from the features of the physical sensors to the channels of the virtual ones."""

    virtual: np.ndarray  # sensors, in rising order
    layout: Layout
    model: bytes  # the one to ship
    trial: bytes  # the same recipe, blind to the later rows
    rows: np.ndarray  # [R] rows of the examples, in order, for which there are errors
    errors: np.ndarray  # [R, V] in deviations, each of a model that had not seen its row
    sample: np.ndarray  # [n, F] features from all through the history
    floor: np.ndarray  # [V] see `floor_of`


def errors_of(
    examples: Examples, virtual: np.ndarray, rows: np.ndarray, outputs: np.ndarray
) -> np.ndarray:
    """[R, V] truth less the estimate that would be published, in deviations. NaN if unmeasured."""
    channels = examples.channels_of(virtual)
    truth = channels.scores(examples.targets(virtual, rows)) * channels.deviation + channels.mean
    estimates = channels.values(channels.scores(outputs[:, : len(channels.owners)]))
    return (channels.difference(truth, estimates) / channels.deviation).astype(np.float32)


def floor_of(
    examples: Examples, virtual: np.ndarray, rows: np.ndarray, model: bytes, features: np.ndarray
) -> np.ndarray:
    """[V] RMS error over all these rows, seen or not, about the mean of each stretch.

    Later rows cannot be expected to do better, even if the held-out ones did because the plant
    stood idle in them.
    """
    every = slice(None, None, len(rows) // FLOOR_ROWS + 1)
    errors = errors_of(examples, virtual, rows[every], Model(model)(features[every]))
    stretches = np.array_split(np.ma.masked_invalid(errors), FLOOR_STRETCHES)
    return rms(np.ma.vstack([part - part.mean(axis=0) for part in stretches]).filled(np.nan))


def sample_of(features: np.ndarray) -> np.ndarray:
    return features[:: len(features) // SAMPLE_ROWS + 1].copy()


def rms(errors: np.ndarray) -> np.ndarray:
    """Of each column; NaN where a column has no error."""
    counts = (~np.isnan(errors)).sum(axis=0)
    return np.sqrt(
        np.nansum(np.square(errors, dtype=float), axis=0) / np.where(counts, counts, np.nan)
    )
