"""What the user asks of a training run, checked alike for the command line and for Python.

This module loads no numerical library, so that `softgauge --help` is quick.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_args

from edge.errors import InputError, suggestion
from edge.monitor.settings import MonitorSettings
from trainer.dataset.tuning import (
    CalibrationSettings,
    Fac2tSettings,
    FleetSettings,
    ModelSettings,
    RetrainingSettings,
    SearchSettings,
)

if TYPE_CHECKING:
    from edge.bundle import Bundle

Method = Literal["refined", "paper"]
Regressor = Literal["ann", "lbfr", "svr"]
Globs = str | int | Iterable[str | int] | None
Tolerances = str | float | Iterable[str | float] | Mapping[str, str | float] | None
Progress = Callable[[str], None]  # called with a description of each long step as it begins
_T = TypeVar("_T")

MAX_SEED = 2**31  # every library that is given the seed accepts this much


@dataclass(frozen=True, init=False)
class Options:
    """The options of `softgauge train`. A value that it would refuse raises `InputError`.

    `tolerance`, `keep`, `emulate` and `ignore` take one item or several, and `tolerance` also takes
    a mapping from globs to limits.

    >>> Options(tolerance=0.5).tolerance, Options(tolerance={"T*": "20%"}).tolerance
    (('0.5',), ('T*=20%',))
    >>> Options(method="papr")
    Traceback (most recent call last):
    edge.errors.InputError: --method "papr": give "refined" or "paper"; did you mean "paper"?
    """

    # Each is "[GLOB=]LIMIT": the allowed RMS error, in the sensor's unit or in percent of its
    # spread (the smaller of its standard deviation and its interquartile range).
    tolerance: tuple[str, ...]
    physical: int | Literal["all"] | None  # keep this many sensors, instead of meeting a tolerance
    keep: tuple[str, ...]  # globs of sensors that must stay plugged in
    emulate: tuple[str, ...]  # globs of sensors that must be replaced by estimates
    ignore: tuple[str, ...]  # globs of columns to leave out
    method: Method  # "paper" is the published FAC2T method; "refined" is this project's extension
    regressor: Regressor  # neural network, linear basis functions or support vector regression
    previous: "Bundle | None"  # the output of an earlier training, to retrain
    seed: int
    spares: bool  # whether to keep sensors only so that the gateway can check others against them

    # Tuning values, which only Python can set
    fac2t: Fac2tSettings
    search: SearchSettings
    model: ModelSettings
    calibration: CalibrationSettings
    retraining: RetrainingSettings
    monitor: MonitorSettings
    fleet: FleetSettings

    def __init__(
        self,
        tolerance: Tolerances = (),
        physical: int | str | None = None,
        keep: Globs = (),
        emulate: Globs = (),
        ignore: Globs = (),
        method: str = "refined",
        regressor: str = "ann",
        previous: "Bundle | None" = None,
        seed: int = 0,
        *,
        spares: bool = True,
        fac2t: Fac2tSettings | None = None,
        search: SearchSettings | None = None,
        model: ModelSettings | None = None,
        calibration: CalibrationSettings | None = None,
        retraining: RetrainingSettings | None = None,
        monitor: MonitorSettings | None = None,
        fleet: FleetSettings | None = None,
    ) -> None:
        vars(self).update(
            tolerance=_tolerances(tolerance),
            physical=_count(physical),
            keep=_globs("--keep", keep),
            emulate=_globs("--emulate", emulate),
            ignore=_globs("--ignore", ignore),
            method=_one_of("--method", method, get_args(Method)),
            regressor=_one_of("--regressor", regressor, get_args(Regressor)),
            previous=_bundle(previous),
            seed=_seed(seed),
            spares=_flag("spares", spares),
            fac2t=_settings("fac2t", fac2t, Fac2tSettings),
            search=_settings("search", search, SearchSettings),
            model=_settings("model", model, ModelSettings),
            calibration=_settings("calibration", calibration, CalibrationSettings),
            retraining=_settings("retraining", retraining, RetrainingSettings),
            monitor=_settings("monitor", monitor, MonitorSettings),
            fleet=_settings("fleet", fleet, FleetSettings),
        )


def limit_in_unit(limit: str, spread: float) -> float:
    """A tolerance in its sensor's unit. A limit in percent is a share of `spread`.

    >>> limit_in_unit("0.5", 4.0), limit_in_unit("25 %", 4.0)
    (0.5, 1.0)
    """
    found = re.fullmatch(r"\s*(\d*\.?\d+(?:[eE][-+]?\d{1,2})?)\s*(%?)\s*", limit)
    if not found or not float(found[1]):
        raise _refusal("--tolerance", limit, 'a number above 0, such as "0.5" or "30%"')
    return float(found[1]) * (float(spread) / 100 if found[2] else 1)


def _tolerances(value: Any) -> tuple[str, ...]:
    accepted = 'a limit such as 0.5, "30%" or "flow=0.5", a list of them, or {glob: limit}'

    def text(item: object) -> str:
        return _text("--tolerance", item, accepted)

    # A pandas Series of limits by sensor has `items` too, but is not a Mapping.
    if hasattr(value, "items"):
        pairs = [(text(glob), text(limit)) for glob, limit in value.items()]
    else:
        pairs = [text(item).rpartition("=")[::2] for item in _items(value)]
    for _, limit in pairs:
        limit_in_unit(limit, 1.0)
    return tuple(f"{glob}={limit}" if glob else limit for glob, limit in pairs)


def _globs(option: str, value: object) -> tuple[str, ...]:
    accepted = 'a sensor\'s name, a glob such as "T*", or a list of them'
    return tuple(_text(option, item, accepted) for item in _items(value))


def _items(value: object) -> Iterable[object]:
    if value is None:
        return ()
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        return value
    return (value,)


def _text(option: str, value: object, accepted: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | Real):
        raise _refusal(option, value, accepted)
    return str(value)


def _count(value: object) -> int | Literal["all"] | None:
    if value is None:
        return None
    if isinstance(value, str) and value.lower() == "all":
        return "all"
    count = int(value) if isinstance(value, str) and value.isdecimal() else _whole(value)
    if count is None or count < 1:
        raise _refusal("--physical", value, 'a whole number of sensors, at least 1, or "all"')
    return count


def _seed(value: object) -> int:
    seed = _whole(value)
    if seed is None or not 0 <= seed <= MAX_SEED:
        raise _refusal("--seed", value, f"a whole number from 0 to {MAX_SEED}")
    return seed


def _flag(argument: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise _refusal(argument, value, "True or False")
    return value


def _whole(value: object) -> int | None:
    return int(value) if isinstance(value, Integral) and not isinstance(value, bool) else None


def _one_of(option: str, value: object, choices: tuple[str, ...]) -> str:
    if isinstance(value, str) and value in choices:
        return str(value)
    *first, last = (f'"{choice}"' for choice in choices)
    raise _refusal(option, value, f"{', '.join(first)} or {last}{suggestion(str(value), choices)}")


def _bundle(value: object) -> "Bundle | None":
    if value is None:
        return None
    from edge.bundle import Bundle

    if not isinstance(value, Bundle):
        raise _refusal("previous", value, "a loaded bundle, such as a training's `bundle`")
    return value


def _settings(argument: str, value: object, kind: type[_T]) -> _T:
    if value is None:
        return kind()
    if not isinstance(value, kind):
        raise _refusal(argument, value, f"a {kind.__module__}.{kind.__name__}")
    return value


def _refusal(option: str, value: object, accepted: str) -> InputError:
    shown = f'"{value}"' if isinstance(value, str) else repr(value)
    return InputError(
        f"{option} {shown if len(shown) <= 80 else shown[:77] + '...'}: give {accepted}"
    )
