"""The quality of every published value and frame. No other module decides one.

    good            a sound measurement, or an estimate that is expected to keep its promise
    degraded        a stand-in for a physical sensor; a reading that is overdue, unconfirmed or
                    disputed; or an estimate that depends on such an input, or on a doubtful clock
    extrapolating   an estimate for a plant that is outside its training, or in doubt
    unknown         no value

The other stages only supply the facts, as boolean arrays of [frames, sensors].
"""

import numpy as np

from edge.engine.records import Quality, Values


def of_values(published: Values, degraded: np.ndarray, doubtful: np.ndarray) -> np.ndarray:
    """`degraded` and `doubtful` apply to the values that have a band: all but sound readings."""
    qualities = np.where(doubtful, np.int8(Quality.EXTRAPOLATING), degraded)
    qualities[np.isnan(published.bands)] = Quality.GOOD
    qualities[np.isnan(published.values)] = Quality.UNKNOWN
    return qualities


def of_frames(
    qualities: np.ndarray,
    estimates: np.ndarray,
    substituted: np.ndarray,
    warming_up: np.ndarray,
    doubtful: np.ndarray,
) -> np.ndarray:
    """Extrapolating if any value is. Else degraded if any physical sensor is `substituted`, or any
    value is not good, other than the virtual ones that are only `warming_up`.

    A frame is unknown only if all its `estimates` are. For a bundle without virtual sensors that
    is if all its sensors are out, and it is extrapolating whenever the plant is `doubtful`.
    """
    if estimates.size and not qualities.any() and not substituted.any():
        return np.zeros(len(qualities), np.int8)
    lowered = qualities > Quality.GOOD
    lowered[:, substituted.shape[1] :] &= ~warming_up
    degraded = lowered.any(axis=1) | substituted.any(axis=1)
    extrapolating = (qualities == Quality.EXTRAPOLATING).any(axis=1)
    if not estimates.size:
        extrapolating |= doubtful
    quality = np.where(extrapolating, np.int8(Quality.EXTRAPOLATING), degraded)
    lost = np.isnan(estimates) if estimates.size else substituted
    quality[lost.all(axis=1)] = Quality.UNKNOWN
    return quality
