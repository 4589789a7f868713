"""The monitor's model: a vector autoregression around each operating mode's mean and a slow bias.

With y the z-scores of the P physical sensors less the mean of the present mode, and b the bias:

    y[t] - b = A (y[t-1] - b) + B (EWMA of y - b) + e[t]          e is the innovation

Each mode has its own A and B, and a covariance for each of five vectors:

    INNOVATION       e                  a jump, or noise
    SHIFT            EWMA of (y - b)    a change within the last few hundred periods
    MEAN_INNOVATION  EWMA of e          a push in one direction
    LEVEL            EWMA of y          a change since training, however slow
    READING          y                  what each sensor should read, given the others

A covariance C is stored as a whitening matrix W, with W W' = inverse(C), so that |v W| is the
Mahalanobis distance of v.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from statistics import NormalDist
from typing import Self

import numpy as np

from edge.batch import products, take
from edge.monitor.settings import MonitorSettings
from edge.sensor import Sensor

INNOVATION, SHIFT, MEAN_INNOVATION, LEVEL, READING = range(5)
# What is known of a sensor in a frame. RETURNED means that it was ABSENT in the previous one.
# Codes from ROUNDED up stand for ever coarser rounding.
SOUND, RETURNED, ABSENT, ROUNDED = range(4)


@dataclass(frozen=True)
class MonitorModel:
    """The content of `monitor.npz`, for K modes and P sensors.

    Values are z-scores, divided by `scales`.
    """

    settings: MonitorSettings

    watched: np.ndarray  # [P] false for a sensor of the fleet that is not physical in this asset
    scales: np.ndarray  # [P] the asset's standard deviation without incidents / the sensor's own
    centres: np.ndarray  # [M, P] cluster centres; a frame is in the mode of the nearest one
    centre_modes: np.ndarray  # [M]
    means: np.ndarray  # [K, P]
    autoregression: np.ndarray  # [K, 2 P, P] A above B
    whitening: np.ndarray  # [K, 5, P, P]

    # Control limits, set on held-out rows. Where there are two, they are for INNOVATION and SHIFT.
    score_limits: np.ndarray  # [3] logarithms of the anomaly, SHIFT and LEVEL distances
    distance_limits: np.ndarray  # [2] ordinary squared distances, without the worst sensor
    sensor_limits: np.ndarray  # [2, P] of one sensor's contribution to them
    usual_residuals: np.ndarray  # [P] the largest usual residual of a reading, in its errors
    exceedance_limits: np.ndarray  # [P] of the share of recent frames over the usual residual
    error_factors: np.ndarray  # [P] a stand-in's held-out error, over the one that C implies

    # What each sensor has done by itself
    trained_range: np.ndarray  # [2, P] outside it, estimates are extrapolating
    possible_range: np.ndarray  # [2, P] outside it, a reading may be a sensor's error code
    working_range: np.ndarray  # [2, P] outside it, the sensor idles and may stand still for ever
    largest_step: np.ndarray  # [P] from one frame to the next
    longest_rest: np.ndarray  # [P] periods without a change, within the working range
    longest_gap: np.ndarray  # [P] periods for which it may ordinarily be stale
    rounding_steps: np.ndarray  # [Q, P] in its unit: its resolution, then coarser ones that matter

    def arrays(self) -> dict[str, np.ndarray]:
        """Every field and setting by name."""
        named = asdict(self.settings) | {f.name: getattr(self, f.name) for f in fields(self)[1:]}
        return {name: np.asarray(value) for name, value in named.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """The reverse of `arrays`."""
        settings = MonitorSettings(
            **{f.name: arrays[f.name].item() for f in fields(MonitorSettings)}
        )
        return cls(settings, *(arrays[field.name] for field in fields(cls)[1:]))

    @cached_property
    def count(self) -> np.ndarray:
        """The number of sensors that it watches."""
        return self.watched.sum(axis=-1)

    @property
    def mode_count(self) -> int:
        return len(self.means)

    def with_steps_of(self, old: "MonitorModel") -> Self:
        """The same, but a step that was unusual in the `old` history stays unusual."""
        earlier = old.largest_step * old.scales / self.scales
        return replace(self, largest_step=np.minimum(self.largest_step, earlier))

    def of(self, profiles: object) -> Self:
        """Itself, whatever the assets. A fleet's `Normals` gives each asset's own model instead."""
        return self

    def mode_indices(self, modes: np.ndarray) -> np.ndarray:
        """Where each row's mode is in the arrays that have an axis of modes."""
        return modes

    def modes_of(self, scores: np.ndarray, known: np.ndarray | None = None) -> np.ndarray:
        """The mode of each row of finite `scores`, going by the sensors that are `known`."""
        if len(self.means) == 1:
            return np.zeros(len(scores), np.intp)
        weights = np.ones(scores.shape) if known is None else known
        distances = weights @ self.centres.T**2 - 2 * (weights * scores) @ self.centres.T
        return take(self.centre_modes, distances.argmin(axis=1))


