"""The bundle: the folder that the trainer writes and the gateway loads.

`sensor_map.yaml` describes the sensors and holds a checksum of each other file that the gateway
loads. Arrays are stored as `.npz`, never as pickles.
"""

import hashlib
import io
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from functools import cached_property
from itertools import chain
from math import isfinite, nan
from pathlib import Path
from typing import Any, get_args
from zoneinfo import ZoneInfo

import numpy as np
import yaml

from edge import migration
from edge.errors import InputError, suggestion
from edge.estimator import Estimator
from edge.monitor.model import MonitorModel
from edge.sensor import NEVER, Kind, Sensor

FORMAT = 2
SENSOR_MAP = "sensor_map.yaml"
MONITOR = "monitor.npz"

# The keys of a sensor's entry in the sensor map, which people read and may edit.
_DEFAULTS = {key.name: key.default for key in fields(Sensor) if key.default is not MISSING}
_REQUIRED = ("kind", "stale_after", "mean", "deviation")


class _EntryError(Exception):
    """An entry that no sensor could have. The message begins with the key."""


@dataclass(frozen=True)
class Bundle:
    """The sensors, the models that estimate the virtual ones, and the monitor's model."""

    period: float
    timezone: str
    physical: tuple[Sensor, ...]
    virtual: tuple[Sensor, ...]
    # Each estimates a consecutive run of `virtual`. All but the first come from an earlier bundle.
    estimators: tuple[Estimator, ...]
    monitor: MonitorModel
    training: Mapping[str, Any] = field(default_factory=dict)  # how it was made, for people
    constant: tuple[Sensor, ...] = ()  # never changed in the history; only watched for a change
    format_1: migration.Origin | None = None  # if loaded from that format, for its saved state

    @property
    def sensors(self) -> tuple[Sensor, ...]:
        """Those whose values are published."""
        return self.physical + self.virtual

    @property
    def inputs(self) -> tuple[Sensor, ...]:
        """Those whose readings are taken in."""
        return self.sensors + self.constant

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two bundles only if state learnt with one fits the other."""
        if self.format_1:
            return self.format_1.fingerprint
        return _fingerprint(self.inputs, self._payload())

    def files(self) -> dict[str, bytes]:
        """The folder's content by file name. Equal bundles give equal bytes."""
        payload = self._payload()
        sensor_map: dict[str, Any] = {
            "format": FORMAT,
            "period": float(self.period),
            "timezone": self.timezone,
            "training": dict(self.training),
            "physical": {sensor.name: _to_entry(sensor) for sensor in self.physical},
            "virtual": {sensor.name: _to_entry(sensor) for sensor in self.virtual},
            "constant": {sensor.name: _to_entry(sensor) for sensor in self.constant},
            "checksums": {name: _checksum(content) for name, content in payload.items()},
            "sensors_checksum": _sensors_checksum(self.period, self.physical, self.virtual),
        }
        text = yaml.safe_dump(sensor_map, sort_keys=False, allow_unicode=True)
        return {**payload, SENSOR_MAP: text.encode()}

    def _payload(self) -> dict[str, bytes]:
        payload = {MONITOR: _pack(self.monitor.arrays())}
        for index, estimator in enumerate(self.estimators):
            arrays = dict(vars(estimator))
            model_file, arrays_file = _estimator_files(index)
            payload[model_file] = arrays.pop("model")
            payload[arrays_file] = _pack(arrays)
        return payload


