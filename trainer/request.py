"""The user's options, checked against a history and resolved to sensors."""

import re
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np

from edge.errors import InputError, suggestion
from trainer.examples import Examples, prepare
from trainer.history.table import Choice, History, Note
from trainer.options import Options

DEFAULT_TOLERANCE = "30%"
FEWEST_READINGS = 20  # of a sensor, for a model of it to be fitted and checked


@dataclass(frozen=True)
class Request:
    """A unit is what can be unplugged: a device, or a sensor that belongs to none."""

    units: list[np.ndarray]  # the sensors of each
    costs: np.ndarray  # [U] of keeping each
    kept: np.ndarray  # [U] must stay physical
    emulated: np.ndarray  # [U] must become virtual
    tolerances: np.ndarray  # [N] in each sensor's unit
    count: int | None  # of physical sensors; None to meet the tolerances
    reasons: dict[str, str]  # why a sensor must stay

    @property
    def sizes(self) -> np.ndarray:
        return np.array([len(unit) for unit in self.units])

    @property
    def unit_of(self) -> np.ndarray:
        """[N] the unit of each sensor."""
        return np.arange(len(self.units)).repeat(self.sizes)[np.concatenate(self.units).argsort()]

    def sensors(self, chosen: np.ndarray) -> np.ndarray:
        """The sensors of the units in a [U] mask, in rising order."""
        members = [sensor for unit in np.flatnonzero(chosen) for sensor in self.units[unit]]
        return np.sort(np.array(members, int))


def matching(pattern: str, names: list[str], option: str) -> list[str]:
    """A sensor's exact name stands for itself, even if it holds brackets or stars."""
    found = [pattern] if pattern in names else [n for n in names if fnmatchcase(n, pattern)]
    if not found:
        raise InputError(f'{option} "{pattern}" matches no sensor{suggestion(pattern, names)}')
    return found


def without_ignored(history: History, options: Options) -> History:
    # A column that the reader has left out is already ignored, and naming it is no mistake.
    names = history.names + [note.subject for note in history.notes if note.subject]
    ignored = {name for glob in options.ignore for name in matching(glob, names, "--ignore")}
    for option, globs in (("--keep", options.keep), ("--emulate", options.emulate)):
        if both := ignored & {n for glob in globs for n in matching(glob, names, option)}:
            raise InputError(f'"{min(both)}" is matched by both --ignore and {option}')
    columns = [i for i, name in enumerate(history.names) if name not in ignored]
    if not columns:
        raise InputError("--ignore leaves no sensor")
    if len(columns) == len(history.names):
        return history
    return _leaving_out(history, columns, "matched by --ignore")


def without_rare(examples: Examples, options: Options) -> Examples:
    """A sensor that was hardly ever heard can be neither learnt nor relied on."""
    history = examples.history
    asked = {name for name, choice in history.choices.items() if choice.role != "auto"}
    for option, globs in (("--keep", options.keep), ("--emulate", options.emulate)):
        asked |= {name for glob in globs for name in matching(glob, history.names, option)}
    heard = examples.true.sum(axis=0) >= FEWEST_READINGS
    columns = [i for i, name in enumerate(history.names) if heard[i] or name in asked]
    if not heard.any():
        raise InputError(f"too few readings: no sensor has {FEWEST_READINGS}")
    if len(columns) == len(history.names):
        return examples
    return prepare(_leaving_out(history, columns, f"under {FEWEST_READINGS} readings"))


def _leaving_out(history: History, columns: list[int], problem: str) -> History:
    left = history.only(columns)
    notes = (Note(name, problem, "left out") for name in history.names if name not in left.names)
    return replace(left, notes=(*history.notes, *notes))


