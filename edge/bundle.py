"""The bundle: the folder that the trainer writes and the gateway loads.

`sensor_map.yaml` describes the sensors and holds a checksum of each other file that the gateway
loads. Arrays are stored as `.npz`, never as pickles.
"""

import hashlib
import io
import zipfile
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, get_args
from zoneinfo import ZoneInfo

import numpy as np
import yaml

from edge.errors import InputError
from edge.estimator import Estimator
from edge.sensor import Kind, Sensor

FORMAT = 1
SENSOR_MAP = "sensor_map.yaml"
REFERENCE = "monitor.npz"


@dataclass(frozen=True)
class Bundle:
    period: float
    timezone: str
    physical: tuple[Sensor, ...]
    virtual: tuple[Sensor, ...]
    # Each serves the next few of `virtual`. All but the first were carried over by a retraining.
    estimators: tuple[Estimator, ...]
    reference: Mapping[str, np.ndarray]  # the monitor's
    training: Mapping[str, Any] = field(default_factory=dict)  # how it was made, for people

    @property
    def sensors(self) -> tuple[Sensor, ...]:
        return self.physical + self.virtual

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two bundles only if state learnt with one fits the other."""
        names = "\0".join(sensor.name for sensor in self.sensors)
        return _checksum(b"".join([names.encode(), *self._payload().values()]))

    def files(self) -> dict[str, bytes]:
        """The folder's content by file name. Equal bundles give equal bytes."""
        payload = self._payload()
        sensor_map: dict[str, Any] = {
            "format": FORMAT,
            "period": float(self.period),
            "timezone": self.timezone,
            "training": dict(self.training),
            "physical": {sensor.name: _describe(sensor) for sensor in self.physical},
            "virtual": {sensor.name: _describe(sensor) for sensor in self.virtual},
            "checksums": {name: _checksum(content) for name, content in payload.items()},
        }
        sensor_map["sensors_checksum"] = _sensors_checksum(sensor_map)
        text = yaml.safe_dump(sensor_map, sort_keys=False, allow_unicode=True)
        return {**payload, SENSOR_MAP: text.encode()}

    def _payload(self) -> dict[str, bytes]:
        payload = {REFERENCE: _pack(self.reference)}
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
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}; copy the bundle again") from None
    except (yaml.YAMLError, LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"{error} is missing" if type(error) is KeyError else " ".join(str(error).split())
        raise InputError(f"{path}: damaged ({cause}); copy the bundle again") from None


def _from_map(folder: Path, sensor_map: dict[str, Any]) -> Bundle:
    if sensor_map["format"] != FORMAT:
        raise InputError(
            f"{folder / SENSOR_MAP}: format {sensor_map['format']!r} is not format {FORMAT}, "
            "which this release reads; upgrade Softgauge"
        )
    checksums = sensor_map["checksums"]
    pairs = [_estimator_files(i) for i in range(sum(n.endswith(".tflite") for n in checksums) or 1)]
    content = {name: (folder / name).read_bytes() for name in (*chain(*pairs), REFERENCE)}
    for name, data in content.items():
        if _checksum(data) != checksums[name]:
            raise InputError(f"{folder / name}: its checksum is wrong; copy the bundle again")
    if _sensors_checksum(sensor_map) != sensor_map["sensors_checksum"]:
        raise ValueError("its period, or its sensors' names, order or scales, are not the model's")
    ZoneInfo(sensor_map["timezone"])
    estimators = tuple(Estimator(content[m], **_unpack(content[arrays])) for m, arrays in pairs)
    if sum(estimator.count for estimator in estimators) != len(sensor_map["virtual"]):
        raise ValueError("it lists a virtual sensor that no model estimates")
    return Bundle(
        period=float(sensor_map["period"]),
        timezone=sensor_map["timezone"],
        physical=tuple(_sensor(*entry) for entry in sensor_map["physical"].items()),
        virtual=tuple(_sensor(*entry) for entry in sensor_map["virtual"].items()),
        estimators=estimators,
        reference=_unpack(content[REFERENCE]),
        training=sensor_map["training"],
    )


def _estimator_files(index: int) -> tuple[str, str]:
    stem = f"carried-{index}" if index else "model"
    return f"{stem}.tflite", f"{stem}.npz"


def _describe(sensor: Sensor) -> dict[str, Any]:
    always = ("kind", "stale_after", "mean", "deviation")
    return {
        key.name: _plain(value)
        for key in fields(Sensor)
        if key.default is not MISSING
        and ((value := getattr(sensor, key.name)) != key.default or key.name in always)
    }


def _plain(value: Any) -> Any:
    return np.asarray(value).tolist()


def _sensor(name: str, entry: dict[str, Any]) -> Sensor:
    if entry["kind"] not in get_args(Kind):
        raise ValueError(f"{name}: unknown kind {entry['kind']!r}")
    numbers = {"min", "max", "interval", "stale_after", "noise", "tolerance", "error"}
    entry = {key: float(value) if key in numbers else value for key, value in entry.items()}
    return Sensor(name, **{**entry, "states": tuple(entry.get("states", ()))})


def _sensors_checksum(sensor_map: dict[str, Any]) -> str:
    """Covers what the model depends on; units, bounds and `stale_after` may be edited."""
    sensors = [
        (role, name, entry["kind"], entry["mean"], entry["deviation"])
        for role in ("physical", "virtual")
        for name, entry in sensor_map[role].items()
    ]
    return _checksum(ascii((float(sensor_map["period"]), sensors)).encode())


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
