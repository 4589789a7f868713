"""The bundle: the folder that the trainer writes and the gateway loads.

`sensor_map.yaml` describes the sensors and holds a checksum of each other file that the gateway
loads. Arrays are stored as `.npz`, never as pickles.

A fleet's bundle also has `fleet.npz` (see `edge.fleet`), and its sensor map ends with `assets`.
There, a sensor is listed as virtual only if it is so in every asset that has it, and the errors and
tolerances outside `assets` are those of an asset that training has not seen.
"""

import io
import re
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from functools import cached_property
from itertools import chain
from math import isfinite, nan
from pathlib import Path
from typing import Any, get_args
from zoneinfo import ZoneInfo

import numpy as np
import yaml

from edge import migration
from edge.bundle_folder import SENSOR_MAP, checksum, open_checked, read_consistently
from edge.errors import InputError, suggestion
from edge.estimator import Estimator
from edge.fleet import NEWCOMER, Fleet, Role
from edge.monitor.model import MonitorModel
from edge.sensor import NEVER, Kind, Sensor

FORMAT = 2
MONITOR = "monitor.npz"
FLEET = "fleet.npz"
_ASSETS = b"\nassets:\n"  # begins the last part of a fleet's sensor map

# The keys of a sensor's entry in the sensor map, which people read and may edit.
_DEFAULTS = {key.name: key.default for key in fields(Sensor) if key.default is not MISSING}
_REQUIRED = ("kind", "stale_after", "mean", "deviation")
# Those that each asset of a fleet has its own values of, and the `Fleet`'s arrays that hold them.
_OWN_KEYS = {
    "error": "errors",
    "tolerance": "tolerances",
    "held_to_tolerance": "stated",
    "unchecked": "unchecked",
}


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
    fleet: Fleet | None = None  # if it names its assets; it then has one estimator
    # The checksum of the sensor map that was read. Unlike the fingerprint, it covers edits by hand.
    loaded_from: str | None = None

    @property
    def sensors(self) -> tuple[Sensor, ...]:
        """Those whose values are published."""
        return self.physical + self.virtual

    @property
    def inputs(self) -> tuple[Sensor, ...]:
        """Those whose readings are taken in."""
        return self.sensors + self.constant

    @property
    def model_inputs(self) -> tuple[Sensor, ...]:
        """Those that estimates are made from: the first of `physical`."""
        return self.physical[: self.fleet.input_count] if self.fleet else self.physical

    @property
    def estimated(self) -> tuple[Sensor, ...]:
        """`virtual`, after any of `physical` that are virtual in some assets of a fleet."""
        return self.sensors[len(self.model_inputs) :]

    def profile(self, asset: str) -> int:
        """The number of the asset's part of a fleet's bundle; 0 if the bundle does not name it."""
        return self.fleet.profile(asset) if self.fleet else NEWCOMER

    def roles(self, profile: int) -> np.ndarray:
        """The `Role` of each of `sensors` in an asset with this profile."""
        if self.fleet:
            return self.fleet.roles[profile]
        counts = len(self.physical), len(self.virtual)
        return np.array([Role.PHYSICAL, Role.VIRTUAL], np.int8).repeat(counts)

    def sensors_of(self, profile: int) -> tuple[Sensor, ...]:
        """Those of `sensors` that an asset with this profile has, with its own errors."""
        own = {each.name: each for each in self.physical_of(profile) + self.virtual_of(profile)}
        return tuple(own[sensor.name] for sensor in self.sensors if sensor.name in own)

    def physical_of(self, profile: int) -> tuple[Sensor, ...]:
        """The physical sensors of an asset with this profile."""
        pairs = zip(self.sensors, self.roles(profile).tolist(), strict=True)
        return tuple(sensor for sensor, role in pairs if role == Role.PHYSICAL)

    def virtual_of(self, profile: int) -> tuple[Sensor, ...]:
        """The virtual sensors of an asset with this profile, with its errors and tolerances."""
        if not self.fleet:
            return self.virtual
        columns, sensors = np.flatnonzero(self.roles(profile) == Role.VIRTUAL), self.sensors
        return tuple(self.fleet.as_virtual(profile, c, sensors[c]) for c in columns.tolist())

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two bundles only if state learnt with one fits the other."""
        if self.format_1:
            return self.format_1.fingerprint
        profiles = {FLEET: self.fleet.identity.encode()} if self.fleet else {}
        return _fingerprint(self.inputs, self._payload() | profiles)

    @property
    def date(self) -> str | None:
        """The last day (UTC) of the history that it learnt from; None if that had no times.

        Unlike the day of training, it says how recent the model's knowledge is, and it is the
        same whenever the training is repeated.
        """
        found = re.match(r"\d{4}-\d\d-\d\d", str(self.training.get("to")))
        return found[0] if found else None

    @property
    def label(self) -> str:
        """Its name for people: the date and the fingerprint, as in "2027-01-02 3f9a1c2b7d4e"."""
        return f"{self.date or 'undated'} {self.fingerprint[:12]}"

    def files(self) -> dict[str, bytes]:
        """The folder's content by file name. Equal bundles give equal bytes."""
        payload = self._payload()
        if self.fleet:
            payload[FLEET] = _pack(self.fleet.arrays())
        sensor_map: dict[str, Any] = {
            "format": FORMAT,
            "period": float(self.period),
            "timezone": self.timezone,
            "training": dict(self.training),
            "physical": {sensor.name: _to_entry(sensor) for sensor in self.physical},
            "virtual": {sensor.name: _to_entry(sensor) for sensor in self.virtual},
            "constant": {sensor.name: _to_entry(sensor) for sensor in self.constant},
            "checksums": {name: checksum(content) for name, content in payload.items()},
            "sensors_checksum": _sensors_checksum(self.period, self.physical, self.virtual),
        }
        assets = b""
        if self.fleet:
            assets = b"".join(map(self._asset_text, self.fleet.names))
            sensor_map["assets_checksum"] = checksum(assets)
        text = yaml.safe_dump(sensor_map, sort_keys=False, allow_unicode=True).encode()
        return {**payload, SENSOR_MAP: text + (_ASSETS[1:] + assets if assets else b"")}

    def _asset_text(self, name: str) -> bytes:
        """One asset's entry under `assets`."""
        profile = self.profile(name)
        virtual = {
            sensor.name: {
                key: getattr(sensor, key) for key in _OWN_KEYS if getattr(sensor, key) is not False
            }
            for sensor in self.virtual_of(profile)
        }
        entry = {"physical": [s.name for s in self.physical_of(profile)], "virtual": virtual}
        text = yaml.dump(
            {"assets": {name: entry}},
            Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper),
            sort_keys=False,
            allow_unicode=True,
            default_flow_style=None,
            width=120,
        )
        return text.encode().partition(b"\n")[2]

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
    return read_consistently(Path(folder), lambda: _load(Path(folder)))