def load_bundle(folder: Path | str) -> Bundle:
    """Read a bundle, refusing one that is incomplete, altered or from a later release."""
    folder = Path(folder)
    path = folder / SENSOR_MAP
    try:
        if not path.exists():
            cause = f"it has no {SENSOR_MAP}" if folder.exists() else "no such folder"
            raise InputError(f"{folder}: not a bundle: {cause}")
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        return _from_map(folder, yaml.load(path.read_bytes(), loader))
    except _EntryError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}; copy the bundle again") from None
    except (yaml.YAMLError, LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"{error} is missing" if type(error) is KeyError else " ".join(str(error).split())
        raise InputError(f"{path}: damaged ({cause}); copy the bundle again") from None


def _from_map(folder: Path, sensor_map: dict[str, Any]) -> Bundle:
    if sensor_map["format"] not in (1, FORMAT):
        raise InputError(
            f"{folder / SENSOR_MAP}: format {sensor_map['format']!r} is not 1 or {FORMAT}, "
            "which this release reads; upgrade Softgauge"
        )
    checksums = sensor_map["checksums"]
    models = sum(name.endswith(".tflite") for name in checksums)
    pairs = [_estimator_files(index) for index in range(max(models, 1))]
    content = {name: (folder / name).read_bytes() for name in (MONITOR, *chain(*pairs))}
    for name, data in content.items():
        if _checksum(data) != checksums[name]:
            raise InputError(f"{folder / name}: its checksum is wrong; copy the bundle again")
    period = float(sensor_map["period"])
    physical, virtual = (
        tuple(_from_entry(*entry) for entry in sensor_map[role].items())
        for role in ("physical", "virtual")
    )
    if _sensors_checksum(period, physical, virtual) != sensor_map["sensors_checksum"]:
        raise ValueError(
            "its period, or its sensors' names, order, scales or full circles, are not the model's"
        )
    ZoneInfo(sensor_map["timezone"])  # an unknown zone is refused here, not at the first frame
    old, monitor = sensor_map["format"] == 1, _unpack(content[MONITOR])
    translate = migration.estimator_arrays if old else dict
    estimators = tuple(Estimator(content[m], **translate(_unpack(content[a]))) for m, a in pairs)
    if sum(estimator.count for estimator in estimators) != len(virtual):
        raise ValueError("it lists a virtual sensor that no model estimates")
    return Bundle(
        period=period,
        timezone=sensor_map["timezone"],
        physical=physical,
        virtual=virtual,
        estimators=estimators,
        monitor=migration.monitor_model(monitor) if old else MonitorModel.from_arrays(monitor),
        training=dict(sensor_map["training"]),
        constant=tuple(_from_entry(*entry) for entry in (sensor_map.get("constant") or {}).items()),
        format_1=migration.Origin(_fingerprint(physical + virtual, content), monitor)
        if old
        else None,
    )


def _fingerprint(sensors: Sequence[Sensor], payload: Mapping[str, bytes]) -> str:
    names = "\0".join(sensor.name for sensor in sensors)
    return _checksum(b"".join([names.encode(), *payload.values()]))


def _estimator_files(index: int) -> tuple[str, str]:
    stem = f"carried-{index}" if index else "model"
    return f"{stem}.tflite", f"{stem}.npz"


def _sensors_checksum(period: float, physical: Sequence[Sensor], virtual: Sequence[Sensor]) -> str:
    """Covers what the model depends on, so units, bounds, codes and `stale_after` are free."""
    facts: list[tuple[object, ...]] = [
        (role, sensor.name, sensor.kind, float(sensor.mean), float(sensor.deviation))
        for role, sensors in (("physical", physical), ("virtual", virtual))
        for sensor in sensors
    ]
    facts += [(s.name, f"{s.turn:.4g}") for s in (*physical, *virtual) if s.kind == "angle"]
    return _checksum(ascii((float(period), facts)).encode())


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _pack(arrays: Mapping[str, np.ndarray]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(arrays):
            # ZipInfo's fixed date keeps the bytes the same from run to run.
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as member:
                np.save(member, arrays[name], allow_pickle=False)
    return buffer.getvalue()


def _unpack(content: bytes) -> dict[str, np.ndarray]:
    return dict(np.load(io.BytesIO(content), allow_pickle=False))


def _to_entry(sensor: Sensor) -> dict[str, Any]:
    values = {key: getattr(sensor, key) for key in _DEFAULTS}
    return {
        key: np.asarray(value).tolist()  # YAML takes neither tuples nor NumPy's scalars
        for key, value in values.items()
        if value != _DEFAULTS[key] or key in _REQUIRED
    }


def _from_entry(name: str, entry: dict[str, Any]) -> Sensor:
    values = {key: _value(f"{name}.{key}", key, value) for key, value in entry.items()}
    if missing := [key for key in _REQUIRED if key not in entry]:
        raise _EntryError(f"{name}.{missing[0]}: is missing")
    sensor = Sensor(name, **values)
    if sensor.min is not None and sensor.max is not None and sensor.min >= sensor.max:
        raise _EntryError(f"{name}.min: {sensor.min:g} is not below max {sensor.max:g}")
    if len(sensor.seen) not in (0, 2):
        raise _EntryError(f"{name}.seen: is not a pair of numbers, the lowest and the highest")
    if not 0 <= sensor.stale_after < NEVER:
        raise _EntryError(
            f"{name}.stale_after: {sensor.stale_after:g} is not from 0 to {NEVER:g} s"
        )
    return sensor


def _value(where: str, key: str, value: Any) -> Any:
    if key not in _DEFAULTS:
        raise _EntryError(f"{where}: unknown key{suggestion(str(key), _DEFAULTS)}")
    if value is None and key not in _REQUIRED:
        return _DEFAULTS[key]
    if key in ("unit", "device"):
        return str(value)
    if key == "kind":
        if value not in get_args(Kind):
            raise _EntryError(f'{where}: "{value}" is not one of {", ".join(get_args(Kind))}')
        return value
    if isinstance(_DEFAULTS[key], bool):
        if not isinstance(value, bool):
            raise _EntryError(f'{where}: "{value}" is not true or false')
        return value
    if isinstance(_DEFAULTS[key], tuple):
        items = value if isinstance(value, list) else [value]
        return tuple(_number(where, item) for item in items)
    return _number(where, value)


def _number(where: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = nan
    if not isfinite(number):
        raise _EntryError(f'{where}: "{value}" is not a plain number')
    return number
