"""Statistics of each sensor's residual: its reading less what the others expect of it.

The trainer calibrates their limits with this same code.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from edge.batch import Batch, Memory

# The statistics that have limits: two averages of the residual, one of its steps, one step.
QUICK, SLOW, NOISE, JUMP = range(4)
# Averages of the reading itself, kept after the first three. They tell which sensor has moved.
ROUGHNESS, RECENT, USUAL = range(3, 6)
# A long average of the residual, held while the sensor is out. It corrects the stand-in.
STANDING = 6
RATES = 1 / np.array([12, 48, 12, 12, 12, 256, 256.0])[:, None]
# Residuals count for no more than this, so that one spike does not pass for a lasting bias.
GREATEST = 2.5


class Statistics(NamedTuple):
    residuals: np.ndarray  # [B, P]
    changes: np.ndarray  # [B, P] since the frame before
    averages: np.ndarray  # [B, 7, P]
    sizes: np.ndarray  # [B, 4, P] of the statistics that have limits


class Residuals:
    def __init__(self, count: int, memory: Memory) -> None:
        self._before = memory.allocate("monitor.residual", count)
        self._averages = memory.allocate("monitor.residual_averages", len(RATES), count)

    def step(
        self,
        batch: Batch,
        residuals: np.ndarray,
        values: np.ndarray,
        steps: np.ndarray,
        out: np.ndarray | None,
    ) -> Statistics:
        changes = residuals - batch.previous(self._before, residuals)
        magnitudes, leaps = np.abs(residuals), np.abs(changes)
        terms = np.empty((batch.size, *self._averages.shape[1:]))
        terms[:, :NOISE] = residuals[:, None]
        terms[:, NOISE] = leaps
        np.minimum(np.abs(steps), GREATEST, out=terms[:, ROUGHNESS])
        terms[:, RECENT:STANDING] = values[:, None]
        if (magnitudes + leaps).max() > GREATEST:
            _shrink(terms[:, :JUMP], out)
        terms[:, STANDING] = terms[:, SLOW]
        rates = RATES
        if out is not None:
            rates = np.broadcast_to(RATES, terms.shape).copy()
            rates[:, STANDING] *= ~out
        averages = batch.scan(self._averages, 1 - rates, terms * rates)
        sizes = np.abs(averages[:, : JUMP + 1])
        np.minimum(magnitudes, leaps, out=sizes[:, JUMP])
        return Statistics(residuals, changes, averages, sizes)

    def rewind(
        self, asset: int, residuals: np.ndarray, averages: np.ndarray, kept: np.ndarray
    ) -> None:
        """Goes back to a frame. Sensors not `kept` start afresh: their witnesses have changed."""
        self._before[asset] = residuals
        self._averages[asset] = averages
        self._averages[asset, :JUMP] *= kept


def untainted(averages: np.ndarray) -> np.ndarray:
    """[P] the standing residual without its latest stretch, which a fault has had time to spoil."""
    share = RATES[STANDING] / RATES[SLOW]
    return (averages[STANDING] - share * averages[SLOW]) / (1 - share)


def limits(reference: Mapping[str, np.ndarray], error: np.ndarray) -> np.ndarray:
    """[..., 4, P] limits. They widen with the stand-ins' `error` [..., P] as witnesses are lost."""
    widened = reference["residual_multiples"] * error[..., None, :] - reference["residual_rebates"]
    return np.maximum(widened, reference["residual_floors"])


def _shrink(terms: np.ndarray, out: np.ndarray | None) -> None:
    """Shrinks each vector as a whole, since its direction tells which sensor is behind it."""
    sizes = np.abs(terms) if out is None else np.abs(terms) * ~out[:, None]
    terms /= np.maximum(sizes.max(axis=2, keepdims=True) / GREATEST, 1)
    np.clip(terms, -GREATEST, GREATEST, out=terms)
