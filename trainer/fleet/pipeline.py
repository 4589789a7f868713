"""Trains a fleet: a shared model from a sample of its assets, and then each asset by itself.

No step holds more than the sample, or one asset for each worker. Every step is deterministic, so
one seed gives one bundle wherever the work is done.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from edge.bundle import Bundle
from edge.engine.runtime import Model
from edge.errors import InputError
from edge.events import iso_time
from trainer.calibration.assemble import BundlePair, watched_constant
from trainer.dataset.constraints import Constraints, resolve
from trainer.dataset.options import Options, Progress
from trainer.dataset.prepare import Dataset, prepare
from trainer.dataset.roles import training_dataset
from trainer.fleet.correction import MIN_ROWS, SharedModel
from trainer.fleet.inputs import choose_inputs
from trainer.fleet.member import Member, train_member
from trainer.fleet.profiles import Profile, profile_in, with_profiles
from trainer.fleet.relearning import bundle_of_one, relearn, shared_model_of, typical_errors
from trainer.fleet.sample import Sample, draw_sample, read_asset
from trainer.fleet.shared import fit_shared, newcomer_profile
from trainer.fleet.workers import Workers
from trainer.history.asset import Asset
from trainer.history.census import FleetNotes
from trainer.history.fleet import FleetHistory
from trainer.history.table import UNNAMED_ASSET, History, Note, counted
from trainer.retraining.carry_over import check_options
from trainer.selection.choose import Selection

PROGRESS_STEPS = 10  # lines of progress while the assets are trained


@dataclass(frozen=True)
class TrainedFleet:
    """The bundle, and what a report needs."""

    bundles: BundlePair
    members: tuple[Member, ...]
    sample: Dataset
    constraints: Constraints  # of the fleet as a whole
    selection: Selection  # `physical` holds the shared model's inputs
    notes: tuple[Note, ...]
    length: float  # the seconds that the whole history covers


def long_enough(fleet: FleetHistory) -> list[Asset]:
    """The assets that can become members. The others are served as newcomers."""
    return [asset for asset in fleet.assets if asset.frames >= MIN_ROWS and asset.sensors]


def train_fleet(
    fleet: FleetHistory, options: Options, progress: Progress, workers: Workers
) -> TrainedFleet:
    """At least one of the assets must be `long_enough`."""
    progress(f"Sampling {counted(len(fleet.assets), 'asset')}")
    history = draw_sample(fleet, options.seed, options.fleet, workers)
    sample = Sample.of(training_dataset(history, options))
    # A sensor that must go in any asset cannot be an input.
    choices = (pair for own in fleet.shared.asset_choices.values() for pair in own.items())
    going = {name for name, choice in choices if choice.role == "emulate"} & {*sample.history.names}
    fleet_options = replace(options, emulate=(*options.emulate, *sorted(going)))
    constraints = resolve(sample, fleet_options)
    assets = _with_sensors_in_use(fleet, {*sample.history.names})

    progress("Choosing the sensors that every asset keeps")
    selection = choose_inputs(sample, constraints, fleet_options, workers)
    inputs, names = selection.physical, np.array(sample.history.names, object)
    common = _common_sensors(assets, {*names[inputs]})

    progress(
        f"Fitting a shared model of {len(names) - len(inputs)} sensors to {len(inputs)} others"
    )
    shared, errors = fit_shared(sample, inputs, np.isin(names, sorted(common)), options, workers)
    work = partial(_train, shared, options, _named(fleet.shared))
    profiles, members = _each(workers.map(work, assets), len(assets), progress)
    if len(members) == 1:  # no other member was there to leave out, so nothing was measured
        errors = np.full(len(errors), np.nan)

    progress("Fitting the monitor for assets that the bundle does not name")
    newcomer = newcomer_profile(sample, shared, errors, common, list(profiles.values()), options)
    assert shared.estimator
    bundle = Bundle(
        period=history.period,
        timezone=history.timezone,
        physical=shared.inputs,
        virtual=shared.estimated,
        estimators=(shared.estimator,),
        monitor=newcomer.monitor,
        training=_facts(fleet, members, options),
        constant=tuple(map(watched_constant, sample.history.constant)),
    )
    bundles = _bundles(bundle, shared, newcomer, profiles)
    notes = (*sample.history.notes, *_notes(fleet, members))
    return TrainedFleet(bundles, members, sample, constraints, selection, notes, fleet.length)


def retrain_fleet(
    fleet: FleetHistory, old: Bundle, options: Options, progress: Progress, workers: Workers
) -> TrainedFleet:
    """Keeps the shared model of `old`, a fleet's bundle, and each member that has no history."""
    assert old.fleet
    check_options(fleet.shared, old, options)
    assets, options = long_enough(fleet), replace(options, previous=None)
    if not assets:
        raise InputError(f"too few rows: no asset has the {MIN_ROWS} that training needs")
    if any(asset.name == UNNAMED_ASSET for asset in assets) and not old.profile(UNNAMED_ASSET):
        raise InputError(
            "--from: the bundle is a fleet's, but some readings name no asset; name each file "
            "after its asset and give --asset-files, or give --asset-column"
        )
    items = ((asset, bundle_of_one(old, asset.name)) for asset in assets)
    work = partial(_relearn, typical_errors(old), options, _named(fleet.shared))
    profiles, members = _each(workers.map(work, items), len(assets), progress)
    notes = tuple(_notes(fleet, members))
    if not profiles:
        reasons = "; ".join(f"{note.subject} {note.problem}".strip() for note in notes)
        raise InputError(
            f"--from: nothing to learn: {reasons}. Add readings from when those sensors were "
            "plugged in, or train afresh if the asset never had them"
        )
    members = tuple(member for member in members if member.name in profiles)
    for name in set(old.fleet.names) - profiles.keys():
        profiles[name] = profile = profile_in(old, old.profile(name))
        members += (
            Member(
                name,
                rows=0,
                errors={s.name: s.error for s in profile.virtual if s.error is not None},
                tolerances={s.name: s.tolerance for s in profile.virtual if s.tolerance},
                carried=tuple(sensor.name for sensor in profile.virtual),
            ),
        )
    members = tuple(sorted(members, key=lambda member: member.name))
    profiles = {member.name: profiles[member.name] for member in members}
    made = {key: old.training[key] for key in ("method", "regressor") if key in old.training}
    bundle = replace(old, training=_facts(fleet, members, options) | made)
    bundles = _bundles(bundle, shared_model_of(old), profile_in(old, 0), profiles)

    history = draw_sample(fleet, options.seed, options.fleet, workers)
    history = history.only(list(range(len(old.sensors))))
    sample = Sample.of(prepare(history, {sensor.name: sensor for sensor in old.sensors}))
    selection = Selection(np.arange(len(old.model_inputs)), np.arange(len(old.sensors)), {})
    constraints = replace(resolve(sample, Options()), reasons={})
    notes = (*fleet.notes, *notes)
    return TrainedFleet(bundles, members, sample, constraints, selection, notes, fleet.length)


