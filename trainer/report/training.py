"""The result of a training run: its bundle (the models), a table of decisions, and `report.html`.

Physical sensors stay plugged in; virtual ones are estimated from them.
"""

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from edge.bundle import Bundle
from trainer.calibration.assemble import BundlePair
from trainer.calibration.monitor.incidents import Incident, incidents
from trainer.calibration.validation import HeldOut, Outage, replay_held_out, simulate_outages
from trainer.dataset.constraints import Constraints
from trainer.dataset.imputation import moments
from trainer.dataset.options import Options
from trainer.dataset.prepare import Dataset
from trainer.dataset.tuning import SpareSettings
from trainer.export.folder import write_bundle
from trainer.fleet.member import Member
from trainer.fleet.pipeline import TrainedFleet
from trainer.history.summary import duration, overview
from trainer.history.table import History, Note, counted
from trainer.regression.dead_time import dead_times
from trainer.report import comparison, decision, fleet_decisions, fleet_page
from trainer.report.axes import Scale, Tick, Timeline
from trainer.report.business_case import BusinessCase, work_items
from trainer.report.clusters import picture
from trainer.report.markup import fill
from trainer.report.traces import MAX_TRACES, Trace, Traces
from trainer.retraining.findings import Retraining
from trainer.selection.choose import Selection
from trainer.selection.pca import correlation

_DECISION_COLUMNS: dict[str, pl.DataType | type[pl.DataType]] = {
    **dict.fromkeys(("sensor", "device", "role", "decision", "unit", "remark"), pl.String),
    **dict.fromkeys(("error", "tolerance", "old_error", "stand_in_error"), pl.Float64),
    "checks": pl.String,
    "unchecked_inputs": pl.List(pl.String),
    "comparison": pl.String,
}


