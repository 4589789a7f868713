"""Whether a history is long and settled enough for its errors to hold later."""

import numpy as np

from trainer.examples import Examples
from trainer.methods.fit import Fit, rms

STRETCHES = 10
# With this share of its variance between ten stretches of the history, a sensor has gone through
# only some thirty independent swings, and has more to show.
SLOW = 0.3
MANY = 0.25  # of the sensors
GROWING = 1.5  # error on the far half of the held-out rows, over that on the near half


def slowness(examples: Examples) -> np.ndarray:
    """[N] the share of each sensor's variance that lies between stretches of the history."""
    stride = len(examples.channels) // 20_000 + 1
    order = examples.history.times[::stride].argsort(kind="stable")
    values = np.ma.masked_invalid(examples.channels[::stride, : len(examples.sensors)][order])
    means = np.ma.vstack([stretch.mean(axis=0) for stretch in np.array_split(values, STRETCHES)])
    return (means.var(axis=0) / values.var(axis=0)).filled(0.0).clip(0, 1).astype(float)


def doubts(examples: Examples, fit: Fit, allowed: np.ndarray) -> tuple[str, ...]:
    """Reasons for the verdict "provisional: run in shadow first". `allowed` is as in `Request`."""
    names, reasons = np.array(examples.history.names, object), []
    slow = slowness(examples) > SLOW
    if slow.mean() >= MANY or slow[fit.virtual].any():
        reasons.append(f"the history is too short for its slow sensors ({_some(names[slow])})")
    position = examples.position[fit.rows]
    near, far = (rms(fit.errors[rows]) for rows in (position // 0.1 == 8, position >= 0.9))
    growing = (far > GROWING * near) & (far > 0.75 * allowed[fit.virtual])
    if growing.any():
        reasons.append(f"error grows with distance in time ({_some(names[fit.virtual[growing]])})")
    return tuple(reasons)


def _some(names: np.ndarray) -> str:
    """
    >>> _some(np.array(list("abcde")))
    'a, b, c and 2 more'
    """
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
