"""One model's virtual sensors: features -> TFLite model -> band -> correction by true readings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge.batch import Batch, Memory
from edge.bundle import Bundle
from edge.engine.bands import Bands, Uncertainty
from edge.engine.channels import Channels
from edge.engine.features import Features
from edge.engine.records import Values
from edge.engine.runtime import Model
from edge.engine.settings import Settings
from edge.engine.shadow import Comparison, Shadow
from edge.engine.spots import SpotCorrection
from edge.errors import InputError
from edge.estimator import Estimator
from edge.monitor.records import Inputs, Verdict
from edge.sensor import Sensor

# Two runtimes differ by rounding, about 1e-6; a broken one by whole standard deviations.
RUNTIME_AGREEMENT = 1e-2


@dataclass(frozen=True)
class Estimates:
    """Arrays are [frames, virtual sensors]."""

    uncorrected: np.ndarray  # the model's own, in each sensor's unit; NaN if unknown
    published: Values  # the true reading if there is one, else the corrected estimate
    uncertainty: Uncertainty
    out_of_tolerance: np.ndarray  # as recent true readings show
    comparison: Comparison | None = None  # with true readings, if any has ever arrived


class VirtualSensors:
    """Estimates `sensors` with `estimator`, and compares them with any true readings."""

    def __init__(
        self,
        bundle: Bundle,
        estimator: Estimator,
        sensors: Sequence[Sensor],
        memory: Memory,
        settings: Settings,
    ) -> None:
        self.shadow = Shadow(sensors, bundle.period, memory, settings.shadow)
        inputs, self._outputs = Channels(bundle.physical), Channels(sensors)
        self._low, self._high = estimator.input_limits
        self._columns = estimator.outputs[estimator.outputs >= 0]
        self._plausible = estimator.plausible
        self._unchecked = np.array([sensor.unchecked for sensor in sensors])
        self._features = Features(
            len(inputs.owners),
            estimator.ewma_spans,
            estimator.harmonics,
            bundle.period,
            bundle.timezone,
            memory,
        )
        self._model = _verified_model(estimator)
        self._bands = Bands(estimator, inputs, self._outputs, memory, settings.bands)
        self._spots = SpotCorrection(estimator, self._outputs, memory)
        self._ever_read = memory.allocate("ever_read", dtype=bool)

    def step(
        self,
        batch: Batch,
        times: np.ndarray,
        elapsed: np.ndarray,
        inputs: np.ndarray,
        stand_ins: Inputs | None,
        readings: np.ndarray,
    ) -> Estimates:
        """`inputs` are the physical sensors' channels, and `readings` the virtual sensors' own."""
        outputs = self._outputs
        bounded = np.minimum(np.maximum(inputs, self._low), self._high)
        features, empty = self._features.step(batch, times, elapsed, bounded)
        scores = outputs.scores(self._model(features)[:, self._columns].astype(float))
        uncertainty = self._bands.step(
            batch, times, elapsed, inputs, inputs - bounded, empty, stand_ins
        )
        if stand_ins is not None:
            scores[np.isnan(uncertainty.bands)] = np.nan
        own, bands = outputs.values(scores), uncertainty.bands * outputs.deviation
        read = np.isfinite(readings)
        if not read.any() and not self._ever_read[batch.assets].any():
            # `read` is all false, which saves making another such array.
            return Estimates(own, Values(own, bands), uncertainty, out_of_tolerance=read)
        self._ever_read[batch.assets] = True

        offsets = outputs.offsets(np.where(read, readings, np.nan))
        measured = (offsets >= self._plausible[0]) & (offsets <= self._plausible[1])
        errors = outputs.difference(np.where(measured, readings, np.nan), own) / outputs.deviation
        scores = outputs.offsets(own)
        correction, narrowing = self._spots.step(batch, elapsed, np.nan_to_num(scores), errors)
        published = Values(
            np.where(measured, readings, outputs.values(scores + correction)),
            np.where(measured, np.nan, bands * narrowing),
        )
        # The error of an estimate made from stand-ins says nothing about the model.
        errors[uncertainty.degraded] = np.nan
        comparison = self.shadow.step(batch, elapsed, errors)
        return Estimates(own, published, uncertainty, comparison.out_of_tolerance, comparison)

    def doubtful(self, batch: Batch, estimates: Estimates, verdict: Verdict) -> np.ndarray:
        """Which estimates are outside the training or in doubt, and not verified by readings."""
        alarmed = (verdict.anomaly | verdict.drift)[:, None]
        doubtful = alarmed | verdict.extrapolating[:, None] | self._unchecked
        outside = estimates.uncertainty.outside_training
        if not estimates.comparison:
            return doubtful | outside
        doubtful = doubtful | outside & ~np.isnan(estimates.published.bands)
        verified = self.shadow.verified(batch, estimates.comparison, doubtful) & ~alarmed
        return doubtful & ~verified | estimates.out_of_tolerance


def _verified_model(estimator: Estimator) -> Model:
    model = Model(estimator.model)
    answers = model(estimator.test_features)
    if not np.allclose(answers, estimator.test_outputs, RUNTIME_AGREEMENT, RUNTIME_AGREEMENT):
        raise InputError("this TFLite runtime gives wrong answers for the bundle's model")
    return model
