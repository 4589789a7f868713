"""What a training run advises: which devices can be unplugged, and what their estimates depend on.

A bundle is the run's output. Its physical sensors stay plugged in, and its virtual ones are
estimated from them. A tolerance is the RMS error allowed in an estimate.
"""

import shlex
from dataclasses import dataclass

import numpy as np

from edge.bundle import Bundle
from edge.engine.channels import Channels
from edge.engine.parity import residual_matrix
from edge.engine.targets import Targets
from edge.sensor import Sensor
from trainer.calibration.validation import Outage
from trainer.dataset.tuning import SpareSettings
from trainer.history.table import counted
from trainer.report.markup import listed
from trainer.selection.spares import exposed

# The report names at most this many inputs of an estimate, each with at least this share in it.
MAX_SOURCES = 3
MIN_SHARE = 0.1
NOTICEABLE = 1.2  # a sensor's failure is said to harm an estimate if its error grows by this factor

Sources = dict[str, list[tuple[str, float]]]  # for each virtual sensor: inputs and their shares


@dataclass(frozen=True)
class Device:
    """Sensors that are unplugged together. An ungrouped sensor counts as one device."""

    name: str
    sensors: list[Sensor]

    @property
    def within_tolerance(self) -> bool:
        return all(map(within_tolerance, self.sensors))

    @property
    def can_go(self) -> bool:
        """An `unchecked` sensor's error dates from before the plant drifted, so is no evidence."""
        return self.within_tolerance and not any(sensor.unchecked for sensor in self.sensors)


@dataclass(frozen=True)
class Failure:
    """What becomes of the values when one physical sensor is lost."""

    sensor: Sensor
    stand_in_error: float | None  # RMS error of the estimate that replaces the lost sensor
    unknown: list[str]  # the virtual sensors that can then not be estimated
    worse: list[tuple[Sensor, float]]  # with the error then, the most harmed first
    measured: bool  # false if no virtual sensor had true readings to compare with


@dataclass(frozen=True)
class Suggestion:
    """A looser tolerance at which a sensor could go, if the rest of its device does too."""

    sensor: Sensor
    tolerance: float  # in the sensor's unit
    percent: int  # the same as a share of its spread, rounded up

    @property
    def option(self) -> str:
        """As it is typed in a shell."""
        return f"--tolerance {shlex.quote(f'{self.sensor.name}={self.percent}%')}"


def tolerance_ratio(sensor: Sensor) -> float:
    """A virtual sensor's error over its tolerance; infinite if it was not measured."""
    if sensor.error is None or not sensor.tolerance:
        return np.inf
    return sensor.error / sensor.tolerance


def within_tolerance(sensor: Sensor) -> bool:
    return tolerance_ratio(sensor) <= 1


def devices(sensors: tuple[Sensor, ...]) -> list[Device]:
    """The sensors grouped by device, in the order of each device's first sensor."""
    groups: dict[tuple[bool, str], list[Sensor]] = {}
    for sensor in sensors:
        groups.setdefault((bool(sensor.device), sensor.device or sensor.name), []).append(sensor)
    return [Device(name, members) for (_, name), members in groups.items()]


def noun(bundle: Bundle) -> str:
    """The word that the advice uses for what is kept or unplugged."""
    return "device" if any(sensor.device for sensor in bundle.sensors) else "sensor"


def verdict(provisional: bool) -> str:
    """What is said of a device whose estimates are all within tolerance."""
    return "may go after a shadow run" if provisional else "can go"


def headline(bundle: Bundle, provisional: bool) -> str:
    """The advice in one sentence.

    If `provisional`, it asks for a shadow run: comparing estimates with the real sensors first.
    """
    kept, freed = len(devices(bundle.physical)), devices(bundle.virtual)
    whole = counted(kept + len(freed), noun(bundle))
    if not freed:
        everything = f"all {whole}" if kept > 1 else f"the {noun(bundle)}"
        return f"Keep {everything}: this bundle replaces none, and only monitors."
    can_go = sum(device.can_go for device in freed)
    missed = sum(not device.within_tolerance for device in freed)
    others = "the other" + f" {len(freed):,}" * (len(freed) > 1)
    if missed == len(freed):
        return f"Keeping {kept:,} of the {whole} is too few: {others} missed the tolerance."
    counts = {
        verdict(provisional): can_go,
        "must be checked against true readings": len(freed) - can_go - missed,
        "missed the tolerance": missed,
    }
    opening = f"Keep {kept:,} of the {whole}"
    for words, count in counts.items():
        if count == len(freed):
            return f"{opening}; {others} {words}."
    parts = [f"{count:,} {words}" for words, count in counts.items() if count]
    return f"{opening}; of {others}, {listed(parts)}."


def sources(bundle: Bundle) -> Sources:
    """The inputs that each estimate mostly depends on, by their share of squared sensitivity."""
    squares = np.hstack([estimator.sensitivity for estimator in bundle.estimators]) ** 2
    all_shares = squares / np.maximum(squares.sum(axis=0), 1e-30)
    physical, found = bundle.physical, {}
    for sensor, shares in zip(bundle.virtual, all_shares.T, strict=True):
        order = np.argsort(-shares, kind="stable")[:MAX_SOURCES]
        least = min(MIN_SHARE, shares.max() / 2)
        found[sensor.name] = [(physical[i].name, shares[i]) for i in order if shares[i] > least]
    return found


def unchecked_inputs(bundle: Bundle, settings: SpareSettings) -> dict[str, list[str]]:
    """By estimate, the inputs whose bias would spoil it without the gateway noticing."""
    owners, promises = Channels(bundle.physical).owners, Targets.of(bundle.virtual).promise
    found: list[np.ndarray] = []
    for estimator in bundle.estimators:
        residuals = np.zeros(len(bundle.physical))
        np.maximum.at(residuals, owners, np.sqrt(residual_matrix(estimator.whitening)[1]))
        effects = estimator.sensitivity / promises[len(found) :][: estimator.count]
        found += list(exposed(effects, residuals, settings).T)
    return {
        sensor.name: [bundle.physical[index].name for index in np.flatnonzero(inputs)]
        for sensor, inputs in zip(bundle.virtual, found, strict=True)
        if inputs.any()
    }


def failures(bundle: Bundle, outages: tuple[Outage, ...]) -> list[Failure]:
    """The effect of losing each physical sensor, from simulated `outages`; most harmful first."""
    usual = np.array([sensor.error or np.nan for sensor in bundle.virtual])
    found = []
    for sensor, outage in zip(bundle.physical, outages, strict=True):
        growth = outage.errors / usual
        unknown = [bundle.virtual[i].name for i in np.flatnonzero(np.isinf(outage.errors))]
        harmed = (i for i in np.argsort(-growth) if NOTICEABLE < growth[i] < np.inf)
        worse = [(bundle.virtual[i], outage.errors[i]) for i in harmed]
        measured = not np.isnan(outage.errors).all()
        found.append(Failure(sensor, outage.stand_in_error, unknown, worse, measured))
    return sorted(found, key=lambda failure: (-len(failure.unknown), -len(failure.worse)))
