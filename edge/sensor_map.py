"""A sensor's entry in `sensor_map.yaml`, which people read and may edit."""

from dataclasses import MISSING, fields
from math import isfinite, nan
from typing import Any, get_args

import numpy as np

from edge.errors import suggestion
from edge.sensor import NEVER, Kind, Sensor

_DEFAULTS = {key.name: key.default for key in fields(Sensor) if key.default is not MISSING}
_REQUIRED = ("kind", "stale_after", "mean", "deviation")


class EntryError(Exception):
    """An entry that no sensor could have. The message begins with the key."""


def to_entry(sensor: Sensor) -> dict[str, Any]:
    values = {key: getattr(sensor, key) for key in _DEFAULTS}
    return {
        key: np.asarray(value).tolist()  # YAML takes neither tuples nor NumPy's scalars
        for key, value in values.items()
        if value != _DEFAULTS[key] or key in _REQUIRED
    }


def from_entry(name: str, entry: dict[str, Any]) -> Sensor:
    values = {key: _value(f"{name}.{key}", key, value) for key, value in entry.items()}
    if missing := [key for key in _REQUIRED if key not in entry]:
        raise EntryError(f"{name}.{missing[0]}: is missing")
    sensor = Sensor(name, **values)
    if sensor.min is not None and sensor.max is not None and sensor.min >= sensor.max:
        raise EntryError(f"{name}.min: {sensor.min:g} is not below max {sensor.max:g}")
    if not 0 <= sensor.stale_after < NEVER:
        raise EntryError(f"{name}.stale_after: {sensor.stale_after:g} is not from 0 to {NEVER:g} s")
    return sensor


def _value(where: str, key: str, value: Any) -> Any:
    if key not in _DEFAULTS:
        raise EntryError(f"{where}: unknown key{suggestion(str(key), _DEFAULTS)}")
    if value is None and key not in _REQUIRED:
        return _DEFAULTS[key]
    if key in ("unit", "device"):
        return str(value)
    if key == "kind":
        if value not in get_args(Kind):
            raise EntryError(f'{where}: "{value}" is not one of {", ".join(get_args(Kind))}')
        return value
    if isinstance(_DEFAULTS[key], bool):
        if not isinstance(value, bool):
            raise EntryError(f'{where}: "{value}" is not true or false')
        return value
    if key == "states":
        return tuple(_number(where, state) for state in value)
    return _number(where, value)


def _number(where: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = nan
    if not isfinite(number):
        raise EntryError(f'{where}: "{value}" is not a plain number')
    return number
