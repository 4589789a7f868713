"""Between a fleet's bundle, which stacks its arrays, and the profile of one asset in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge.bundle import Bundle
from edge.estimator import Estimator
from edge.fleet import OWN_FIELDS, Fleet, Role
from edge.monitor.model import MonitorModel
from edge.monitor.normals import Normals, narrowed, widened
from edge.sensor import Sensor


@dataclass(frozen=True)
class Profile:
    """One asset's part of a bundle. Its sensors have the statistics of its own history."""

    physical: tuple[Sensor, ...]
    virtual: tuple[Sensor, ...]
    correction: np.ndarray
    validation_correction: np.ndarray  # fitted without the held-out rows
    estimator: Estimator  # only its `OWN_FIELDS` count
    monitor: MonitorModel  # of `physical`


def profile_in(bundle: Bundle, profile: int) -> Profile:
    """One of the profiles of a fleet's bundle."""
    assert bundle.fleet
    return Profile(
        physical=bundle.physical_of(profile),
        virtual=bundle.virtual_of(profile),
        correction=bundle.fleet.corrections[profile],
        validation_correction=bundle.fleet.corrections[profile],
        estimator=bundle.fleet.estimator(bundle.estimators[0], profile),
        monitor=narrowed(bundle.fleet.normals.of(profile)),
    )


def with_profiles(
    bundle: Bundle,
    newcomer: Profile,
    members: Mapping[str, Profile],
    evidence: np.ndarray,
    *,
    reorder: bool = True,
) -> Bundle:
    """The bundle with these profiles, whose estimators are of `bundle.estimated` in that order.

    Its sensors are put in a new order if `reorder`, as the roles in the profiles require.
    """
    profiles = [newcomer, *members.values()]
    inputs = bundle.model_inputs
    estimated = bundle.estimated
    kept = {sensor.name for profile in profiles for sensor in profile.physical}
    if not reorder:
        kept = {sensor.name for sensor in bundle.physical}
    order = sorted(range(len(estimated)), key=lambda index: estimated[index].name not in kept)
    sensors = _with_habits((*inputs, *(estimated[index] for index in order)), profiles)
    column = {sensor.name: index for index, sensor in enumerate(sensors)}
    split = len(inputs) + sum(sensor.name in kept for sensor in estimated)

    roles = np.full((len(profiles), len(sensors)), Role.ABSENT, np.int8)
    errors, tolerances = np.full((2, len(profiles), len(order)), np.nan)
    stated, unchecked = np.zeros((2, len(profiles), len(order)), bool)
    monitors = []
    for row, profile in enumerate(profiles):
        watched = [column[sensor.name] for sensor in profile.physical]
        roles[row, watched] = Role.PHYSICAL
        monitors.append(widened(profile.monitor, watched, split))
        for sensor in profile.virtual:
            roles[row, column[sensor.name]] = Role.VIRTUAL
            at = row, column[sensor.name] - len(inputs)
            errors[at], tolerances[at] = sensor.error, sensor.tolerance
            stated[at], unchecked[at] = sensor.held_to_tolerance, sensor.unchecked
    estimators = [profile.estimator.only(order) for profile in profiles]
    fleet = Fleet(
        names=tuple(members),
        roles=roles,
        errors=errors,
        tolerances=tolerances,
        stated=stated,
        unchecked=unchecked,
        corrections=np.stack([profile.correction for profile in profiles]),
        calibrations={
            name: np.array([getattr(each, name) for each in estimators], kind)
            for name, kind in OWN_FIELDS.items()
        },
        normals=Normals.stack(monitors),
        evidence=evidence,
    )
    # A sensor that newcomers lack has no error at the top level, as it has none in their profile.
    virtual = tuple(fleet.as_virtual(0, c, sensors[c]) for c in range(split, len(sensors)))
    return replace(
        bundle,
        physical=sensors[:split],
        virtual=virtual,
        estimators=(fleet.estimator(bundle.estimators[0].only(order), 0),),
        monitor=monitors[0],
        fleet=fleet,
    )


def _with_habits(sensors: Sequence[Sensor], profiles: Sequence[Profile]) -> tuple[Sensor, ...]:
    """The sensors with limits wide enough that nothing which a member has done looks faulty."""
    alike = {sensor.name: [sensor] for sensor in sensors}
    for profile in profiles:
        for sensor in (*profile.physical, *profile.virtual):
            alike[sensor.name].append(sensor)
    widest = []
    for each in alike.values():
        seen = [value for sensor in each for value in sensor.seen]
        widest.append(
            replace(
                each[0],
                seen=(min(seen), max(seen)) if seen else (),
                non_negative=all(sensor.non_negative for sensor in each),
                large_step=max(sensor.large_step for sensor in each),
                usual_run=max(sensor.usual_run for sensor in each),
                longest_rest=max(sensor.longest_rest for sensor in each),
                error=None,
                tolerance=None,
                held_to_tolerance=False,
                unchecked=False,
            )
        )
    return tuple(widest)
