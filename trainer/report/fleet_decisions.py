"""What a fleet's training decided: for each asset and sensor, and summed up over the assets.

A physical sensor stays plugged in, and a virtual one is estimated. A member is an asset that the
bundle names, and a newcomer any other.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress

import polars as pl

from edge.bundle import Bundle
from edge.fleet import NEWCOMER, Role
from edge.monitor.explanation import listed
from trainer.dataset.tuning import SpareSettings
from trainer.fleet.member import Member
from trainer.history.table import counted
from trainer.report import decision

_ASSETS_NAMED = 3  # in one sentence; more are only counted


def headline(bundle: Bundle, members: Sequence[Member]) -> str:
    """The advice in one sentence."""
    counts: Counter[str] = Counter()
    for member in members:
        profile = bundle.profile(member.name)
        counts["stay"] += len(decision.devices(bundle.physical_of(profile)))
        for device in decision.devices(bundle.virtual_of(profile)):
            if device.can_go:
                counts[decision.verdict(bool(member.provisional))] += 1
            elif device.within_tolerance:
                counts["must be checked against true readings"] += 1
            else:
                counts["missed the tolerance"] += 1
    whole = f"{counted(counts.total(), decision.noun(bundle))} of {counted(len(members), 'asset')}"
    kept, others = counts.pop("stay", 0), counts.total()
    if not others:
        return f"Keep all {whole}: this bundle replaces none, and only monitors."
    parts = listed([f"{count:,} {words}" for words, count in counts.items()])
    return f"Keep {kept:,} of the {whole}; {parts}."


def rows(
    bundle: Bundle, member: Member, remarks: dict[str, str], settings: SpareSettings
) -> Iterator[dict[str, object]]:
    """The rows of `Training.decisions` for one member. `remarks` are on the model's inputs."""
    assert bundle.fleet
    profile = bundle.profile(member.name)
    physical, virtual = bundle.physical_of(profile), bundle.virtual_of(profile)
    can_go = {s.name for d in decision.devices(virtual) if d.can_go for s in d.sensors}
    columns = [[s.name for s in bundle.estimated].index(sensor.name) for sensor in virtual]
    estimator = bundle.fleet.estimator(bundle.estimators[0], profile).only(columns)
    alone = replace(
        bundle, physical=bundle.model_inputs, virtual=virtual, estimators=(estimator,), fleet=None
    )
    unchecked = decision.unchecked_inputs(alone, settings)
    compared = member.retraining.sensors if member.retraining else {}
    for sensor in (*physical, *virtual):
        name = sensor.name
        error, tolerance = member.errors.get(name), member.tolerances.get(name)
        if sensor in physical:
            role = "physical"
            verdict = "keep"
            remark = member.reasons.get(name) or remarks.get(name)
            if not remark and error is not None and tolerance is not None:
                remark = "over its tolerance here" if error > tolerance else None
        else:
            role, verdict, remark = "virtual", "emulated", None
            if name in can_go:
                verdict = decision.verdict(bool(member.provisional))
            if name in member.carried:
                remark = "carried over" + ", unchecked" * sensor.unchecked
            elif not decision.within_tolerance(sensor):
                remark = "not measured" if sensor.error is None else "over its tolerance"
        yield {
            "asset": member.name,
            "sensor": name,
            "device": sensor.device or None,
            "role": role,
            "decision": verdict,
            "unit": sensor.unit or None,
            "remark": remark,
            "error": error,
            "tolerance": tolerance,
            "old_error": member.old_errors.get(name),
            "unchecked_inputs": unchecked.get(name),
            "comparison": compared[name].verdict if name in compared else None,
        }


def newcomer_limits(bundle: Bundle) -> list[str]:
    """Sentences on the sensors that some member frees and a newcomer cannot, with the reasons."""
    assert bundle.fleet
    roles, by_reason = bundle.fleet.roles, dict[str, list[str]]()
    for sensor, newcomer, members in zip(bundle.sensors, roles[NEWCOMER], roles[1:].T, strict=True):
        if newcomer == Role.VIRTUAL or Role.VIRTUAL not in members:
            continue
        keeping = list(compress(bundle.fleet.names, members == Role.PHYSICAL))
        if newcomer == Role.ABSENT:
            reason = "it is taken to have only the sensors that all the others have"
        elif len(keeping) > _ASSETS_NAMED:
            reason = f"it keeps what any other asset keeps, here {counted(len(keeping), 'asset')}"
        elif keeping:
            reason = f"it keeps what any other asset keeps, here {listed(keeping)}"
        else:
            reason = "there were too few assets to measure the error in a new one"
        by_reason.setdefault(reason, []).append(sensor.name)
    lines = [
        f"A new asset cannot free {', '.join(names)}: {why}." for why, names in by_reason.items()
    ]
    return lines + ["Once trained in with --from, an asset gets its own decisions."] * bool(lines)


def by_sensor(bundle: Bundle, decisions: pl.DataFrame) -> pl.DataFrame:
    """A row for each sensor: how many `assets` have it, in how many it is `virtual` and can be
    `freed`, the median `error` and `tolerance` where it is virtual, and a `newcomer`'s error."""
    virtual = pl.col("role") == "virtual"
    newcomer = {sensor.name: sensor.error for sensor in bundle.virtual_of(NEWCOMER)}
    table = decisions.group_by("sensor", maintain_order=True).agg(
        pl.col("device", "unit").first(),
        pl.len().alias("assets"),
        virtual.sum().alias("virtual"),
        (virtual & (pl.col("decision") != "emulated")).sum().alias("freed"),
        pl.col("error", "tolerance").filter(virtual).median(),
    )
    errors = pl.Series("newcomer", [newcomer.get(name) for name in table["sensor"]], pl.Float64)
    return table.with_columns(errors).sort(pl.col("virtual") > 0, maintain_order=True)
