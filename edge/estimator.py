"""A TFLite model of some virtual sensors, and what the trainer measured about it.

Figures are in standard deviations of the sensor concerned. C is the number of input channels, F of
features, P of physical sensors, and V of the virtual sensors that this model estimates.
"""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

# The fields whose last axis is V.
_BY_SENSOR = (
    "outputs",
    "band",
    "sensitivity",
    "warm_up_variance",
    "ageing",
    "log_scale_weights",
    "log_scale_bias",
    "log_scale_limits",
    "residual_weights",
    "plausible",
    "spot_weights",
)


@dataclass(frozen=True)
class Estimator:
    """The content of `model.tflite` and `model.npz`."""

    model: bytes

    # Its inputs and outputs
    input_limits: np.ndarray  # [2, C] each channel is clipped to these, which bounds its influence
    ewma_spans: np.ndarray  # [K] time constant of each moving average, in seconds
    delayed_signals: np.ndarray  # [D] channel + C * k: its k-th moving average, or itself if k is 0
    delays: np.ndarray  # [D] seconds by which each of those is delayed
    harmonics: np.ndarray  # [H] cycles a day of each time-of-day wave
    outputs: np.ndarray  # [2, V] the output that is each sensor's first and second channel, or -1

    # What sets the width of an estimate's band
    band: np.ndarray  # [V] half-width that held 90% of held-out errors, at a scale of 1
    log_scale_weights: np.ndarray  # [F, V] from the features to the logarithm of the scale
    log_scale_bias: np.ndarray  # [V]
    log_scale_limits: np.ndarray  # [2, V] the lowest and highest logarithm in the history
    residual_weights: np.ndarray  # [C, V] from the inputs' squared residuals to the squared scale
    sensitivity: np.ndarray  # [P, V] how far an estimate moves when a physical sensor moves by 1
    warm_up_variance: np.ndarray  # [K + D, V] what each average and delay adds while still empty
    ageing: np.ndarray  # [V] growth of the squared band with each second since the history ended
    ageing_period: np.ndarray  # [3] when that was; the seconds until it stops; `learnt_until`

    # What the inputs did in the history. An input's residual is what the others do not predict.
    input_range: np.ndarray  # [2, C] their range, a little widened
    input_mean: np.ndarray  # [C]
    whitening: np.ndarray  # [C, C] |(channels - input_mean) @ whitening| is a Mahalanobis distance
    residual_limits: np.ndarray  # [2, 3, C] the usual range of the residuals and of two EWMAs

    # Spot readings: true readings of a virtual sensor that arrive now and then
    plausible: np.ndarray  # [2, V] a spot reading outside these is not a measurement
    spot_ages: np.ndarray  # [A] seconds since the last one
    spot_weights: np.ndarray  # [A, 4, V] three regression weights, then the factor for the band

    # Test vectors: a runtime that gives other outputs for these features is refused
    test_features: np.ndarray  # [n, F]
    test_outputs: np.ndarray

    @property
    def count(self) -> int:
        """The number of virtual sensors."""
        return self.band.shape[-1]

    @property
    def learnt_until(self) -> np.ndarray:
        """[1] the latest time at which a change left the model enough true readings to learn it."""
        return self.ageing_period[..., 2:]

    @property
    def identity(self) -> str:
        """Names the model, in whatever bundle it is."""
        return hashlib.sha256(self.model).hexdigest()[:16]

    def only(self, sensors: list[int]) -> "Estimator":
        """The same model, used for some of its virtual sensors."""
        return replace(self, **{name: getattr(self, name)[..., sensors] for name in _BY_SENSOR})
