"""Spares: sensors that stay plugged in so that the gateway can check another input against them.

The gateway notices that an input is biased by its residual: its reading, less what the other inputs
predict of it (see `edge.engine.parity`). With K the inverse of the inputs' covariance S, input j is

    checked     if the standard deviation of its residual, 1 / sqrt(K[j, j]), is small

An estimate is *exposed* to an unchecked input if a bias of one standard deviation in that input
moves it by about two tolerances. Keeping one more sensor c raises K[j, j] by

    b[j]^2 / (S[c, c] - S[c, :] b)        with b = K S[:, c]

so every candidate is scored from one inversion. The candidates are the other sensors of the input's
FAC2T cluster, and the exposed sensors themselves.

Shapes: N sensors, D devices (groups of sensors that are unplugged together) and C channels (a
z-score for each sensor, or a sine and a cosine for an angle). Figures are in standard deviations.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trainer.dataset.constraints import Constraints
from trainer.dataset.imputation import DIAGONAL_LOADING
from trainer.dataset.tuning import SpareSettings


class Spare(NamedTuple):
    """A device to keep, and the unchecked input that it helps most."""

    device: int
    checks: int


def exposed(effects: np.ndarray, residuals: np.ndarray, settings: SpareSettings) -> np.ndarray:
    """[inputs, estimates] whether a bias in the input would spoil the estimate unnoticed.

    `effects` are how many tolerances each estimate moves by when an input moves by 1, and
    `residuals` the standard deviation of each input's residual.

    >>> exposed(np.array([[3.0, 0.5], [3.0, 3.0]]), np.array([0.8, 0.1]), SpareSettings()).tolist()
    [[True, False], [False, False]]
    """
    return (effects > settings.harmful_effect) & (residuals > settings.checked_residual)[:, None]


@dataclass(frozen=True)
class SpareFinder:
    """Finds the spares that a choice of devices lacks. A choice is a mask [D] of those kept."""

    covariance: np.ndarray  # [C, C]
    owners: np.ndarray  # [C] each channel's sensor
    clusters: np.ndarray  # [N]
    constraints: Constraints
    settings: SpareSettings

    def wanted(self, chosen: np.ndarray, effects: np.ndarray) -> tuple[float, list[Spare]]:
        """How much exposure spares could remove, and the useful ones, best for their cost first.

        `effects` [N, N] are as for `exposed`, and count only from a kept to an estimated sensor.
        """
        settings, constraints = self.settings, self.constraints
        device_of = constraints.device_of
        kept = chosen[device_of]
        harmed = (effects > settings.harmful_effect) & kept[:, None] & ~kept
        channels = kept[self.owners]
        harmful = (harmed.sum(axis=1) >= settings.least_exposed)[self.owners[channels]]
        if not harmful.any():
            return 0.0, []
        precisions, gains = self._precisions(channels)
        needed = settings.checked_residual**-2
        unchecked = harmful & (precisions < needed)
        inputs, precisions = self.owners[channels][unchecked], precisions[unchecked, None]

        # The arrays below are [unchecked input channels, D].
        on_device = device_of[:, None] == np.arange(len(chosen))
        related = harmed[inputs] | (self.clusters[inputs, None] == self.clusters)
        gains = gains[unchecked] @ on_device[self.owners[~channels]]
        enough = np.minimum(needed - precisions, settings.least_gain * precisions)
        useful = (related @ on_device) & constraints.free & ~chosen & (gains >= enough)
        progress = np.minimum(gains / (needed - precisions), 1)
        counts = harmed[inputs].sum(axis=1, keepdims=True)
        left = counts - harmed[inputs].astype(float) @ on_device
        relief = useful * (counts - left * (left >= settings.least_exposed) * (1 - progress))

        # Spares that end the exposure alike are told apart by how well they check.
        worth = (relief * (1 + 1e-3 * gains / (gains + needed))).sum(axis=0)
        order = np.argsort(-(worth / (constraints.costs + 1e-9)).round(7), kind="stable")
        spares = [Spare(d, int(inputs[relief[:, d].argmax()])) for d in order.tolist() if worth[d]]
        return float(counts[useful.any(axis=1)].sum()), spares

    def missing(self, chosen: np.ndarray, effects: np.ndarray) -> list[Spare]:
        """The spares to add, found greedily as if `effects` stayed as they are."""
        chosen, found = chosen.copy(), []
        while spares := self.wanted(chosen, effects)[1]:
            found.append(spares[0])
            chosen[spares[0].device] = True
        return found

    def _precisions(self, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """K[j, j] of each kept channel, and [kept, other channels] what each other would add."""
        rows = self.covariance[kept]
        precision = np.linalg.inv(rows[:, kept] + DIAGONAL_LOADING * np.eye(len(rows)))
        weights = precision @ rows[:, ~kept]
        explained = (weights * rows[:, ~kept]).sum(axis=0)
        unexplained = self.covariance.diagonal()[~kept] + DIAGONAL_LOADING - explained
        return precision.diagonal(), weights**2 / unexplained