@dataclass(frozen=True, repr=False)
class Training:
    """What `train` found: a bundle, and the evidence for it."""

    bundle: Bundle
    history: History  # the recorded readings, without the sensors that were left out
    held_out: HeldOut  # readings and estimates on the validation rows
    # By number of sensors kept: the mean, over the others, of RMS error / standard deviation.
    # It comes from the simpler model that chose the sensors, so may differ from measured errors.
    curve: dict[int, float]
    clusters: dict[str, int]  # each sensor's cluster of related sensors
    correlation: np.ndarray  # [sensors, sensors] in the order of `clusters`
    outages: tuple[Outage, ...]  # the errors when each physical sensor's failure is simulated
    ranges: dict[str, tuple[float, float]]  # of each physical sensor, within which the errors hold
    reasons: dict[str, str] = field(default_factory=dict)  # why a sensor had to stay physical
    provisional: tuple[str, ...] = ()  # reasons to test the estimates live before unplugging
    notes: tuple[Note, ...] = ()  # what was wrong with the data
    # By physical sensor: the multiple of all the tolerances at which it is expected to go too.
    frees_at: dict[str, float] = field(default_factory=dict)
    retraining: Retraining | None = None
    incidents: tuple[Incident, ...] = ()
    # By spare: the input that the gateway checks against it, which is why it stays physical.
    spares: dict[str, str] = field(default_factory=dict)
    # By estimate: the inputs whose bias would spoil it without the gateway noticing.
    unchecked_inputs: dict[str, list[str]] = field(default_factory=dict)
    suggestions: tuple[decision.Suggestion, ...] = ()  # if nothing can go: what would free some
    # The assets of a fleet. `history` and the evidence above are then of a sample of their rows.
    members: tuple[Member, ...] = ()
    length: float = 0.0  # the seconds that a fleet's whole history covers
    spare_settings: SpareSettings = SpareSettings()  # noqa: RUF009

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        constraints: Constraints,
        selection: Selection,
        bundles: BundlePair,
        held_out: HeldOut,
        retraining: Retraining | None,
        options: Options,
    ) -> "Training":
        """Gathers the evidence from the results of the pipeline's steps."""
        history, count = dataset.history, len(dataset.sensors)
        return cls(
            bundle=bundles.final,
            history=history,
            held_out=held_out,
            curve=selection.curve,
            clusters=dict(zip(history.names, selection.clusters.tolist(), strict=True)),
            correlation=correlation(moments(dataset.channels)[1][:count, :count]),
            outages=simulate_outages(dataset, bundles.validation),
            ranges=dataset.ranges(selection.physical),
            reasons={} if retraining else constraints.reasons,
            provisional=tuple(bundles.final.training.get("provisional", ())),
            notes=history.notes + dataset.notes,
            frees_at={history.names[index]: at for index, at in selection.frees_at.items()},
            retraining=retraining,
            incidents=retraining.incidents
            if retraining
            else tuple(
                incidents(
                    dataset, selection.physical, bundles.suspect, named=len(history.asset_names) > 1
                )
            ),
            spares=_spares(history, constraints, selection),
            unchecked_inputs=decision.unchecked_inputs(bundles.final, options.search.spares),
            suggestions=_suggestions(dataset, selection.would_free),
        )

    @classmethod
    def of_fleet(cls, trained: TrainedFleet, options: Options) -> "Training":
        """As `of`, from the results of a fleet's pipeline."""
        sample, selection, bundle = trained.sample, trained.selection, trained.bundles.final
        history, count = sample.history, len(sample.sensors)
        return cls(
            bundle=bundle,
            history=history,
            held_out=replay_held_out(sample, trained.bundles.validation),
            curve=selection.curve,
            clusters=dict(zip(history.names, selection.clusters.tolist(), strict=True)),
            correlation=correlation(moments(sample.channels)[1][:count, :count]),
            outages=(),
            ranges=sample.ranges(selection.physical),
            reasons=trained.constraints.reasons,
            provisional=tuple(bundle.training.get("provisional", ())),
            notes=trained.notes,
            frees_at={history.names[index]: at for index, at in selection.frees_at.items()},
            incidents=tuple(each for member in trained.members for each in member.incidents),
            spares=_spares(history, trained.constraints, selection),
            members=trained.members,
            length=trained.length,
            spare_settings=options.search.spares,
        )

    def __repr__(self) -> str:
        options = " ".join(suggestion.option for suggestion in self.suggestions)
        could_go = f" Some could go with {options}" * bool(options)
        warnings = "".join(f" Warning: {warning}" for warning in self.warnings)
        return f"<Training: {self.headline}{could_go}{warnings}>"

    @property
    def retrainings(self) -> dict[str, Retraining]:
        """After a fleet's retraining, each retrained member's; a single plant's is under ""."""
        found = {member.name: member.retraining for member in self.members} | {"": self.retraining}
        return {name: retraining for name, retraining in found.items() if retraining}

    @property
    def warnings(self) -> list[str]:
        """What to look into before a retrained bundle is put to use."""
        return [
            f"{asset}: {warning}" if asset else warning
            for asset, retraining in self.retrainings.items()
            for warning in retraining.warnings
        ]

    @property
    def comparison(self) -> list[str]:
        """After a retraining, sentences on how this bundle compares with the old one."""
        return comparison.sentences(self.retrainings)

    @property
    def headline(self) -> str:
        """The advice in one sentence."""
        if self.members:
            return fleet_decisions.headline(self.bundle, self.members)
        return decision.headline(self.bundle, bool(self.provisional))

    @property
    def remarks(self) -> dict[str, str]:
        """Why a physical sensor stays, unless it is simply that the tolerances need it."""
        return {
            name: f"spare: checks {other}" for name, other in self.spares.items()
        } | self.reasons

    @property
    def business_case(self) -> BusinessCase:
        """What each device's decision saves."""
        items = work_items(self.bundle, self.history, self.members, self.frees_at)
        if self.members:
            return BusinessCase(items, [each.name for each in self.members if each.provisional])
        return BusinessCase(items, provisional=[""] if self.provisional else [])

    def work_list(self) -> bytes:
        """`worklist.csv`: a row for each device of each asset."""
        return self.business_case.work_list()

    def save(self, folder: Path | str) -> None:
        """Writes the bundle and its report, as `softgauge train -o` does."""
        write_bundle(self, folder)

    def decisions(self) -> pl.DataFrame:
        """A row for each sensor, physical ones first. Errors are RMS, in the sensor's unit.

        `role` is "physical" or "virtual". `decision` is "keep", "can go" ("may go after a shadow
        run" if the training is provisional), or "emulated": estimated, but on a device with a
        sensor that is over its tolerance or unchecked. After a retraining, "carried over" means
        that a sensor keeps its old model, and "unchecked" that no true reading has confirmed that
        model since the plant drifted. `old_error` is the old model's error, and `stand_in_error`
        that of the estimate which replaces a physical sensor if it fails. `checks` names the input
        that a spare is kept for, and `unchecked_inputs` those whose bias would go unnoticed.
        `comparison` says whether a retraining's new model was "better" than the old, "the same",
        "worse" or "not compared".

        A fleet has a row for each sensor of each asset, which is named in a first column, `asset`.
        A sensor that is kept in an asset has the error that its estimate would have had there.
        """
        bundle, retraining = self.bundle, self.retraining
        if self.members:
            return pl.concat(map(self._decisions_of, self.members))
        rows: list[dict[str, object]] = [
            {
                "role": "physical",
                "decision": "keep",
                "remark": self.remarks.get(sensor.name),
                "checks": self.spares.get(sensor.name),
                "stand_in_error": outage.stand_in_error,
            }
            for sensor, outage in zip(bundle.physical, self.outages, strict=True)
        ]
        can_go = {s.name for d in decision.devices(bundle.virtual) if d.can_go for s in d.sensors}
        verdict = decision.verdict(bool(self.provisional))
        for sensor in bundle.virtual:
            remark = None
            if retraining and sensor.name in retraining.carried:
                remark = "carried over" + ", unchecked" * sensor.unchecked
            elif not decision.within_tolerance(sensor):
                remark = "not measured" if sensor.error is None else "over its tolerance"
            rows.append(
                {
                    "role": "virtual",
                    "decision": verdict if sensor.name in can_go else "emulated",
                    "remark": remark,
                    "error": sensor.error,
                    "tolerance": sensor.tolerance,
                    "old_error": retraining.old_errors.get(sensor.name) if retraining else None,
                    "comparison": retraining.sensors[sensor.name].verdict if retraining else None,
                    "unchecked_inputs": self.unchecked_inputs.get(sensor.name),
                }
            )
        for sensor, row in zip(bundle.sensors, rows, strict=True):
            row.update(sensor=sensor.name, device=sensor.device or None, unit=sensor.unit or None)
        return pl.DataFrame(rows, schema=_DECISION_COLUMNS).fill_nan(None)

    def _decisions_of(self, member: Member) -> pl.DataFrame:
        rows = fleet_decisions.rows(self.bundle, member, self.remarks, self.spare_settings)
        with_checks = [row | {"checks": self.spares.get(str(row["sensor"]))} for row in rows]
        return pl.DataFrame(with_checks, schema={"asset": pl.String, **_DECISION_COLUMNS})

    def render(self) -> str:
        """`report.html`: the advice and the evidence for it."""
        if self.members:
            return self._render_fleet()
        bundle, held_out, history = self.bundle, self.held_out, self.history
        timeline = Timeline(history, held_out.times, held_out.assets)
        ends = np.array([history.times.min(), history.times.max()])
        return fill(
            "training.html",
            dead_times=dead_times(self.bundle),
            training=self,
            bundle=bundle,
            headline=self.headline,
            case=self.business_case,
            noun=decision.noun(bundle),
            kept=decision.devices(bundle.physical),
            freed=decision.devices(bundle.virtual),
            tolerance_ratio=decision.tolerance_ratio,
            sources=decision.sources(bundle),
            curve=_curve(self),
            picture=picture(bundle, self.clusters, self.correlation),
            timeline=timeline,
            learnt=[timeline.moment(time) for time in ends],
            traces=_worst_first(self, timeline),
            failures=decision.failures(bundle, self.outages),
            overview=overview(history),
            notes=self.notes,
        )

    def _render_fleet(self) -> str:
        bundle, held_out, sample = self.bundle, self.held_out, self.history
        timeline, decisions = Timeline(sample, held_out.times, held_out.assets), self.decisions()
        read = [member for member in self.members if member.rows]
        ends = min(member.start for member in read), max(member.end for member in read)
        frames = counted(sum(member.rows for member in read), "frame")
        return fill(
            "fleet.html",
            training=self,
            bundle=bundle,
            history=sample,
            case=self.business_case,
            noun=decision.noun(bundle),
            assets_read=len(read),
            learnt=[timeline.moment(time) for time in ends],
            sensors=fleet_decisions.by_sensor(bundle, decisions).to_dicts(),
            newcomer_limits=fleet_decisions.newcomer_limits(bundle),
            sources=fleet_page.sources(bundle),
            unchecked=fleet_page.unchecked_inputs(decisions),
            assets=fleet_page.asset_rows(bundle, self.members, decisions),
            timeline=timeline,
            traces=fleet_page.traces(bundle, sample, held_out, timeline),
            incidents=self.incidents[: fleet_page.MAX_ROWS],
            overview=[f"{frames}, period {duration(bundle.period)}"],
            notes=self.notes,
        )


