"""Constraints on the choice of physical (plugged-in) and virtual (estimated) sensors.

They come from the options and from the sheet, a CSV file in which the user may give each sensor a
device, a cost, a tolerance (its allowed RMS error) and a role: "keep" or "emulate" (estimate).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from edge.errors import InputError
from trainer.dataset.options import Options, limit_in_unit
from trainer.dataset.prepare import Dataset
from trainer.dataset.roles import MIN_READINGS, matching, with_role
from trainer.history.table import History

DEFAULT_TOLERANCE = "30%"


@dataclass(frozen=True)
class Constraints:
    """The options and the sheet, resolved to a dataset's N sensors on D devices.

    A device is a group of sensors that are unplugged together; an ungrouped sensor counts as one.
    """

    devices: list[np.ndarray]  # [D] each device's sensor indices
    costs: np.ndarray  # [D] the cost of keeping each device
    kept: np.ndarray  # [D] must stay physical
    emulated: np.ndarray  # [D] must become virtual
    tolerances: np.ndarray  # [N] in each sensor's unit
    scaled_tolerances: np.ndarray  # [N] the same in standard deviations
    count: int | None  # how many sensors to keep; None for as many as the tolerances need
    reasons: dict[str, str]  # why a sensor must stay

    @property
    def free(self) -> np.ndarray:
        """[D] the devices whose role is left to training."""
        return ~self.kept & ~self.emulated

    @cached_property
    def sizes(self) -> np.ndarray:
        """[D] the number of sensors on each device."""
        return np.array([len(device) for device in self.devices])

    @cached_property
    def device_of(self) -> np.ndarray:
        """[N] the device of each sensor."""
        order = np.concatenate(self.devices).argsort()
        return np.arange(len(self.devices)).repeat(self.sizes)[order]

    def devices_with(self, sensors: np.ndarray) -> np.ndarray:
        """[D] whether each device has any of these sensors."""
        return np.isin(np.arange(len(self.devices)), self.device_of[sensors])

    def sensors_on(self, chosen: np.ndarray) -> np.ndarray:
        """The sensors of the devices in a [D] mask, in rising order."""
        return np.flatnonzero(chosen[self.device_of])

    def cost_of(self, sensors: np.ndarray) -> float:
        """The cost of keeping these sensors' devices."""
        return float(self.costs @ self.devices_with(sensors))

    def only(self, chosen: np.ndarray) -> "Constraints":
        """Those of the devices in a [D] mask, with their sensors numbered anew."""
        sensors = self.sensors_on(chosen)
        return replace(
            self,
            devices=[sensors.searchsorted(self.devices[d]) for d in np.flatnonzero(chosen)],
            costs=self.costs[chosen],
            kept=self.kept[chosen],
            emulated=self.emulated[chosen],
            tolerances=self.tolerances[sensors],
            scaled_tolerances=self.scaled_tolerances[sensors],
        )


def resolve(dataset: Dataset, options: Options) -> Constraints:
    """Raises `InputError` if no choice of sensors could satisfy the options."""
    history, names = dataset.history, dataset.history.names
    emulate = with_role(history, options, "emulate")
    reasons = _reasons_to_stay(dataset, with_role(history, options, "keep"))
    # Retraining fixes each sensor's role separately, so sensors are then not grouped by device.
    devices = _devices(dataset, grouped=not options.previous)
    members = [[names[index] for index in device] for device in devices]
    costs = []
    for sensors, device in zip(members, devices, strict=True):
        device_name = dataset.sensors[device[0]].device
        _check_roles(sensors, device_name, reasons, emulate)
        costs.append(_cost(sensors, device_name, history))
    tolerances = _tolerances(dataset, options)
    constraints = Constraints(
        devices=devices,
        costs=np.array(costs),
        kept=np.array([not reasons.keys().isdisjoint(sensors) for sensors in members]),
        emulated=np.array([not emulate.isdisjoint(sensors) for sensors in members]),
        tolerances=tolerances,
        scaled_tolerances=tolerances / dataset.standard_deviations,
        count=len(names) if options.physical == "all" else options.physical,
        reasons=reasons,
    )
    _check_count(constraints, len(names))
    return constraints


