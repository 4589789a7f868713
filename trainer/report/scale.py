"""An axis of numbers."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Tick(NamedTuple):
    at: float  # percent of the way along the axis
    label: str


def round_step(least: float) -> float:
    """The smallest of 1, 2 or 5 times a power of ten that is at least `least`.

    >>> round_step(0.03), round_step(2), round_step(600)
    (0.05, 2.0, 1000.0)
    """
    power = 10.0 ** int(np.floor(np.log10(least)))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


@dataclass(frozen=True)
class Scale:
    low: float
    high: float

    @classmethod
    def around(cls, values: np.ndarray) -> "Scale":
        """Fits the finite values, but for rare ones so far out that they would flatten the rest."""
        values = values[np.isfinite(values)]
        if not values.size:
            return cls(0, 1)
        least, low, high, most = np.quantile(values, [0, 0.01, 0.99, 1])
        if reach := 2 * (high - low):
            least, most = max(least, low - reach), min(most, high + reach)
        margin = max(0.05 * (most - least) or 1, 1e-6 * abs(most))
        return cls(least - margin, most + margin)

    def percent(self, values: ArrayLike) -> np.ndarray:
        """How far along each value is. Those beyond an end are put at it."""
        return np.clip((np.asarray(values) - self.low) / (self.high - self.low) * 100, 0, 100)

    def ticks(self, most: int = 5, finest: float = 0) -> list[Tick]:
        """
        >>> Scale(-0.1, 0.3).ticks(2)
        [Tick(at=25.0, label='0.0'), Tick(at=75.0, label='0.2')]
        """
        step = round_step(max((self.high - self.low) / most, finest))
        values = np.arange(np.ceil(self.low / step), np.floor(self.high / step) + 1) * step + 0.0
        decimals = max(0, -int(np.floor(np.log10(step))))
        form = f",.{decimals}f" if 1e-6 < step < 1e7 else ".8g"
        return [Tick(round(float(self.percent(v)), 2), f"{v:{form}}") for v in values]
