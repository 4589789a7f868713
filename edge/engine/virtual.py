"""One model's virtual sensors: features -> TFLite model -> band -> correction by true readings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge.batch import Batch, Memory
from edge.bundle import Bundle
from edge.engine.bands import Bands, Doubts, Uncertainty
from edge.engine.channels import Channels
from edge.engine.features import DAY, Features
from edge.engine.records import Z_90, Values
from edge.engine.runtime import Model
from edge.engine.screening import Screened, Screening
from edge.engine.settings import Settings
from edge.engine.shadow import Comparison, Shadow
from edge.engine.spots import SpotCorrection
from edge.errors import InputError
from edge.estimator import Estimator
from edge.monitor.records import Verdict
from edge.sensor import Sensor

# Two runtimes differ by rounding, about 1e-6; a broken one by whole standard deviations.
RUNTIME_AGREEMENT = 1e-2


@dataclass(frozen=True)
class Estimates:
    """Arrays are [frames, virtual sensors]."""

    uncorrected: np.ndarray  # the model's own, in each sensor's unit; NaN if unknown
    published: Values  # the true reading if there is one, else the corrected estimate
    uncertainty: Uncertainty
    degraded: np.ndarray  # the published value rests on something unsound
    only_warming_up: np.ndarray  # that is no more than moving averages that are still filling
    out_of_tolerance: np.ndarray  # as recent true readings show
    # These two are None until a virtual sensor has sent a reading.
    screened: Screened | None = None
    comparison: Comparison | None = None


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
        self.screening = Screening(
            sensors,
            estimator.plausible,
            bundle.period,
            memory.section("screening"),
            settings.screening,
        )
        inputs, self._outputs = Channels(bundle.physical), Channels(sensors)
        self._low, self._high = estimator.input_limits
        self._columns = estimator.outputs[estimator.outputs >= 0]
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
        clock = self._clock_variance(estimator.test_features)
        self._bands = Bands(estimator, inputs, self._outputs, clock, memory, settings.bands)
        self._spots = SpotCorrection(estimator, self._outputs, memory)
        self._ever_read = memory.allocate("ever_read", dtype=bool)

    def step(
        self,
        batch: Batch,
        times: np.ndarray,
        elapsed: np.ndarray,
        inputs: np.ndarray,
        doubts: Doubts,
        readings: np.ndarray,
    ) -> Estimates:
        """`inputs` are the physical sensors' channels, and `readings` the virtual sensors' own."""
        outputs = self._outputs
        bounded = np.minimum(np.maximum(inputs, self._low), self._high)
        features, empty = self._features.step(batch, times, elapsed, bounded)
        scores = outputs.scores(self._model(features)[:, self._columns].astype(float))
        uncertainty = self._bands.step(
            batch, times, elapsed, inputs, inputs - bounded, empty, doubts
        )
        if doubts.stand_ins is not None:
            scores[np.isnan(uncertainty.bands)] = np.nan
        own, bands = outputs.values(scores), uncertainty.bands * outputs.deviation
        degraded = uncertainty.warming_up | uncertainty.weak_inputs
        read, only_warming_up = np.isfinite(readings), degraded ^ uncertainty.weak_inputs
        if not read.any() and not self._ever_read[batch.assets].any():
            # `read` is all false, which saves making another such array.
            return Estimates(own, Values(own, bands), uncertainty, degraded, only_warming_up, read)
        self._ever_read[batch.assets] = True

        reliable = ~(degraded | uncertainty.outside_training)
        screened = self.screening.step(
            batch, times, elapsed, readings, Values(own, bands), reliable
        )
        scores, disputed = outputs.offsets(own), screened.disputed & screened.measured
        correction, narrowing = self._spots.step(batch, elapsed, np.nan_to_num(scores), screened)
        # A spot reading says nothing of what has gone wrong with the inputs since.
        bands = np.sqrt(
            (uncertainty.bands**2 - uncertainty.added) * narrowing**2 + uncertainty.added
        )
        reach = np.fmax(np.abs(screened.errors), np.nan_to_num(bands, nan=Z_90))
        bands = np.where(screened.measured, np.where(disputed, reach, np.nan), bands)
        published = Values(
            np.where(screened.measured, readings, outputs.values(scores + correction)),
            bands * outputs.deviation,
        )
        # The error of an estimate made from unsound inputs says nothing about the model.
        comparison = self.shadow.step(batch, screened, ~degraded)
        return Estimates(
            own,
            published,
            uncertainty,
            degraded | disputed,
            only_warming_up & ~disputed,
            comparison.out_of_tolerance,
            screened,
            comparison,
        )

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

    def _clock_variance(self, features: np.ndarray) -> np.ndarray:
        """[virtual sensors] the mean square change of a z-score between two random times of day."""
        hours = [self._features.at_time_of_day(features, s) for s in np.arange(0, DAY, DAY / 24)]
        answers = self._model(np.vstack(hours))[:, self._columns].astype(float)
        variances = answers.reshape(len(hours), len(features), -1).var(axis=0).mean(axis=0)
        return 2 * np.bincount(self._outputs.owners, variances)


def _verified_model(estimator: Estimator) -> Model:
    model = Model(estimator.model)
    answers = model(estimator.test_features)
    if not np.allclose(answers, estimator.test_outputs, RUNTIME_AGREEMENT, RUNTIME_AGREEMENT):
        raise InputError("this TFLite runtime gives wrong answers for the bundle's model")
    return model
