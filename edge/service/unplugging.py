"""Which devices a shadow run shows to be ready to unplug.

In a shadow run the virtual sensors stay plugged in, so that their estimates can be compared with
true readings. A device can go only if all its sensors are virtual, and all have passed.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from edge.sensor import Sensor
from edge.service.tuning import UnplugSettings

VERDICTS = ("ready", "wait", "keep")  # a device has the last that any of its sensors has

Entry = Mapping[str, Any]  # a sensor's result, from `Engine.shadow`


def verdicts(
    sensors: Sequence[Sensor],
    virtual: Collection[str],
    shadow: Mapping[str, Entry],
    doubted: Collection[str],
    settings: UnplugSettings,
) -> dict[str, dict[str, object]]:
    """By device that has had true readings. A sensor that is on no device counts as one."""
    devices: dict[str, list[Sensor]] = {}
    for sensor in sensors:
        devices.setdefault(sensor.device or sensor.name, []).append(sensor)
    found: dict[str, dict[str, object]] = {}
    for device, members in devices.items():
        names = [sensor.name for sensor in members]
        if all(name in virtual for name in names) and any(name in shadow for name in names):
            each = (
                _verdict(s, shadow.get(s.name, {}), s.name in doubted, settings) for s in members
            )
            verdict, reason = max(each, key=lambda pair: VERDICTS.index(pair[0]))
            found[device] = {"verdict": verdict, "reason": reason, "sensors": names}
    return found


def _verdict(
    sensor: Sensor, entry: Entry, doubted: bool, settings: UnplugSettings
) -> tuple[str, str]:
    name, stage = sensor.name, entry.get("commissioning")
    if stage == "failed":
        return "keep", f"{name} failed its commissioning test."
    if stage in ("learning", "testing"):
        return "wait", f"{name} is still being commissioned."
    if "error" not in entry:
        return "wait", f"{name} has sent no true reading."
    error, tolerance, good = entry["error"], entry["tolerance"], entry["good_unplugged"]
    within = tolerance is None or error <= tolerance
    compared = f"{name} is off by {error:.3g} {sensor.unit}".rstrip()
    if tolerance is not None:
        compared += f", {'within' if within else 'over'} its tolerance of {tolerance:.3g}"
    days, readings = entry.get("days", 0.0), entry["readings"]
    if stage != "ready" and (days < settings.days or readings < settings.readings):
        lacking = f"{readings} of {settings.readings} readings"
        if days < settings.days:
            lacking = f"{int(days * 10) / 10:g} of {settings.days:g} days"
        return "wait", f"After {lacking}, {compared}."
    if not within:
        return "keep", f"{compared}."
    if good is not None and good < settings.good_share:
        return "keep", f"Only {good:.0%} of the estimates of {name} would have been good."
    if doubted:
        return "wait", f"{name} or its estimate is in doubt at present."
    return "ready", f"{compared}."
