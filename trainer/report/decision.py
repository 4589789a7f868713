"""What a training run advises, and what that advice rests on."""

from dataclasses import dataclass

import numpy as np

from edge.bundle import Bundle
from edge.sensor import Sensor
from trainer.history.table import counted
from trainer.outcome import Training

LEAST_SHARE = 0.1  # an estimate leans on less than this only in passing
MOST_SOURCES = 3
NOTICEABLE = 1.2  # times an estimate's usual error


@dataclass(frozen=True)
class Device:
    """Sensors that are unplugged together. One with no device stands alone."""

    name: str
    sensors: list[Sensor]

    @property
    def proven(self) -> bool:
        return all(map(within_tolerance, self.sensors))


@dataclass(frozen=True)
class Failure:
    """What becomes of the values when one physical sensor is lost."""

    sensor: Sensor
    stand_in_error: float | None
    unknown: list[str]
    worse: list[tuple[Sensor, float]]  # with the error then, the most harmed first
    measured: bool  # false if no virtual sensor had true readings to compare with


def excess(sensor: Sensor) -> float:
    """A virtual sensor's error over its tolerance; infinite if it was not measured."""
    if sensor.error is None or not sensor.tolerance:
        return np.inf
    return sensor.error / sensor.tolerance


def within_tolerance(sensor: Sensor) -> bool:
    return excess(sensor) <= 1


def devices(sensors: tuple[Sensor, ...]) -> list[Device]:
    """In the order of their first sensors."""
    groups: dict[tuple[bool, str], list[Sensor]] = {}
    for sensor in sensors:
        groups.setdefault((bool(sensor.device), sensor.device or sensor.name), []).append(sensor)
    return [Device(name, members) for (_, name), members in groups.items()]


def noun(bundle: Bundle) -> str:
    return "device" if any(sensor.device for sensor in bundle.sensors) else "sensor"


def headline(training: Training) -> str:
    bundle = training.bundle
    kept, freed = len(devices(bundle.physical)), devices(bundle.virtual)
    whole = counted(kept + len(freed), noun(bundle))
    if not freed:
        everything = f"all {whole}" if kept > 1 else f"the {noun(bundle)}"
        return f"Keep {everything}: this bundle replaces none, and only monitors."
    proven = sum(device.proven for device in freed)
    opening = f"Keep {kept:,} of the {whole}"
    others = "the other" + f" {len(freed):,}" * (len(freed) > 1)
    if not proven:
        return f"Keeping {kept:,} of the {whole} is too few: {others} missed the tolerance."
    verb = "may go after a shadow run" if training.provisional else "can go"
    if proven == len(freed):
        return f"{opening}; {others} {verb}."
    missed = len(freed) - proven
    return f"{opening}; of {others}, {proven:,} {verb} and {missed:,} missed the tolerance."


def sources(training: Training) -> dict[str, list[tuple[str, float]]]:
    """For each virtual sensor, the physical ones that it mostly leans on, with their shares."""
    physical = training.bundle.physical
    found = {}
    for sensor, shares in zip(training.bundle.virtual, training.leaning.T, strict=True):
        order = np.argsort(-shares, kind="stable")[:MOST_SOURCES]
        least = min(LEAST_SHARE, shares.max() / 2)
        found[sensor.name] = [(physical[i].name, shares[i]) for i in order if shares[i] > least]
    return found


def failures(training: Training) -> list[Failure]:
    """The most harmful first."""
    bundle = training.bundle
    usual = np.array([sensor.error or np.nan for sensor in bundle.virtual])
    found = []
    for sensor, loss in zip(bundle.physical, training.losses, strict=True):
        growth = loss.errors / usual
        unknown = [bundle.virtual[i].name for i in np.flatnonzero(np.isinf(loss.errors))]
        harmed = (i for i in np.argsort(-growth) if NOTICEABLE < growth[i] < np.inf)
        worse = [(bundle.virtual[i], loss.errors[i]) for i in harmed]
        measured = not np.isnan(loss.errors).all()
        found.append(Failure(sensor, loss.stand_in_error, unknown, worse, measured))
    return sorted(found, key=lambda failure: (-len(failure.unknown), -len(failure.worse)))
