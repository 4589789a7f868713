"""Guesses each sensor's device and role from its name, for the sheet that the user then edits."""

import re
from collections import defaultdict
from pathlib import Path

from edge.spreadsheets import guard
from trainer.history.parsing.names import word_set, words
from trainer.history.sheet import COLUMNS
from trainer.history.table import History
from trainer.history.writing import replacing, write_text_row

_QUANTITIES = (
    r"temperature|temperatur|temp|t|relative[ _]humidity|humidity|humid|hum|rh|pressure|press|"
    r"illuminance(?:[ _]lux)?|light|lux|sound|noise|pir|motion|occupancy|contact|dew[ _]?point|"
    r"pm[ _]?(?:2[._]?5|10|1)|e?co2|co|so2|no2|nox|o3|t?voc|moisture|power(?:[ _]factor)?|energy|"
    r"voltage|current|frequency|battery(?:[ _](?:level|voltage|low))?|link[ _]?quality|lqi|rssi|"
    r"signal[ _]strength"
)
_QUANTITY = re.compile(rf"(?<![a-z])(?:{_QUANTITIES})(?![a-z])")
_HOUSEKEEPING = word_set("battery batt battv vbat linkquality lqi rssi snr uptime wifi")
_PHRASES = ("link quality", "signal strength")
# With one of these words, "battery" means a storage battery, which is part of the plant.
_STORAGE = word_set("power current energy soc charge discharge charging temperature temp")

_MIN_SHARED_ENDINGS = 3  # such as .x, .y and .z, for two prefixes to be taken as devices


def write_guesses(history: History, path: Path, fleet: bool = False) -> None:
    """Writes the sheet of `inspect --sheet` as CSV, with a row for each sensor.

    That of a `fleet` has an empty column `asset`, for rows that the user may add.
    """
    devices = guess_devices(history.names)
    with replacing(path) as file:
        write_text_row(file, [*COLUMNS, *["asset"] * fleet])
        for sensor in history.sensors:
            role = "ignore" if is_housekeeping(sensor.name) else "auto"
            texts = (sensor.name, devices.get(sensor.name, ""), role, sensor.kind, sensor.unit)
            bounds = ("" if each is None else f"{each:.10g}" for each in (sensor.min, sensor.max))
            write_text_row(file, [*map(guard, texts), *bounds, "", "", *[""] * fleet])


def is_housekeeping(name: str) -> bool:
    """Whether a sensor reports on its own device, such as its battery, and not on the plant."""
    name_words = words(name)
    own = bool(_HOUSEKEEPING.intersection(name_words)) and not _STORAGE.intersection(
        name_words[-2:]
    )
    return own or any(phrase in " ".join(name_words) for phrase in _PHRASES)


def guess_devices(names: list[str]) -> dict[str, str]:
    """Sensors whose names differ only in the quantity are likely to share a device.

    >>> guess_devices(["T2", "RH_2", "T3", "sensor.hall_temperature", "sensor.hall_humidity"])
    {'T2': 'node 2', 'RH_2': 'node 2', 'sensor.hall_temperature': 'hall', \
'sensor.hall_humidity': 'hall'}
    """
    bare = {name: _stripped(name) for name in names}
    groups: dict[str, list[str]] = defaultdict(list)
    for name, text in bare.items():
        if found := list(_QUANTITY.finditer(text.lower())):
            last = found[-1]
            groups[_underscored(f"{text[: last.start()]}_{text[last.end() :]}")].append(name)
    groups = {key: members for key, members in groups.items() if key and len(members) > 1}
    devices = {name: key for key, members in groups.items() for name in members}

    # Other sensors join a device whose name is their prefix, or are grouped by their own prefix.
    starts: dict[str, list[str]] = defaultdict(list)
    for name, text in bare.items():
        owners = [key for key in groups if _underscored(text).startswith(f"{key}_")]
        split = re.fullmatch(r"(.+)[._ /:]([^\W\d_]+)", text)
        if name not in devices and owners:
            devices[name] = max(owners, key=len)
        elif name not in devices and split and not _QUANTITY.fullmatch(split[1].lower()):
            starts[_underscored(split[1])].append(name)
    endings = [{bare[name][len(key) :] for name in members} for key, members in starts.items()]
    for (key, members), own in zip(starts.items(), endings, strict=True):
        # A prefix is a device, and not a quantity as in "flow_in", if another has the same endings.
        if sum(len(own & other) >= _MIN_SHARED_ENDINGS for other in endings) > 1:
            devices |= dict.fromkeys(members, key)
    return {name: f"node {key}" if key.isdecimal() else key for name, key in devices.items()}


def _stripped(name: str) -> str:
    """The name without a Home Assistant domain or a unit, and with camel case split."""
    name = re.sub(r"^(?:binary_sensor|sensor|switch|number)\.|\s*[\[(][^\[(]*[\])]$", "", name)
    return re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", name)


def _underscored(text: str) -> str:
    return re.sub(r"[\W_]+", "_", text).strip("_")
