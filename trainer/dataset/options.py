"""What the user asked of a training run."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from edge.bundle import Bundle

Method = Literal["refined", "paper"]
Regressor = Literal["ann", "lbfr", "svr"]


@dataclass(frozen=True)
class Options:
    tolerance: tuple[str, ...] = ()  # each "[GLOB=]LIMIT"
    physical: int | Literal["all"] | None = None
    keep: tuple[str, ...] = ()
    emulate: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    method: Method = "refined"
    regressor: Regressor = "ann"
    previous: "Bundle | None" = None  # the bundle to retrain
    seed: int = 0