def resolve(examples: Examples, options: Options) -> Request:
    names = examples.history.names
    keep = {name for glob in options.keep for name in matching(glob, names, "--keep")}
    emulate = {name for glob in options.emulate for name in matching(glob, names, "--emulate")}
    choices = {name: examples.history.choices.get(name, Choice()) for name in names}
    if not options.previous:
        keep |= {name for name, choice in choices.items() if choice.role == "keep"}
        emulate |= {name for name, choice in choices.items() if choice.role == "emulate"}
    reasons = {**_unfit(examples), **dict.fromkeys(sorted(keep), "marked keep")}

    groups: dict[tuple[str, str], list[int]] = {}
    for index, sensor in enumerate(examples.sensors):
        device = "" if options.previous else sensor.device
        groups.setdefault((device, "" if device else sensor.name), []).append(index)
    kept, emulated, costs = [], [], []
    for (device, _), members in groups.items():
        staying = [names[i] for i in members if names[i] in reasons]
        going = [names[i] for i in members if names[i] in emulate]
        if staying and going:
            holder = "it" if going[0] in staying else f'"{staying[0]}", also on "{device}",'
            reason = reasons.get(going[0]) or reasons[staying[0]]
            raise InputError(f'cannot emulate "{going[0]}": {holder} must be kept ({reason})')
        kept.append(bool(staying))
        emulated.append(bool(going))
        # A device's cost may stand on one of its rows or on each.
        given = [cost for i in members if (cost := choices[names[i]].cost) is not None]
        costs.append(max(given, default=1.0))
    request = Request(
        units=[np.array(members) for members in groups.values()],
        costs=np.array(costs),
        kept=np.array(kept),
        emulated=np.array(emulated),
        tolerances=_tolerances(examples, options),
        count=len(names) if options.physical == "all" else options.physical,
        reasons=reasons,
    )
    _check_count(request, len(names))
    return request


def reachable(sizes: np.ndarray) -> int:
    """Bit n is set if some of the sizes add up to n.

    >>> bin(reachable(np.array([2, 3])))
    '0b101101'
    """
    totals = 1
    for size in sizes.tolist():
        totals |= totals << size
    return totals


def _unfit(examples: Examples) -> dict[str, str]:
    readings = examples.true[~examples.later].sum(axis=0)
    return {
        sensor.name: "a counter's total is never estimated"
        if sensor.kind == "counter"
        else "too few readings to learn it from"
        for sensor, count in zip(examples.sensors, readings, strict=True)
        if sensor.kind == "counter" or count < FEWEST_READINGS
    }


def _check_count(request: Request, sensors: int) -> None:
    if request.emulated.all():
        raise InputError("--emulate leaves no physical sensor to estimate the others from")
    count, sizes = request.count, request.sizes
    if count is None:
        return
    fewest, most = sizes[request.kept].sum(), sizes[~request.emulated].sum()
    if not 1 <= count <= sensors:
        raise InputError(f'--physical {count}: give a count from 1 to {sensors}, or "all"')
    if count < fewest:
        staying = ", ".join(f"{name} ({reason})" for name, reason in request.reasons.items())
        raise InputError(
            f"--physical {count} is fewer than the {fewest} that must be kept: {staying}"
        )
    if count > most:
        raise InputError(f"--physical {count} is more than the {most} sensors left by --emulate")
    totals = reachable(sizes[~request.kept & ~request.emulated]) << int(fewest)
    if not totals >> count & 1:
        nearest = min(
            (n for n in range(1, most + 1) if totals >> n & 1), key=lambda n: abs(n - count)
        )
        raise InputError(
            f"--physical {count}: no set of whole devices has that many; {nearest} can"
        )


def _tolerances(examples: Examples, options: Options) -> np.ndarray:
    """From weakest to strongest: the old bundle's, one for all, the sheet's, one for a glob."""
    names = examples.history.names
    limits = dict.fromkeys(names, DEFAULT_TOLERANCE)
    old = options.previous.virtual if options.previous else ()
    limits |= {sensor.name: repr(sensor.tolerance) for sensor in old if sensor.tolerance}
    given = [text.rpartition("=") for text in options.tolerance]
    limits |= {name: limit for glob, _, limit in given if not glob for name in names}
    limits |= {name: c.tolerance for name, c in examples.history.choices.items() if c.tolerance}
    for glob, _, limit in given:
        _limit(limit, 1.0)
        if glob:
            limits |= dict.fromkeys(matching(glob, list(limits), "--tolerance"), limit)
    return np.array([_limit(limits[n], s) for n, s in zip(names, examples.spreads, strict=True)])


def _limit(text: str, spread: float) -> float:
    """
    >>> _limit("0.5", 4.0), _limit("25 %", 4.0)
    (0.5, 1.0)
    """
    found = re.fullmatch(r"\s*(\d*\.?\d+(?:[eE][-+]?\d{1,2})?)\s*(%?)\s*", text)
    if not found or not float(found[1]):
        raise InputError(f'--tolerance "{text}": give a number above 0, such as "0.5" or "30%"')
    return float(found[1]) * (float(spread) / 100 if found[2] else 1)