def stated_limits(history: History, options: Options) -> dict[str, str]:
    """The tolerances that the user stated, as text, by sensor.

    A tolerance given for a glob overrides the sheet's, which overrides one given for all sensors.
    """
    old = options.previous.virtual if options.previous else ()
    names = [*history.names, *(sensor.name for sensor in old)]
    given = [text.rpartition("=") for text in options.tolerance]
    limits = {name: limit for glob, _, limit in given if not glob for name in names}
    limits |= {name: c.tolerance for name, c in history.choices.items() if c.tolerance}
    for glob, _, limit in given:
        if glob:
            limits |= dict.fromkeys(matching(history, [glob], "--tolerance", names), limit)
    return limits


def unlearnable(dataset: Dataset) -> np.ndarray:
    """[N] whether a sensor has too few readings outside the rows held out for validation."""
    return dataset.measured[~dataset.held_out].sum(axis=0) < MIN_READINGS


def subset_sums(sizes: np.ndarray) -> int:
    """A bit set: bit n is 1 if some of the sizes add up to n.

    >>> bin(subset_sums(np.array([2, 3])))
    '0b101101'
    """
    totals = 1
    for size in sizes.tolist():
        totals |= totals << size
    return totals


def _tolerances(dataset: Dataset, options: Options) -> np.ndarray:
    """[N] in each sensor's unit. Where none is stated, a retraining keeps the old one."""
    old = options.previous.virtual if options.previous else ()
    limits = {sensor.name: repr(sensor.tolerance) for sensor in old if sensor.tolerance}
    limits |= stated_limits(dataset.history, options)
    pairs = zip(dataset.history.names, dataset.spreads, strict=True)
    return np.array(
        [limit_in_unit(limits.get(name, DEFAULT_TOLERANCE), spread) for name, spread in pairs]
    )


def _reasons_to_stay(dataset: Dataset, keep: set[str]) -> dict[str, str]:
    # A sensor marked "keep" keeps its device even if it was left out of training, as constant
    # sensors are.
    devices = dataset.history.devices
    holders = {
        devices[name]: name for name in sorted(keep - {*dataset.history.names}) if name in devices
    }
    reasons = {}
    for sensor, too_few in zip(dataset.sensors, unlearnable(dataset), strict=True):
        if sensor.name in keep:
            reasons[sensor.name] = "marked keep"
        elif sensor.device in holders:
            reasons[sensor.name] = f"its device also has {holders[sensor.device]}, marked keep"
        elif sensor.kind == "counter":
            reasons[sensor.name] = "a counter's total is never estimated"
        elif too_few:
            reasons[sensor.name] = "too few readings to learn it from"
    return reasons


def _devices(dataset: Dataset, grouped: bool) -> list[np.ndarray]:
    groups: dict[str | int, list[int]] = {}
    for index, sensor in enumerate(dataset.sensors):
        groups.setdefault(sensor.device if grouped and sensor.device else index, []).append(index)
    return [np.array(members) for members in groups.values()]


def _cost(sensors: list[str], device: str, history: History) -> float:
    """The highest cost that the sheet gives any of the device's sensors, used or not; else 1."""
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


def _check_count(constraints: Constraints, sensors: int) -> None:
    if constraints.emulated.all():
        raise InputError("--emulate leaves no physical sensor to estimate the others from")
    count, sizes = constraints.count, constraints.sizes
    if count is None:
        return
    fewest, most = sizes[constraints.kept].sum(), sizes[~constraints.emulated].sum()
    if count > sensors:
        raise InputError(f'--physical {count}: give a count from 1 to {sensors}, or "all"')
    if count < fewest:
        staying = ", ".join(f"{name} ({reason})" for name, reason in constraints.reasons.items())
        raise InputError(
            f"--physical {count} is fewer than the {fewest} that must be kept: {staying}"
        )
    if count > most:
        raise InputError(f"--physical {count} is more than the {most} sensors left by --emulate")
    totals = subset_sums(sizes[constraints.free]) << int(fewest)
    if not totals >> count & 1:
        nearest = min(
            (n for n in range(1, most + 1) if totals >> n & 1), key=lambda n: abs(n - count)
        )
        raise InputError(
            f"--physical {count}: no set of whole devices has that many; {nearest} can"
        )