def _load(folder: Path) -> Bundle:
    path = folder / SENSOR_MAP
    try:
        if not path.exists():
            cause = f"it has no {SENSOR_MAP}" if folder.exists() else "no such folder"
            raise InputError(f"{folder}: not a bundle: {cause}")
        text = path.read_bytes()
        return replace(_from_map(folder, _parsed(text)), loaded_from=checksum(text))
    except _EntryError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}; copy the bundle again") from None
    except (yaml.YAMLError, LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"{error} is missing" if type(error) is KeyError else " ".join(str(error).split())
        raise InputError(f"{path}: damaged ({cause}); copy the bundle again") from None


def _parsed(text: bytes) -> dict[str, Any]:
    """The sensor map. Its `assets` are left out unless someone has edited them.

    `fleet.npz` holds the same facts, and parsing those of a thousand assets takes over 100 MB.
    """
    start, _, assets = text.partition(_ASSETS)
    unedited = assets and checksum(assets).encode() in start
    return yaml.load(start if unedited else text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def _from_map(folder: Path, sensor_map: dict[str, Any]) -> Bundle:
    if sensor_map["format"] not in (1, FORMAT):
        raise InputError(
            f"{folder / SENSOR_MAP}: format {sensor_map['format']!r} is not 1 or {FORMAT}, "
            "which this release reads; upgrade Softgauge"
        )
    checksums = sensor_map["checksums"]
    models = sum(name.endswith(".tflite") for name in checksums)
    pairs = [_estimator_files(index) for index in range(max(models, 1))]
    content = {}
    for name in (MONITOR, *chain(*pairs)):
        with open_checked(folder / name, checksums[name]) as stream:
            content[name] = stream.read()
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
    bundle = Bundle(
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
        fleet=_load_fleet(folder / FLEET, checksums[FLEET]) if FLEET in checksums else None,
    )
    if sum(estimator.count for estimator in estimators) != len(bundle.estimated):
        raise ValueError("it lists a virtual sensor that no model estimates")
    if bundle.fleet:
        _apply_edits(bundle, bundle.fleet, sensor_map.get("assets"))
    return bundle


def _load_fleet(path: Path, expected: str) -> Fleet:
    """It may be large, so the file is never held in memory beside its arrays."""
    with open_checked(path, expected) as stream:
        return Fleet.from_arrays(dict(np.load(stream, allow_pickle=False)))


def _apply_edits(bundle: Bundle, fleet: Fleet, assets: dict[str, Any] | None) -> None:
    """Puts the sensor map's errors and tolerances in place of those in `fleet.npz`."""
    columns = {sensor.name: column for column, sensor in enumerate(bundle.estimated)}
    edits = [(NEWCOMER, sensor) for sensor in bundle.virtual]
    if assets is not None and assets.keys() != set(fleet.names):
        raise _EntryError("assets: are not those that were trained; train again to change them")
    for name, entry in (assets or {}).items():
        profile = fleet.profile(name)
        virtual = {sensor.name: sensor for sensor in bundle.virtual_of(profile)}
        physical = {sensor.name for sensor in bundle.physical_of(profile)}
        if set(entry["physical"]) != physical or entry["virtual"].keys() != virtual.keys():
            raise _EntryError(f"assets.{name}: its sensors' roles changed; train again for that")
        for sensor, values in entry["virtual"].items():
            where = f"assets.{name}.{sensor}"
            if unknown := values.keys() - _OWN_KEYS.keys():
                key = str(min(unknown))
                raise _EntryError(f"{where}.{key}: unknown key{suggestion(key, _OWN_KEYS)}")
            own = {key: _value(f"{where}.{key}", key, values.get(key)) for key in _OWN_KEYS}
            edits.append((profile, replace(virtual[sensor], **own)))
    for profile, sensor in edits:
        for key, table in _OWN_KEYS.items():
            getattr(fleet, table)[profile, columns[sensor.name]] = getattr(sensor, key)


def _fingerprint(sensors: Sequence[Sensor], payload: Mapping[str, bytes]) -> str:
    names = "\0".join(sensor.name for sensor in sensors)
    return checksum(b"".join([names.encode(), *payload.values()]))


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
    return checksum(ascii((float(period), facts)).encode())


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
