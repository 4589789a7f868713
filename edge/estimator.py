"""A TFLite model, and what the trainer measured about it.

Figures are in deviations of the sensor concerned. C is the number of input channels, F of
features, P of physical sensors, and V of the virtual sensors that this model estimates.
"""

from dataclasses import dataclass, replace

import numpy as np

# The fields whose last axis is V.
_BY_SENSOR = (
    "outputs",
    "band",
    "leaning",
    "cold",
    "ageing",
    "familiar",
    "plausible",
    "spot_weights",
)


@dataclass(frozen=True)
class Estimator:
    model: bytes

    # Its inputs and outputs
    limits: np.ndarray  # [2, C] each channel is clipped to these, which bounds its influence
    spans: np.ndarray  # [K] seconds spanned by each moving average
    harmonics: np.ndarray  # [H] cycles a day of each time-of-day wave
    outputs: np.ndarray  # [2, V] the output that is each sensor's first and second channel, or -1

    # How far an estimate can be trusted
    band: np.ndarray  # [V] half-width that held 90% of held-out errors
    leaning: np.ndarray  # [P, V] how far an estimate moves when a physical sensor moves by 1
    cold: np.ndarray  # [K, V] variance that each moving average adds while it is still empty
    ageing: np.ndarray  # [V] growth of the squared band with each second since the history ended
    dated: np.ndarray  # [2] when that was, and the seconds after which the growth stops
    centre: np.ndarray  # [C]
    whitener: np.ndarray  # [C, C] novelty is the squared length of (channels - centre) @ whitener
    familiar: np.ndarray  # [V] the novelty up to which the promised error holds

    # Spot readings, by the age of the last one
    plausible: np.ndarray  # [2, V] a spot reading outside these is not a measurement
    spot_ages: np.ndarray  # [A] seconds
    spot_weights: np.ndarray  # [A, 4, V] weights of `spots.evidence`, then the band's factor

    # A runtime that disagrees on these cannot be trusted with the model
    test_features: np.ndarray  # [n, F]
    test_outputs: np.ndarray

    @property
    def count(self) -> int:
        return len(self.band)

    def only(self, sensors: list[int]) -> "Estimator":
        """The same model, used for some of its virtual sensors."""
        return replace(self, **{name: getattr(self, name)[..., sensors] for name in _BY_SENSOR})
