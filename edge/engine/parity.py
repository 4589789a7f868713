"""Parity relations: whether a model's inputs still agree with each other as they did in training.

An input's residual is its reading less what the other inputs predict of it, by the linear relations
of the model's own history. If that input alone is biased, its residual is the best estimate of the
bias. The residual is watched as it is, and as a fast and a slow moving average (EWMA). While one of
the three is outside its usual range, the input is suspected of that bias. When two inputs disagree,
both are suspected.

An input is *checked* if the others explain enough of its variance. The residual of any other is
mostly its own value, which is no sign of a bias, so it counts for less.

A bias in the slow average is drift. It is remembered at its largest until the plant returns: until
that average is back at zero, or the fast one rules the bias out. Its effect on an estimate has
hysteresis too: once over its limit, it counts as that large until it is under half the limit.
Nothing here adapts to a change.

Figures are in standard deviations. Shapes are in B frames, C input channels and V estimates.
For a fleet, the model's arrays have a first axis of profiles besides.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge.batch import Batch, Profiles, own, products
from edge.estimator import Estimator
from edge.memory import Memory

PRESENT, FAST, SLOW = range(3)
# The time constant of each, in periods. The limits in a bundle depend on them.
SPANS = np.array([1, 16, 256])
# An input counts as checked if the others explain at least this share of its variance.
# The slow average of any other input follows the seasons, so it is not watched.
CHECKED_SHARE = 0.64
FAR = 1.5  # half-widths of its usual range: a residual that a sound input does not have
LARGEST_BIAS = 3.0  # a reading that is further from its stand-in would never be let in again
INVOLVED = 0.25  # the share of an input's error from which it matters to another's residual
_SIDES = np.array([-1, 1])[:, None]  # too low, and too high


class Unvouched(NamedTuple):
    """[B, V] how much of each estimate rests on inputs that cannot be vouched for."""

    passing: np.ndarray  # they disagree at present, or are beyond the range that the model knows
    lasting: np.ndarray | float  # they have drifted apart


def residual_matrix(whitening: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """R [C, C], so that `(channels - mean) @ R` are the residuals, and their variances [C]."""
    precision = whitening @ whitening.swapaxes(-1, -2)
    diagonal = precision.diagonal(axis1=-2, axis2=-1)
    return precision / diagonal[..., None, :], 1 / diagonal


def unexplained_shares(whitening: np.ndarray) -> np.ndarray:
    """[C] the share of each input's variance that is left in its residual."""
    variances = np.square(np.linalg.inv(whitening)).sum(axis=-2)
    return (residual_matrix(whitening)[1] / variances).clip(0, 1)


def moving_averages(
    batch: Batch, state: np.ndarray, periods: np.ndarray, residuals: np.ndarray
) -> np.ndarray:
    """[B, 3, C] the residuals and their EWMAs, which start from 0.

    A gap counts as one period, so that it erases no evidence.
    """
    rates = np.minimum(periods, 1)[:, None, None] / SPANS[:, None]
    rates[:, PRESENT] = 1
    return batch.scan(state, 1 - rates, rates * residuals[:, None])


