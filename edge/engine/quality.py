"""The quality of every published value and frame. No other module decides one.

An estimate's *promise* is the RMS error that it should keep within.

    good            a sound measurement, or an estimate that is expected to keep its promise
    degraded        a stand-in for a physical sensor; a reading that is overdue, unconfirmed or
                    disputed; or an estimate that is expected to miss its promise, since its band
                    is too wide, its inputs are unsound, or its model never met the promise
    extrapolating   an estimate that depends on inputs that are outside its training or in doubt,
                    or that true readings have shown to be wrong
    unknown         no value

The other stages only supply the facts, as arrays of [frames, sensors].
"""

from typing import NamedTuple

import numpy as np

from edge.batch import Profiles, own
from edge.engine.bands import Uncertainty
from edge.engine.commissioning import Commissioned
from edge.engine.records import Quality, Values
from edge.engine.settings import QualitySettings
from edge.engine.targets import Targets


class Rated(NamedTuple):
    """The qualities of some estimates. Arrays are [frames, virtual sensors]."""

    qualities: np.ndarray
    only_warming_up: np.ndarray  # degraded for no other reason than unfilled moving averages


class Promises:
    """Compares the estimates of some virtual sensors with their promises.

    Bands and other sizes are in standard deviations.
    """

    def __init__(
        self,
        targets: Targets,
        settings: QualitySettings,
        profiles: Profiles = None,
        commissioned: Commissioned | None = None,
    ) -> None:
        promises = own(targets.promise, profiles)
        self._never_met = own(targets.breaks_promise, profiles)
        if commissioned:
            promises, self._never_met = commissioned.promises, commissioned.misses_tolerance
        self.sizes, self._widest = promises, settings.widest_band * promises
        self._passing = settings.passing_doubt * promises
        self.lasting_limit = settings.lasting_doubt * promises

    def doubt(self, passing: np.ndarray | float, lasting: np.ndarray | float) -> np.ndarray:
        """Over 1 where too much of an estimate rests on inputs that cannot be vouched for."""
        return np.maximum(passing / self._passing, lasting / self.lasting_limit)

    def rate(
        self,
        published: Values,
        bands: np.ndarray,
        uncertainty: Uncertainty,
        unsound: np.ndarray,
        doubtful: np.ndarray,
    ) -> Rated:
        """`bands` are those of the `uncertainty`, or narrower after a spot reading."""
        # Ageing is a precaution and no evidence. If it counted, time alone would end all `good`.
        squares = bands**2 * (1 - uncertainty.aged / uncertainty.bands**2)
        lasting = unsound | self._never_met | (squares - uncertainty.warm_up > self._widest**2)
        degraded = lasting | uncertainty.warming_up | (squares > self._widest**2)
        return Rated(of_values(published, degraded, doubtful), degraded ^ lasting)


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


def of_fleet_frames(
    qualities: np.ndarray,
    estimates: np.ndarray,
    substituted: np.ndarray,
    warming_up: np.ndarray,
    doubtful: np.ndarray,
    in_use: np.ndarray,
) -> np.ndarray:
    """As `of_frames`, where each asset has only the columns of `qualities` that are `in_use`."""
    qualities, count = qualities * in_use, substituted.shape[1]
    quality = of_frames(qualities, estimates, substituted, warming_up, doubtful)
    if (only_monitored := ~in_use[:, count:].any(axis=1)).any():
        others = of_frames(qualities, estimates[:, :0], substituted, warming_up, doubtful)
        others[(substituted | ~in_use[:, :count]).all(axis=1)] = Quality.UNKNOWN
        quality[only_monitored] = others[only_monitored]
    return quality
