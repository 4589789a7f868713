"""The bundle: the folder that the trainer writes and the gateway loads.

`sensor_map.yaml` describes the sensors and holds a checksum of each other file that the gateway
loads. Arrays are stored as `.npz`, never as pickles.
"""

import hashlib
import io
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import yaml

from edge import migration
from edge.errors import InputError
from edge.estimator import Estimator
from edge.sensor import Sensor
from edge.sensor_map import EntryError, from_entry, to_entry

FORMAT = 2
SENSOR_MAP = "sensor_map.yaml"
REFERENCE = "monitor.npz"


@dataclass(frozen=True)
class Bundle:
    """The sensors, the models that estimate the virtual ones, and the monitor's model."""

    period: float
    timezone: str
    physical: tuple[Sensor, ...]
    virtual: tuple[Sensor, ...]
    # Each serves the next few of `virtual`. All but the first were carried over by a retraining.
    estimators: tuple[Estimator, ...]
    reference: Mapping[str, np.ndarray]  # the monitor's
    training: Mapping[str, Any] = field(default_factory=dict)  # how it was made, for people
    format_1_fingerprint: str = ""  # if loaded from that format: what its saved state refers to

    @property
    def sensors(self) -> tuple[Sensor, ...]:
        return self.physical + self.virtual

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two bundles only if state learnt with one fits the other."""
        return self.format_1_fingerprint or _fingerprint(self.sensors, self._payload())

    def files(self) -> dict[str, bytes]:
        """The folder's content by file name. Equal bundles give equal bytes."""
        payload = self._payload()
        sensor_map: dict[str, Any] = {
            "format": FORMAT,
            "period": float(self.period),
            "timezone": self.timezone,
            "training": dict(self.training),
            "physical": {sensor.name: to_entry(sensor) for sensor in self.physical},
            "virtual": {sensor.name: to_entry(sensor) for sensor in self.virtual},
            "checksums": {name: _checksum(content) for name, content in payload.items()},
            "sensors_checksum": _sensors_checksum(self.period, self.physical, self.virtual),
        }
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
    except EntryError as error:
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
    content = {name: (folder / name).read_bytes() for name in (REFERENCE, *chain(*pairs))}
    for name, data in content.items():
        if _checksum(data) != checksums[name]:
            raise InputError(f"{folder / name}: its checksum is wrong; copy the bundle again")
    period = float(sensor_map["period"])
    physical, virtual = (
        tuple(from_entry(*entry) for entry in sensor_map[role].items())
        for role in ("physical", "virtual")
    )
    if _sensors_checksum(period, physical, virtual) != sensor_map["sensors_checksum"]:
        raise ValueError(
            "its period, or its sensors' names, order, scales or full circles, are not the model's"
        )
    ZoneInfo(sensor_map["timezone"])  # an unknown zone is refused here, not at the first frame
    old = sensor_map["format"] == 1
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
        reference=_unpack(content[REFERENCE]),
        training=dict(sensor_map["training"]),
        format_1_fingerprint=_fingerprint(physical + virtual, content) if old else "",
    )


def _fingerprint(sensors: Sequence[Sensor], payload: Mapping[str, bytes]) -> str:
    names = "\0".join(sensor.name for sensor in sensors)
    return _checksum(b"".join([names.encode(), *payload.values()]))


def _estimator_files(index: int) -> tuple[str, str]:
    stem = f"carried-{index}" if index else "model"
    return f"{stem}.tflite", f"{stem}.npz"


def _sensors_checksum(period: float, physical: Sequence[Sensor], virtual: Sequence[Sensor]) -> str:
    """Covers what the model depends on, so units, bounds and `stale_after` may be edited."""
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
