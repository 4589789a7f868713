"""The evidence in a fleet's `report.html`, by sensor and by asset (machine).

A member is an asset that the bundle names, and a newcomer any other. All share one model, whose
inputs every asset keeps. Each other sensor is virtual (estimated) only where it holds.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from edge.bundle import Bundle
from edge.fleet import Role
from trainer.calibration.validation import HeldOut
from trainer.fleet.member import Member
from trainer.history.table import History
from trainer.report import decision
from trainer.report.axes import Timeline
from trainer.report.traces import MAX_TRACES, Trace, Traces

MAX_ROWS = 300  # of a table of assets or incidents, so that the report stays small enough to mail


@dataclass(frozen=True)
class AssetRow:
    """One member, and its rows of `Training.decisions` for the sensors that have a model."""

    member: Member
    virtual: list[dict[str, object]]
    kept: list[dict[str, object]]


def asset_rows(
    bundle: Bundle, members: Sequence[Member], decisions: pl.DataFrame
) -> list[AssetRow]:
    """The members with the fewest virtual sensors come first."""
    estimated = decisions.filter(pl.col("sensor").is_in([s.name for s in bundle.estimated]))
    counts = Counter(estimated.filter(role="virtual")["asset"])
    rows = []
    for member in sorted(members, key=lambda member: counts[member.name])[:MAX_ROWS]:
        own = estimated.filter(asset=member.name)
        virtual, kept = (own.filter(role=role).to_dicts() for role in ("virtual", "physical"))
        rows.append(AssetRow(member, virtual, kept))
    return rows


def sources(bundle: Bundle) -> decision.Sources:
    """The inputs that each estimate mostly depends on, by RMS sensitivity over the members."""
    assert bundle.fleet
    own = bundle.fleet.calibrations["sensitivity"][1:].astype(float)
    estimator = replace(bundle.estimators[0], sensitivity=np.sqrt((own**2).mean(axis=0)))
    inputs, estimated = bundle.model_inputs, bundle.estimated
    return decision.sources(
        replace(bundle, physical=inputs, virtual=estimated, estimators=(estimator,), fleet=None)
    )


def unchecked_inputs(decisions: pl.DataFrame) -> list[tuple[str, list[str], int]]:
    """Each estimate that rests on unchecked inputs, those inputs, and in how many assets."""
    inputs = pl.col("unchecked_inputs")
    exposed = decisions.filter(inputs.list.len() > 0).group_by("sensor", maintain_order=True)
    return exposed.agg(inputs.explode().unique(maintain_order=True), pl.len()).rows()


def traces(bundle: Bundle, sample: History, held_out: HeldOut, timeline: Timeline) -> list[Trace]:
    """A chart for each sensor, drawn only in the assets where it is virtual."""
    sensors = bundle.estimated
    roles = np.array([bundle.roles(bundle.profile(name)) for name in sample.asset_names])
    virtual = roles[held_out.assets, len(bundle.model_inputs) :] == Role.VIRTUAL
    shown = (
        np.where(virtual, a, np.nan) for a in (held_out.truth, held_out.estimates, held_out.bands)
    )
    gathered = Traces(timeline, sensors)
    gathered.add(slice(None), *shown)
    compared = np.flatnonzero((virtual & np.isfinite(held_out.truth)).any(axis=0))
    return [gathered[index] for index in compared[:MAX_TRACES].tolist()]
