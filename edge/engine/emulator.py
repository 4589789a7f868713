"""The model's estimates of the virtual sensors."""

import numpy as np

from edge.batch import Batch, Memory
from edge.bundle import Bundle
from edge.engine.channels import Channels
from edge.engine.features import Features
from edge.engine.records import Quality
from edge.engine.runtime import Model
from edge.engine.trust import Confidence, Trust
from edge.errors import InputError
from edge.estimator import Estimator
from edge.monitor.records import Inputs

# Two runtimes differ by rounding, about 1e-6; a broken one by whole deviations.
RUNTIME_AGREEMENT = 1e-2


class Emulator:
    def __init__(self, bundle: Bundle, known: Estimator, outputs: Channels, memory: Memory) -> None:
        inputs = Channels(bundle.physical)
        self._low, self._high = known.input_limits
        self._outputs = outputs
        self._columns = known.outputs[known.outputs >= 0]
        self._features = Features(
            len(inputs.owners),
            known.ewma_spans,
            known.harmonics,
            bundle.period,
            bundle.timezone,
            memory,
        )
        self._trust = Trust(known, inputs, outputs, memory)
        self._model = Model(known.model)
        answers = self._model(known.test_features)
        if not np.allclose(answers, known.test_outputs, RUNTIME_AGREEMENT, RUNTIME_AGREEMENT):
            raise InputError("this TFLite runtime gives wrong answers for the bundle's model")

    def step(
        self,
        batch: Batch,
        times: np.ndarray,
        elapsed: np.ndarray,
        channels: np.ndarray,
        standing_in: Inputs | None,
    ) -> tuple[np.ndarray, Confidence]:
        """[B, V] offsets from the mean in deviations, NaN if unknown, and how far to trust them.

        `standing_in` is given if there are stand-ins among the [B, C] channels.
        """
        bounded = np.minimum(np.maximum(channels, self._low), self._high)
        features, empty = self._features.step(batch, times, elapsed, bounded)
        scores = self._outputs.scores(self._model(features)[:, self._columns].astype(float))
        confidence = self._trust.step(
            batch, times, elapsed, channels, channels - bounded, empty, standing_in
        )
        if standing_in is not None:
            scores[confidence.qualities == Quality.UNKNOWN] = np.nan
        return scores, confidence
