"""What a fleet's bundle holds for each of its assets, besides the model that they all share.

A *profile* is a number that stands for all of that: the roles of an asset's sensors, a correction
to the shared model, the errors, tolerances and bands that go with it, and the monitor's model. The
*members*, which are the assets that training saw, have the profiles from 1. Any other asset is a
*newcomer*, and has profile 0. With x the features and f the shared model, an asset's outputs are

    f(x) + [x, f(x), 1] @ correction

A is the number of profiles, N that of the bundle's sensors, and V that of the sensors which the
shared model estimates. Those are the last V of the N; the others are its inputs.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from math import isnan
from typing import Self

import numpy as np

from edge.batch import products
from edge.estimator import Estimator
from edge.monitor.normals import Normals
from edge.sensor import Sensor

NEWCOMER = 0

# The fields of an `Estimator` that each profile has its own values of, and how they are stored.
# The largest have half precision, since a gateway may hold a thousand profiles.
OWN_FIELDS: dict[str, type] = {
    **dict.fromkeys(("sensitivity", "residual_weights"), np.float16),
    **dict.fromkeys(("input_limits", "input_range", "input_mean", "whitening"), np.float32),
    **dict.fromkeys(("residual_limits", "plausible", "warm_up_variance", "ageing"), np.float32),
    **dict.fromkeys(("band", "log_scale_bias", "log_scale_limits"), np.float32),
    "ageing_period": np.float64,
}
CORRECTION_TYPE = np.float16
_TABLES = ("roles", "errors", "tolerances", "stated", "unchecked", "corrections", "evidence")


class Role(IntEnum):
    """What a sensor is in one asset."""

    ABSENT = 0
    PHYSICAL = 1
    VIRTUAL = 2


@dataclass(frozen=True, eq=False)
class Fleet:
    """The content of `fleet.npz`. Its arrays have the profile as their first axis."""

    names: tuple[str, ...]  # of the members, which have the profiles 1, 2 and so on
    roles: np.ndarray  # [A, N] int8

    # As the fields of a virtual `Sensor`, in its unit. NaN stands for None.
    errors: np.ndarray  # [A, V]
    tolerances: np.ndarray  # [A, V]
    stated: np.ndarray  # [A, V] whether an error over the tolerance makes estimates degraded
    unchecked: np.ndarray  # [A, V]

    corrections: np.ndarray  # [A, features + outputs + 1, outputs]
    calibrations: Mapping[str, np.ndarray]  # for each of OWN_FIELDS
    normals: Normals
    # [2, outputs] for all profiles: the mean square of the correction that an asset needs (signal),
    # and n times that of the mistakes in one that is fitted to n rows (noise).
    evidence: np.ndarray

    @property
    def input_count(self) -> int:
        """How many of the bundle's sensors, from the first, are inputs of the shared model."""
        return self.roles.shape[1] - self.errors.shape[1]

    def profile(self, asset: str) -> int:
        """The profile of the asset with this name."""
        return self._profiles.get(asset, NEWCOMER)

    def as_virtual(self, profile: int, column: int, sensor: Sensor) -> Sensor:
        """The bundle's sensor in this column, with one profile's error and tolerance."""
        at = profile, column - self.input_count
        error, tolerance = float(self.errors[at]), float(self.tolerances[at])
        return replace(
            sensor,
            error=None if isnan(error) else error,
            tolerance=None if isnan(tolerance) else tolerance,
            held_to_tolerance=bool(self.stated[at]),
            unchecked=bool(self.unchecked[at]),
        )

    def estimator(self, shared: Estimator, profile: int) -> Estimator:
        """The shared model with one profile's calibration. Its correction is not included."""
        own: dict = {
            name: array[profile].astype(float) for name, array in self.calibrations.items()
        }
        return replace(shared, **own)

    def profile_identity(self, profile: int) -> str:
        """Names what was learnt for one profile, in whatever bundle it is."""
        learnt = self.corrections[profile], self.calibrations["input_mean"][profile]
        return hashlib.sha256(b"".join(array.tobytes() for array in learnt)).hexdigest()[:16]

    @cached_property
    def identity(self) -> str:
        """A checksum of all but the errors and tolerances, which people may edit."""
        digest = hashlib.sha256()
        for name, array in sorted(self.arrays().items()):
            if name not in ("errors", "tolerances", "stated", "unchecked"):
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def arrays(self) -> dict[str, np.ndarray]:
        """Every array by name."""
        return {
            "names": np.array(self.names, str),
            **{name: getattr(self, name) for name in _TABLES},
            **{f"calibration.{name}": array for name, array in self.calibrations.items()},
            **{f"normal.{name}": array for name, array in self.normals.arrays().items()},
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """The reverse of `arrays`."""
        normals = {k.partition(".")[2]: v for k, v in arrays.items() if k.startswith("normal.")}
        return cls(
            names=tuple(arrays["names"].tolist()),
            calibrations={name: arrays[f"calibration.{name}"] for name in OWN_FIELDS},
            normals=Normals(normals),
            **{name: arrays[name] for name in _TABLES},
        )

    @cached_property
    def _profiles(self) -> dict[str, int]:
        return {name: profile for profile, name in enumerate(self.names, 1)}


def regressors(features: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """[rows, features + outputs + 1] what a correction is a linear function of."""
    return np.hstack((features, outputs, np.ones((len(features), 1), np.float32)))


def corrected(features: np.ndarray, outputs: np.ndarray, correction: np.ndarray) -> np.ndarray:
    """The shared model's `outputs` with a correction, which may be another one for each row."""
    return outputs + products(regressors(features, outputs), correction.astype(np.float32))