class Parity:
    """Checks the inputs of one model."""

    def __init__(
        self,
        estimator: Estimator,
        owners: np.ndarray,
        keys: Sequence[str],
        estimate_keys: Sequence[str],
        memory: Memory,
    ) -> None:
        """`owners` gives each channel's sensor. The keys name each sensor as this model's."""
        self._estimator, self._owners, self._profile = estimator, owners, memory.profile
        self._matrix, _ = residual_matrix(estimator.whitening)
        self._weights = np.minimum((1 - unexplained_shares(estimator.whitening)) / CHECKED_SHARE, 1)
        self._low, self._high = np.moveaxis(estimator.residual_limits, -3, 0).copy()
        unchecked = self._weights < 1
        self._low[..., SLOW, :][unchecked], self._high[..., SLOW, :][unchecked] = -np.inf, np.inf
        self._averages = memory.allocate("residuals", len(SPANS), len(owners))
        channels = [*keys, *(f"{keys[sensor]}/cosine" for sensor in owners[len(keys) :])]
        self._drift = memory.allocate_lasting("drift", channels, len(_SIDES))
        self._over_limit = memory.allocate_lasting("drift_effect", estimate_keys)
        self._age = memory.allocate("residuals_age", len(owners))  # periods since a stand-in

    def step(
        self,
        batch: Batch,
        periods: np.ndarray,
        channels: np.ndarray,
        limits: np.ndarray,
        excess: np.ndarray | None,
        learnt: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> tuple[np.ndarray, Unvouched]:
        """The residuals [B, C] of frames that each cover so many `periods`, and their effect.

        `limits` are the effects of drift that put the estimates in doubt. If any channel is a
        stand-in, `excess` [B, C] is its reading less that: NaN if it has none, and 0 for the rest.
        Commissioning may have `learnt` the residuals' means [B, C] and limits [B, 2, 3, C].
        """
        estimator, sensitivity = self._estimator, self._sensitivity(batch.profiles)
        present = products(channels - batch.own(estimator.input_mean), batch.own(self._matrix))
        low, high = batch.own(self._low), batch.own(self._high)
        if learnt:
            present, watched = present - learnt[0], np.isfinite(high)
            low = np.where(watched & np.isfinite(learnt[1][:, 0]), learnt[1][:, 0], low)
            high = np.where(watched & np.isfinite(learnt[1][:, 1]), learnt[1][:, 1], high)
        of_readings, measured, counts = self._of_readings(batch, present, excess)
        residuals = moving_averages(batch, self._averages, periods, of_readings)
        unusual = (residuals < low) | (residuals > high)
        biases = residuals * unusual * (batch.own(self._weights) * counts)[..., None, :]
        low, high = batch.own(estimator.input_range).swapaxes(0, -2)
        beyond = np.maximum(np.maximum(low - channels, channels - high), 0)
        passing = _effect(np.abs(biases[:, :SLOW]).max(axis=1), sensitivity)
        passing += products(beyond, sensitivity)
        age = batch.scan(self._age, measured, np.broadcast_to(periods[:, None], present.shape))
        if not (biases[:, SLOW].any() or batch.read(self._drift).any()):
            return present, Unvouched(passing, 0.0)

        slow, fast = residuals[:, SLOW], residuals[:, FAST]
        possible = ~self._beyond(batch.profiles, fast - slow / 2, slow, FAST)[:, None]
        # A stand-in agrees with the other inputs by construction. So after one, as after a change
        # of bundle, an average must fill before it can show a return.
        stands = possible | (age <= SPANS[FAST])[:, None]
        stands = stands & ((_SIDES * slow[:, None] > 0) | (age <= SPANS[SLOW])[:, None])
        found = np.maximum(_SIDES * biases[:, None, SLOW], 0) * possible
        drift = batch.scan(self._drift, stands, found, np.maximum)
        effect = _effect(drift.max(axis=1), sensitivity)
        over = effect > limits
        held = batch.hold(self._over_limit, effect * over, over | (effect < limits / 2))
        return present, Unvouched(passing, np.maximum(effect, held))

    def rules_out(
        self, profiles: Profiles, residuals: np.ndarray, offsets: np.ndarray
    ) -> np.ndarray:
        """Whether each of the first inputs cannot be reading too high by its offset.

        Without the offset, its residual must be far outside the usual range. A healthy input
        leaves that range now and then, and one such frame must not end a doubt.
        """
        count = offsets.shape[1]
        width = (own(self._high, profiles) - own(self._low, profiles))[..., PRESENT, :count]
        far = (offsets - residuals[:, :count]) * np.sign(offsets) > FAR * width / 2
        return far & self._beyond(profiles, residuals[:, :count] - offsets / 2, offsets, PRESENT)

    def confirms(
        self, profiles: Profiles, residuals: np.ndarray, offsets: np.ndarray
    ) -> np.ndarray:
        """Whether the other inputs bear out that each of the first reads too high by its offset.

        It must be checked, and its residual out of range and nearer to the offset than to zero.
        """
        count = offsets.shape[1]
        residuals, checked = residuals[:, :count], own(self._weights, profiles)[..., :count] == 1
        nearer = np.abs(residuals - offsets) < np.abs(residuals)
        return checked & nearer & self._beyond(profiles, residuals, -offsets, PRESENT)

    def biases(self, asset: int) -> np.ndarray:
        """[sensors] by how much each may read too high, going by its drift."""
        low, high = self._drift[asset, :, : self._estimator.sensitivity.shape[-2]]
        return high - low

    def drift(self, asset: int) -> np.ndarray:
        """[V] the present `Unvouched.lasting`."""
        effect = self._drift_effect(asset)
        return np.maximum(effect, self._over_limit[asset] * (effect > 0))

    def restart(self, asset: int) -> None:
        """Forgets the averages and the drift, since the residuals now have other means."""
        self._averages[asset] = self._drift[asset] = self._over_limit[asset] = 0

    def forget(self, asset: int, sensor: int) -> None:
        """Removes from the averages and the drift all that a bias in this sensor could explain."""
        averages, moves = self._averages[asset], own(self._matrix, self._profile(asset))[sensor]
        averages -= averages[:, sensor, None] * moves
        drift, before = self._drift[asset], self._drift_effect(asset)
        drift[:] = np.maximum(drift - drift[:, sensor].max() * np.abs(moves), 0)
        self._over_limit[asset] *= self._drift_effect(asset) / np.maximum(before, 1e-12)

    def _of_readings(
        self, batch: Batch, present: np.ndarray, excess: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | bool, np.ndarray | bool]:
        """The residuals to average; which rest on no stand-in; and which bear on the estimates.

        A sensor that is left out is still followed, since it may be let in again with its bias.
        Until then, the model does not see that bias.
        """
        if excess is None:
            return present, True, True
        matrix, followed = batch.own(self._matrix), np.abs(excess) <= LARGEST_BIAS
        unread, left_out = (
            products(1.0 * each, np.abs(matrix)) >= INVOLVED
            for each in (~followed, followed & (excess != 0))
        )
        return present + products(np.where(followed, excess, 0), matrix), ~unread, ~left_out

    def _drift_effect(self, asset: int) -> np.ndarray:
        return _effect(self._drift[asset].max(axis=0), self._sensitivity(self._profile(asset)))

    def _beyond(
        self, profiles: Profiles, residuals: np.ndarray, offsets: np.ndarray, span: int
    ) -> np.ndarray:
        """Whether residuals of this `span` are out of range, on the side opposite to `offsets`."""
        count = offsets.shape[1]
        low, high = (own(each, profiles)[..., span, :count] for each in (self._low, self._high))
        return (offsets > 0) & (residuals < low) | (offsets < 0) & (residuals > high)

    def _sensitivity(self, profiles: Profiles) -> np.ndarray:
        """[C, V]"""
        return own(self._estimator.sensitivity, profiles).take(self._owners, axis=-2)


def _effect(biases: np.ndarray, sensitivity: np.ndarray) -> np.ndarray:
    return np.sqrt(products(biases**2, sensitivity**2))
