"""Whether recorded readings are stationary enough for errors measured on them to hold later.

The measure is that of a one-way analysis of variance over blocks of time:

    slow share = variance of a sensor's block means / its whole variance
"""

import numpy as np

from trainer.dataset.constraints import Constraints
from trainer.dataset.prepare import Dataset
from trainer.dataset.tuning import CalibrationSettings
from trainer.regression.fit import Fit, rms

BLOCKS = 10  # equal stretches of time
SAMPLE_ROWS = 20_000  # enough for ten means


def slow_shares(dataset: Dataset) -> np.ndarray:
    """For each sensor, the share of its variance that lies between blocks of time."""
    stride = len(dataset.channels) // SAMPLE_ROWS + 1
    order = dataset.history.times[::stride].argsort(kind="stable")
    values = np.ma.masked_invalid(dataset.channels[::stride, : len(dataset.sensors)][order])
    means = np.ma.vstack([block.mean(axis=0) for block in np.array_split(values, BLOCKS)])
    return (means.var(axis=0) / values.var(axis=0)).filled(0.0).clip(0, 1).astype(float)


def provisional_reasons(
    dataset: Dataset, constraints: Constraints, fit: Fit, settings: CalibrationSettings
) -> list[str]:
    """The reasons, if any, to advise comparing estimates with real sensors before unplugging."""
    names, reasons = np.array(dataset.history.names, object), []
    slow = slow_shares(dataset) > settings.slow_variance_share
    if slow.mean() >= settings.slow_sensor_share or slow[fit.virtual].any():
        reasons.append(f"the history is too short for its slow sensors ({_some(names[slow])})")
    position = dataset.position[fit.rows]
    ninth, last = (rms(fit.errors[rows]) for rows in (position // 0.1 == 8, position >= 0.9))
    near_tolerance = last > settings.near_tolerance * constraints.scaled_tolerances[fit.virtual]
    growing = (last > settings.error_growth * ninth) & near_tolerance
    if growing.any():
        reasons.append(f"error grows with distance in time ({_some(names[fit.virtual[growing]])})")
    return reasons


def _some(names: np.ndarray) -> str:
    """
    >>> _some(np.array(list("abcde")))
    'a, b, c and 2 more'
    """
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