def _train(
    shared: SharedModel, options: Options, named: tuple[Note, ...], asset: Asset
) -> tuple[Profile, Member]:
    return train_member(shared.dataset(replace(read_asset(asset), notes=named)), shared, options)


def _relearn(
    typical: np.ndarray, options: Options, named: tuple[Note, ...], item: tuple[Asset, Bundle]
) -> tuple[Profile | None, Member]:
    return relearn(replace(read_asset(item[0]), notes=named), item[1], typical, options)


def _named(history: History) -> tuple[Note, ...]:
    """A note for every column, used or not, so that a glob which matches one is no mistake."""
    subjects = dict.fromkeys((*history.names, *(note.subject for note in history.notes)))
    return tuple(Note(subject, "", "") for subject in subjects)


def _each(
    results: Iterable[tuple[Profile | None, Member]], count: int, progress: Progress
) -> tuple[dict[str, Profile], tuple[Member, ...]]:
    progress(f"Training each of {counted(count, 'asset')}")
    profiles, members = {}, []
    for done, (profile, member) in enumerate(results, 1):
        if profile:
            profiles[member.name] = profile
        members.append(member)
        if done % max(count // PROGRESS_STEPS, PROGRESS_STEPS) == 0:
            progress(f"{done:,} of {count:,} are done")
    return profiles, tuple(members)


def _with_sensors_in_use(fleet: FleetHistory, names: set[str]) -> list[Asset]:
    """The assets that are long enough, each without the sensors that are left out of it."""
    assets = []
    for asset in long_enough(fleet):
        choices = fleet.shared.asset_choices.get(asset.name, {})
        ignored = {name for name, choice in choices.items() if choice.role == "ignore"}
        if not (sensors := asset.sensors & names - ignored):
            raise InputError(
                f'asset "{asset.name}": all its sensors are ignored or have too few readings; '
                "leave it out of the history"
            )
        assets.append(replace(asset, sensors=sensors))
    return assets


def _common_sensors(assets: Sequence[Asset], inputs: set[str]) -> frozenset[str]:
    """Those that all assets have. If they include no input, those of the longest history."""
    common = frozenset.intersection(*(asset.sensors for asset in assets))
    if common & inputs:
        return common
    return max(assets, key=lambda asset: (bool(asset.sensors & inputs), asset.frames)).sensors


def _bundles(
    bundle: Bundle, shared: SharedModel, newcomer: Profile, profiles: dict[str, Profile]
) -> BundlePair:
    assert shared.evidence is not None
    final = with_profiles(bundle, newcomer, profiles, shared.evidence)
    assert final.fleet
    (estimator,), everyone = final.estimators, (newcomer, *profiles.values())
    outputs = Model(shared.validation_model)(estimator.test_features)
    corrections = np.stack([profile.validation_correction for profile in everyone])
    validation = replace(
        final,
        estimators=(replace(estimator, model=shared.validation_model, test_outputs=outputs),),
        fleet=replace(final.fleet, corrections=corrections),
    )
    return BundlePair(final, validation, np.zeros(0, bool))


def _facts(fleet: FleetHistory, members: Sequence[Member], options: Options) -> dict[str, object]:
    facts: dict[str, object] = {
        "method": options.method,
        "regressor": options.regressor,
        "seed": options.seed,
        "rows": sum(asset.frames for asset in fleet.assets),
    }
    if fleet.shared.timed:
        start, end = min(a.start for a in fleet.assets), max(a.end for a in fleet.assets)
        facts |= {"from": iso_time(start), "to": iso_time(end)}
    reasons = Counter(why.partition(" (")[0] for member in members for why in member.provisional)
    if reasons:
        facts["provisional"] = [f"{why} (in {counted(n, 'asset')})" for why, n in reasons.items()]
    return facts


def _notes(fleet: FleetHistory, members: Sequence[Member]) -> FleetNotes:
    notes, names = FleetNotes(), {member.name for member in members}
    for member in members:
        notes.add(member.name, member.notes)
    for asset in fleet.assets:
        if asset.name not in names:
            notes.add(asset.name, [Note("", f"under {MIN_ROWS} rows", "served as a new asset")])
    return notes
