"""The user's options, checked against a history and resolved to sensors."""

from dataclasses import dataclass

import numpy as np

from edge.errors import InputError
from trainer.columns import FEWEST_READINGS, with_role
from trainer.dataset.options import Options
from trainer.examples import Examples
from trainer.history.table import History
from trainer.tolerances import tolerances


@dataclass(frozen=True)
class Request:
    """A unit is what can be unplugged: a device, or a sensor that belongs to none."""

    units: list[np.ndarray]  # the sensors of each
    costs: np.ndarray  # [U] of keeping each
    kept: np.ndarray  # [U] must stay physical
    emulated: np.ndarray  # [U] must become virtual
    tolerances: np.ndarray  # [N] in each sensor's unit
    allowed: np.ndarray  # [N] the same in deviations
    count: int | None  # of physical sensors; None to meet the tolerances
    reasons: dict[str, str]  # why a sensor must stay

    @property
    def sizes(self) -> np.ndarray:
        return np.array([len(unit) for unit in self.units])

    @property
    def unit_of(self) -> np.ndarray:
        """[N] the unit of each sensor."""
        return np.arange(len(self.units)).repeat(self.sizes)[np.concatenate(self.units).argsort()]

    def units_of(self, sensors: np.ndarray) -> np.ndarray:
        """[U] whether each unit has any of these sensors."""
        return np.isin(np.arange(len(self.units)), self.unit_of[sensors])

    def sensors(self, chosen: np.ndarray) -> np.ndarray:
        """The sensors of the units in a [U] mask, in rising order."""
        members = [sensor for unit in np.flatnonzero(chosen) for sensor in self.units[unit]]
        return np.sort(np.array(members, int))


def resolve(examples: Examples, options: Options) -> Request:
    history, names = examples.history, examples.history.names
    emulate = with_role(history, options, "emulate")
    reasons = _reasons_to_stay(examples, with_role(history, options, "keep"))
    # A retraining has fixed each sensor's role, whatever its device.
    units = _units(examples, by_device=not options.previous)
    members = [[names[index] for index in unit] for unit in units]
    devices = [examples.sensors[unit[0]].device for unit in units]
    for sensors, device in zip(members, devices, strict=True):
        _check_roles(sensors, device, reasons, emulate)
    limits = tolerances(examples, options)
    request = Request(
        units=units,
        costs=np.array(
            [
                _cost(sensors, device, history)
                for sensors, device in zip(members, devices, strict=True)
            ]
        ),
        kept=np.array([not reasons.keys().isdisjoint(sensors) for sensors in members]),
        emulated=np.array([not emulate.isdisjoint(sensors) for sensors in members]),
        tolerances=limits,
        allowed=limits / examples.deviations,
        count=len(names) if options.physical == "all" else options.physical,
        reasons=reasons,
    )
    _check_count(request, len(names))
    return request


def unlearnable(examples: Examples) -> np.ndarray:
    """[N] whether a sensor has too few readings before the held-out rows."""
    return examples.true[~examples.later].sum(axis=0) < FEWEST_READINGS


def reachable(sizes: np.ndarray) -> int:
    """Bit n is set if some of the sizes add up to n.

    >>> bin(reachable(np.array([2, 3])))
    '0b101101'
    """
    totals = 1
    for size in sizes.tolist():
        totals |= totals << size
    return totals


def _reasons_to_stay(examples: Examples, keep: set[str]) -> dict[str, str]:
    # A sensor to keep may have been left out, as an alarm that never sounded is. Its device stays.
    devices = examples.history.devices
    holders = {
        devices[name]: name for name in sorted(keep - {*examples.history.names}) if name in devices
    }
    reasons = {}
    for sensor, too_few in zip(examples.sensors, unlearnable(examples), strict=True):
        if sensor.name in keep:
            reasons[sensor.name] = "marked keep"
        elif sensor.device in holders:
            reasons[sensor.name] = f"its device also has {holders[sensor.device]}, marked keep"
        elif sensor.kind == "counter":
            reasons[sensor.name] = "a counter's total is never estimated"
        elif too_few:
            reasons[sensor.name] = "too few readings to learn it from"
    return reasons


def _units(examples: Examples, by_device: bool) -> list[np.ndarray]:
    groups: dict[str | int, list[int]] = {}
    for index, sensor in enumerate(examples.sensors):
        groups.setdefault(sensor.device if by_device and sensor.device else index, []).append(index)
    return [np.array(members) for members in groups.values()]


def _cost(sensors: list[str], device: str, history: History) -> float:
    """A device's cost may stand on any of its rows in the sheet, even one that was left out."""
    rows = [*sensors, *(name for name, own in history.devices.items() if own == device)]
    costs = [history.choices[name].cost for name in rows if name in history.choices]
    return max((cost for cost in costs if cost is not None), default=1.0)


def _check_roles(
    sensors: list[str], device: str, reasons: dict[str, str], emulate: set[str]
) -> None:
    staying = [name for name in sensors if name in reasons]
    going = [name for name in sensors if name in emulate]
    if staying and going:
        holder = "it" if going[0] in staying else f'"{staying[0]}", also on "{device}",'
        reason = reasons.get(going[0]) or reasons[staying[0]]
        raise InputError(f'cannot emulate "{going[0]}": {holder} must be kept ({reason})')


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
