"""A fitted model with its validation errors, and how those errors are computed.

The model estimates V virtual (unplugged) sensors from F features of the physical (plugged-in) ones.
Errors are measured on R rows, in standard deviations of each sensor.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edge.engine.runtime import Model
from trainer.dataset.features import FeatureSet
from trainer.dataset.prepare import Dataset

FEATURE_SAMPLE_ROWS = 500  # enough to average a model's sensitivities over
FLOOR_ROWS = 20_000  # enough for an RMS
FLOOR_BLOCKS = 10  # each block's mean is subtracted, so that `error_floor` leaves out slow drift

Predictor = Callable[[np.ndarray], np.ndarray]  # from rows of features to rows of outputs


@dataclass(frozen=True)
class Fit:
    """The model as TFLite files, with what was measured of it."""

    virtual: np.ndarray  # [V] indices of the dataset's sensors, in rising order
    features: FeatureSet
    model: bytes  # the one that is deployed
    validation_model: bytes  # fitted in the same way, but without the rows held out for validation
    rows: np.ndarray  # [R] the dataset's rows for which there are errors, in order
    errors: np.ndarray  # [R, V] each from a model that was not fitted on that row
    x: np.ndarray  # [S, F] the features of the rows that were learnt from or validated on
    x_rows: np.ndarray  # [S] the dataset's row of each
    error_floor: np.ndarray  # [V] see `error_floor`
    predictor: Predictor | None = None  # `model` with one asset's correction, in a fleet

    def runnable(self) -> Predictor:
        """The function that is deployed."""
        return self.predictor or Model(self.model)

    @property
    def sample(self) -> np.ndarray:
        """The features of a few evenly spaced rows."""
        return self.x[:: len(self.x) // FEATURE_SAMPLE_ROWS + 1]


def scaled_errors(
    dataset: Dataset, virtual: np.ndarray, rows: np.ndarray, outputs: np.ndarray
) -> np.ndarray:
    """[R, V] reading less published estimate, in standard deviations; NaN where unmeasured."""
    channels = dataset.encoding(virtual)
    truth = channels.scores(dataset.targets(virtual, rows)) * channels.deviation + channels.mean
    estimates = channels.values(channels.scores(outputs[:, : len(channels.owners)]))
    return (channels.difference(truth, estimates) / channels.deviation).astype(np.float32)


def error_floor(
    dataset: Dataset, virtual: np.ndarray, rows: np.ndarray, model: Predictor, features: np.ndarray
) -> np.ndarray:
    """[V] RMS error over all these rows, fitted or not, about the mean of each block of time.

    It is a lower bound on the error to expect in use. The validation error alone can be too low,
    as when the plant stood idle in the validation rows.
    """
    every = slice(None, None, len(rows) // FLOOR_ROWS + 1)
    errors = scaled_errors(dataset, virtual, rows[every], model(features[every]))
    blocks = np.array_split(np.ma.masked_invalid(errors), FLOOR_BLOCKS)
    return rms(np.ma.vstack([part - part.mean(axis=0) for part in blocks]).filled(np.nan))


def rms(errors: np.ndarray) -> np.ndarray:
    """The root mean square of each column, skipping NaN; NaN for a column of nothing else."""
    counts = (~np.isnan(errors)).sum(axis=0)
    return np.sqrt(
        np.nansum(np.square(errors, dtype=float), axis=0) / np.where(counts, counts, np.nan)
    )
