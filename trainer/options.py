"""What the user asked of a training run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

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
    previous: Path | None = None  # the bundle to retrain
    seed: int = 0
