"""The parameters of a stream, checked once."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal, get_args

from edge.mcstream.vectors import LARGEST

WeightRule = Literal["recharge", "paper"]


@dataclass(frozen=True, slots=True)
class Settings:
    dimensions: int
    radius: float
    memory: int
    min_points: int
    capacity: int
    weight_rule: WeightRule

    def __post_init__(self) -> None:
        for name in ("dimensions", "memory", "min_points", "capacity"):
            value = getattr(self, name)
            if not (isinstance(value, Integral) and int(value) >= 1):
                raise ValueError(f"{name} is {value!r}; expected a whole number of at least 1")
            # NumPy's scalars are slow, and a float32 would round the arithmetic that it meets.
            object.__setattr__(self, name, int(value))
        if not (isinstance(self.radius, Real) and 0 < float(self.radius) < LARGEST):
            raise ValueError(f"radius is {self.radius!r}; expected a finite number above 0")
        object.__setattr__(self, "radius", float(self.radius))
        if self.weight_rule not in get_args(WeightRule):
            raise ValueError(f'weight_rule is {self.weight_rule!r}; expected "recharge" or "paper"')
