"""The model's estimates of the virtual sensors, and how far each can be trusted."""

from dataclasses import dataclass

import numpy as np

from edge.batch import Batch, Memory
from edge.bundle import Bundle
from edge.engine.channels import Channels
from edge.engine.features import Features
from edge.engine.records import Quality
from edge.engine.runtime import Model
from edge.errors import InputError
from edge.estimator import Estimator
from edge.monitor.records import Inputs

# Half-width of a 90% band, in standard deviations.
BAND = 1.645
# An estimate is degraded once stand-ins add this share to the square of its band.
NOTICEABLE = 0.1
# It is unknown once this share of what it leans on is guessed.
MOSTLY = 0.6
# It is degraded, too, while an empty or guessed past makes its band this many times as wide, and
# wider than its tolerance allows.
UNSETTLED = 2.0
FADED = 1e-4  # the share of a moving average below which old guesses are forgotten
# Two runtimes differ by rounding, about 1e-6; a broken one by whole deviations.
RUNTIME_AGREEMENT = 1e-2


@dataclass(frozen=True)
class Estimates:
    scores: np.ndarray  # [B, V] offsets from the mean, in deviations; NaN if unknown
    bands: np.ndarray  # [B, V] in deviations
    qualities: np.ndarray  # [B, V]
    guessed: np.ndarray  # [B, V] leaning noticeably on a stand-in, or on a past not seen


class Emulator:
    def __init__(self, bundle: Bundle, known: Estimator, outputs: Channels, memory: Memory) -> None:
        self._known = known
        self._outputs = outputs
        self._columns = known.outputs[known.outputs >= 0]
        self._owners = Channels(bundle.physical).owners
        self._features = Features(
            len(self._owners), known.spans, known.harmonics, bundle.period, bundle.timezone, memory
        )
        self._model = Model(known.model)
        answers = self._model(known.test_features)
        if not np.allclose(answers, known.test_outputs, RUNTIME_AGREEMENT, RUNTIME_AGREEMENT):
            raise InputError("this TFLite runtime gives wrong answers for the bundle's model")
        self._leaning = (BAND * known.leaning) ** 2
        self._ages = bool(known.ageing.any())
        self._learnt, self._oldest = known.dated.tolist()
        self._cold = BAND**2 * known.cold
        self._square_band = known.band**2
        self._unsettled = np.maximum(UNSETTLED * known.band, BAND * outputs.tolerance) ** 2
        self._guessed_past = memory.allocate("guessed_past", *known.cold.shape)

    def step(
        self,
        batch: Batch,
        times: np.ndarray,
        elapsed: np.ndarray,
        channels: np.ndarray,
        standing_in: Inputs | None,
    ) -> Estimates:
        """`standing_in` is given if there are stand-ins among the [B, C] channels."""
        known = self._known
        bounded = np.minimum(np.maximum(channels, known.limits[0]), known.limits[1])
        features, empty = self._features.step(batch, times, elapsed, bounded)
        outputs = self._model(features)
        scores = self._outputs.scores(outputs[:, self._columns].astype(float))

        whitened = (channels - known.centre) @ known.whitener
        novelty = np.einsum("bc,bc->b", whitened, whitened)[:, None] / known.familiar
        added = None if standing_in is None else standing_in.uncertainty**2 @ self._leaning
        forgotten = (empty * empty) @ self._cold + self._misremembered(batch, elapsed, added)
        variance = self._square_band * np.maximum(novelty, 1.0) + forgotten
        if self._ages:
            variance += np.multiply.outer(
                (times - self._learnt).clip(0, self._oldest), known.ageing
            )
        guessed = forgotten > self._unsettled
        if added is not None:
            variance += added
            guessed |= added > NOTICEABLE * self._square_band
        qualities = np.where(novelty > 1, np.int8(Quality.EXTRAPOLATING), guessed)

        overshoot = channels - bounded
        if overshoot.any():
            ignored = overshoot**2 @ self._leaning[self._owners]
            variance += ignored
            qualities[ignored > self._square_band] = Quality.EXTRAPOLATING
        if standing_in is not None:
            unknown = guessed & (added > MOSTLY * self._leaning.sum(axis=0))
            unknown |= standing_in.substituted.all(axis=1, keepdims=True)
            qualities[unknown] = Quality.UNKNOWN
            scores[unknown] = variance[unknown] = np.nan
        return Estimates(scores, np.sqrt(variance), qualities, guessed)

    def _misremembered(
        self, batch: Batch, elapsed: np.ndarray, added: np.ndarray | None
    ) -> np.ndarray | float:
        """[B, V] what stand-ins that are still in the moving averages add to the squared band."""
        if added is None and not (batch.read(self._guessed_past) > FADED).any():
            return 0.0
        keep = np.exp(-elapsed[:, None, None] / self._known.spans[:, None])
        guess = np.zeros((batch.size, 1, self._known.count))
        if added is not None:
            guess[:, 0] = np.sqrt(added / (self._leaning.sum(axis=0) + 1e-12))
        shares = batch.scan(self._guessed_past, keep, (1 - keep) * guess)
        return (shares**2 * self._cold).sum(axis=1)
