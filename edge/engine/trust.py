"""How far each estimate can be trusted: its band and its quality.

The squared band is a sum: the error measured in training, scaled up in a novel plant, and a term
each for an unseen past, the model's age, stand-ins, and inputs beyond the model's limits.
"""

from typing import NamedTuple

import numpy as np

from edge.batch import Batch, Memory
from edge.engine.channels import Channels
from edge.engine.records import Z_90, Quality
from edge.estimator import Estimator
from edge.monitor.records import Inputs

# An estimate is degraded once stand-ins add this share to the square of its band.
NOTICEABLE = 0.1
# It is unknown once this share of what it leans on is guessed.
MOSTLY = 0.6
# It is degraded, too, while an empty or guessed past makes its band this many times as wide, and
# wider than its tolerance allows.
UNSETTLED = 2.0
FADED = 1e-4  # the share of a moving average below which old guesses are forgotten


class Confidence(NamedTuple):
    bands: np.ndarray  # [B, V] in deviations; NaN if the estimate is unknown
    qualities: np.ndarray  # [B, V]
    guessed: np.ndarray  # [B, V] leaning noticeably on a stand-in, or on a past not seen


class Trust:
    def __init__(
        self, known: Estimator, inputs: Channels, outputs: Channels, memory: Memory
    ) -> None:
        self._known = known
        self._leaning = (Z_90 * known.sensitivity) ** 2
        self._channel_leaning = self._leaning[inputs.owners]
        self._whole_leaning = self._leaning.sum(axis=0)
        self._ages = bool(known.ageing.any())
        self._learnt, self._oldest = known.ageing_period.tolist()
        self._cold = Z_90**2 * known.warm_up_variance
        self._square_band = known.band**2
        self._unsettled = np.maximum(UNSETTLED * known.band, Z_90 * outputs.tolerance) ** 2
        self._guessed_past = memory.allocate("guessed_past", *known.warm_up_variance.shape)

    def step(
        self,
        batch: Batch,
        times: np.ndarray,
        elapsed: np.ndarray,
        channels: np.ndarray,
        overshoot: np.ndarray,
        empty: np.ndarray,
        standing_in: Inputs | None,
    ) -> Confidence:
        """`overshoot` is what was clipped off the [B, C] channels; `empty` is from `Features`."""
        known = self._known
        whitened = (channels - known.input_mean) @ known.whitening
        novelty = np.einsum("bc,bc->b", whitened, whitened)[:, None] / known.distance_limit
        added = None if standing_in is None else standing_in.uncertainty**2 @ self._leaning
        forgotten = (empty * empty) @ self._cold + self._misremembered(batch, elapsed, added)
        variance = self._square_band * np.maximum(novelty, 1.0) + forgotten
        if self._ages:
            age = (times - self._learnt).clip(0, self._oldest)
            variance += np.multiply.outer(age, known.ageing)
        guessed = forgotten > self._unsettled
        if added is not None:
            variance += added
            guessed |= added > NOTICEABLE * self._square_band
        # As a Quality, true is DEGRADED and false is GOOD.
        qualities = np.where(novelty > 1, np.int8(Quality.EXTRAPOLATING), guessed)

        if overshoot.any():
            ignored = overshoot**2 @ self._channel_leaning
            variance += ignored
            qualities[ignored > self._square_band] = Quality.EXTRAPOLATING
        if standing_in is not None:
            unknown = guessed & (added > MOSTLY * self._whole_leaning)
            unknown |= standing_in.substituted.all(axis=1, keepdims=True)
            qualities[unknown], variance[unknown] = Quality.UNKNOWN, np.nan
        return Confidence(np.sqrt(variance), qualities, guessed)

    def _misremembered(
        self, batch: Batch, elapsed: np.ndarray, added: np.ndarray | None
    ) -> np.ndarray | float:
        """[B, V] what stand-ins that are still in the moving averages add to the squared band."""
        if added is None and not (batch.read(self._guessed_past) > FADED).any():
            return 0.0
        keep = np.exp(-elapsed[:, None, None] / self._known.ewma_spans[:, None])
        guess = np.zeros((batch.size, 1, self._known.count))
        if added is not None:
            guess[:, 0] = np.sqrt(added / (self._whole_leaning + 1e-12))
        shares = batch.scan(self._guessed_past, keep, (1 - keep) * guess)
        return (shares**2 * self._cold).sum(axis=1)