def _spares(history: History, constraints: Constraints, selection: Selection) -> dict[str, str]:
    return {
        history.names[sensor]: history.names[checked]
        for device, checked in selection.spares.items()
        for sensor in constraints.devices[device]
    }


def _suggestions(dataset: Dataset, tolerances: dict[int, float]) -> tuple[decision.Suggestion, ...]:
    found = []
    for index, tolerance in tolerances.items():
        spread = float(dataset.spreads[index])
        percent = math.ceil(100 * tolerance / spread)
        found.append(decision.Suggestion(dataset.sensors[index], percent * spread / 100, percent))
    return tuple(sorted(found, key=lambda suggestion: suggestion.percent))


@dataclass(frozen=True)
class Curve:
    """Error against the number of sensors kept. Positions are percentages of the axes."""

    points: list[tuple[float, float]]
    choice: tuple[float, float]  # the point of the chosen set of sensors
    measured: float  # the virtual sensors' mean error, in percent of their standard deviations
    across: list[Tick]  # the x axis
    up: list[Tick]  # the y axis


def _curve(training: Training) -> Curve | None:
    bundle = training.bundle
    errors = [100 * s.error / s.deviation for s in bundle.virtual if s.error is not None]
    searched = sorted((n, 100 * e) for n, e in training.curve.items() if np.isfinite(e))
    if not errors and not searched:
        return None
    measured = float(np.mean(errors)) if errors else 0.0
    points = np.array([(len(bundle.physical), measured), *searched])
    across, up = Scale(0, len(bundle.sensors)), Scale(0, 1.15 * points[:, 1].max() or 1)
    choice, *line = zip(across.percent(points[:, 0]), up.percent(points[:, 1]), strict=True)
    percentages = [Tick(at, f"{label}%") for at, label in up.ticks(6)]
    return Curve(line, choice, measured, across.ticks(12, finest=1), percentages)


def _worst_first(training: Training, timeline: Timeline) -> list[Trace]:
    held_out, sensors = training.held_out, training.bundle.virtual
    traces = Traces(timeline, sensors)
    traces.add(slice(None), held_out.truth, held_out.estimates, held_out.bands)
    compared = np.flatnonzero(np.isfinite(held_out.truth).any(axis=0)).tolist()
    order = sorted(compared, key=lambda i: -decision.tolerance_ratio(sensors[i]))
    return [traces[i] for i in order[:MAX_TRACES]]
