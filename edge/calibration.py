"""What the trainer measured about the model, and the emulator needs around it.

Everything is in deviations of the sensor concerned. C is the number of input channels, F of
features, P of physical and V of virtual sensors.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Calibration:
    # The model's inputs
    limits: np.ndarray  # [2, C] each channel is clipped to these, which bounds its influence
    spans: np.ndarray  # [K] seconds spanned by each moving average
    harmonics: np.ndarray  # [H] cycles a day of each time-of-day wave

    # How far an estimate can be trusted
    band: np.ndarray  # [V] half-width that held 90% of held-out errors
    leaning: np.ndarray  # [P, V] how far an estimate moves when a physical sensor moves by 1
    whitener: np.ndarray  # [C, C] turns channels into a vector whose squared length is novelty
    familiar: np.ndarray  # [V] the novelty up to which the promised error holds

    # Spot readings, by the age of the last one
    plausible: np.ndarray  # [2, V] a spot reading outside these is not a measurement
    spot_ages: np.ndarray  # [A] seconds
    spot_weights: np.ndarray  # [A, V, 4] weights of `spots.evidence`, then the band's factor

    # A runtime that disagrees on these cannot be trusted with the model
    test_features: np.ndarray  # [n, F]
    test_outputs: np.ndarray