def rescaled(sensors: Sequence[Sensor], scales: np.ndarray) -> list[Sensor]:
    """The sensors, with the standard deviations that a model with these `scales` works in."""
    pairs = zip(sensors, scales.tolist(), strict=True)
    return [replace(sensor, deviation=sensor.deviation * scale) for sensor, scale in pairs]


def score_freedoms(count: int) -> np.ndarray:
    """The degrees of freedom of the anomaly, SHIFT and LEVEL statistics of a Gaussian plant.

    The first is a mean of two logarithms, one of them smoothed, and so is steadier.
    """
    return count * np.array([3, 1, 1])


def gaussian_limit(freedom: float, chance: float) -> float:
    """What a chi-squared variable divided by its degrees of freedom exceeds with this chance.

    This is the approximation of Wilson and Hilferty, since the gateway has no SciPy.

    >>> round(10 * gaussian_limit(10, 0.01), 1)
    23.2
    """
    variance = 2 / (9 * freedom)
    return (1 - variance - NormalDist().inv_cdf(chance) * variance**0.5) ** 3


def whitening_of(covariance: np.ndarray) -> np.ndarray:
    """The whitening matrix whose axes lie closest to the sensors' own (ZCA of the correlations)."""
    scale = np.sqrt(covariance.diagonal())
    variances, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    return axes / np.sqrt(variances) @ axes.T / scale[:, None]


class Gaussian:
    """One mode's distributions, for one pattern of absent and rounded sensors.

    To measure B rows against a distribution each, give every matrix an axis B before its last two.
    """

    def __init__(
        self, whitening: np.ndarray, autoregression: np.ndarray, variances: np.ndarray | float = 0.0
    ) -> None:
        """`variances` are those that the pattern adds to the sensors' own."""
        count, self._by_row = whitening.shape[-1], autoregression.ndim == 3
        gain = np.eye(count) - autoregression[..., :count, :] - autoregression[..., count:, :]
        # For y[t-1], its EWMA and b.
        self.autoregression = np.concatenate((autoregression, gain), axis=-2)
        self.gain = gain  # from a lasting offset to the innovation that it causes
        self.whitening = whitening
        self.root_precisions = np.sqrt(np.einsum("...ij,...ij->...i", whitening, whitening))
        # The standard deviation of each sensor's true value, given the other sensors.
        self.errors = np.sqrt(np.maximum(self.root_precisions[READING] ** -2 - variances, 0))
        # Takes the part that absent sensors explain out of an innovation. None if there are none.
        self.imputation: np.ndarray | None = None

    def whitened(self, vectors: np.ndarray) -> np.ndarray:
        """[vectors, rows, P] the model's first few vectors, each times its whitening matrix."""
        return self._products(vectors, self.whitening[: len(vectors)])

    def whitened_level(self, levels: np.ndarray) -> np.ndarray:
        """[rows, P] the same of the LEVEL vector alone."""
        return products(levels, self.whitening[LEVEL])

    def standardised_residuals(self, whitened: np.ndarray, vector: int | slice) -> np.ndarray:
        """Each sensor's residual given the others, in its own standard errors.

        Its square is the reconstruction-based contribution (Alcala and Qin, 2009): how much the
        squared distance falls if that sensor is replaced by what the others expect of it.
        """
        scaled = self._products(whitened, self.whitening[vector].swapaxes(-1, -2))
        root_precisions = self.root_precisions[vector]
        return scaled / (root_precisions if self._by_row else root_precisions[..., None, :])

    def innovations(self, values: np.ndarray, regressors: np.ndarray) -> np.ndarray:
        """The values less their prediction from the previous values, their EWMA and the bias."""
        innovations = values - products(regressors, self.autoregression)
        return innovations if self.imputation is None else innovations @ self.imputation

    def reading_residuals(self, values: np.ndarray, absent: np.ndarray) -> np.ndarray:
        """As `residuals` for READING, with no trace of `absent` values in the others' means."""
        return values * absent + self.residuals(values * ~absent, READING)

    def residuals(self, values: np.ndarray, vector: int) -> np.ndarray:
        """Each sensor's value less its conditional mean given the others."""
        whitening = self.whitening[vector]
        scaled = products(products(values, whitening), whitening.swapaxes(-1, -2))
        return scaled / self.root_precisions[vector] ** 2

    def _products(self, vectors: np.ndarray, matrices: np.ndarray) -> np.ndarray:
        return (vectors[..., None, :] @ matrices)[..., 0, :] if self._by_row else vectors @ matrices
