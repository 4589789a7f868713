"""Which of a bundle's sensors an asset has, and in what role, as sets of columns.

The parts that handle single messages use these, since a set is quicker to ask than an array.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from edge.bundle import Bundle
from edge.fleet import Role
from edge.sensor import Sensor


class Roles(NamedTuple):
    """Columns of `Bundle.inputs`. Those of its constant sensors are in none of the sets."""

    physical: frozenset[int]
    awaited: frozenset[int]  # the physical ones that report every period
    virtual: frozenset[int] = frozenset()
    absent: frozenset[int] = frozenset()  # other assets of its fleet have these sensors

    @classmethod
    def of(cls, sensors: Sequence[Sensor], codes: Iterable[int]) -> Self:
        """`codes` has the `Role` of each sensor, from the first."""
        listed = list(codes)
        physical, virtual, absent = (
            frozenset(column for column, code in enumerate(listed) if code == role)
            for role in (Role.PHYSICAL, Role.VIRTUAL, Role.ABSENT)
        )
        return cls(physical, frozenset(c for c in physical if sensors[c].awaited), virtual, absent)


def roles_by_profile(bundle: Bundle) -> list[Roles]:
    """For each profile (see `edge.fleet`). A bundle that names no assets has only profile 0."""
    table = bundle.fleet.roles if bundle.fleet else bundle.roles(0)[None]
    kinds, kind_of = np.unique(table, axis=0, return_inverse=True)
    distinct = [Roles.of(bundle.sensors, codes) for codes in kinds.tolist()]
    return [distinct[kind] for kind in kind_of.ravel().tolist()]
