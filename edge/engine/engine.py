"""The engine: frames in, values and events out.

    reject invalid numbers -> hold readings -> isolate faulty sensors, detect anomalies
    -> estimate virtual sensors -> check their inputs -> quality

A stand-in is an estimate that replaces a missing or faulty physical reading.

In a fleet's bundle, each asset has its own profile (see `edge.fleet`). Every stage still has one
column for each sensor, and a sensor's readings reach only the stages of its role in that asset.

The daemon, `replay` and the trainer all drive this one class. Stages that a healthy plant does
not need are skipped, because at one frame per step the overhead of NumPy calls dominates.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from edge.batch import Batch, Rows
from edge.bundle import Bundle
from edge.engine import quality
from edge.engine.bands import InputFlaws
from edge.engine.channels import Channels
from edge.engine.holding import Held, Holding, Overdue
from edge.engine.jit import Jit
from edge.engine.past import LONGEST_DELAY, PastEstimates
from edge.engine.records import Z_90, Doubt, Frames, Quality, Results, Values
from edge.engine.settings import Settings
from edge.engine.steps import Offsets, Steps
from edge.engine.validity import Validity
from edge.engine.virtual import Estimates, VirtualSensors
from edge.events import Event, Severity
from edge.fleet import Role
from edge.memory import Memory
from edge.monitor.episodes import OpenEpisodes
from edge.monitor.flags import ConstantSensors, Tolerances
from edge.monitor.monitor import Monitor
from edge.monitor.records import Inputs, Verdict


@dataclass(frozen=True)
class _Encoded:
    """What the second stage needs of some frames, besides the monitor's findings."""

    channels: np.ndarray  # of the physical sensors' held values
    roles: np.ndarray | None  # as in `Results`


class Engine:
    """Runs one bundle for up to `capacity` assets. All that it remembers is in `memory`."""

    def __init__(self, bundle: Bundle, capacity: int = 1, settings: Settings | None = None) -> None:
        settings = settings or Settings()
        self._fleet = fleet = bundle.fleet
        self.memory = memory = Memory(capacity, fleet.profile_identity if fleet else None)
        self._physical = len(bundle.physical)
        self._inputs = start = len(bundle.model_inputs)
        self._validity = Validity(bundle.inputs)
        self._holding = Holding(bundle.physical, memory, settings.counters)
        self._overdue = Overdue(bundle.physical, bundle.period)
        self._channels = Channels(bundle.physical)
        self._input_channels = np.flatnonzero(self._channels.owners < self._inputs)
        # A counter's total cannot be recovered from its rate, nor an angle from its sine or cosine.
        self._has_no_stand_in = np.array([s.kind in ("counter", "angle") for s in bundle.physical])
        models = fleet.normals if fleet else bundle.monitor
        self.monitor = Monitor(models, bundle.physical, bundle.period, memory.section("monitor"))
        self.tolerances = Tolerances(bundle.estimated, memory.section("tolerances"))
        self._constants = ConstantSensors(bundle.constant, memory.section("constants"))
        self._published = len(bundle.sensors)
        self._models: list[tuple[VirtualSensors, slice]] = []
        for number, estimator in enumerate(each for each in bundle.estimators if each.count):
            columns, own = slice(start, start := start + estimator.count), f"model{number}"
            section = memory.section(own, by_profile=True)
            model = VirtualSensors(bundle, estimator, bundle.sensors[columns], section, settings)
            self._models.append((model, columns))
        # A fleet has one model, so there is at most one.
        self._commissioning = next((model.commissioning for model, _ in self._models), None)
        self._period, self._width = bundle.period, len(bundle.inputs)
        self._late_events: list[Event] = []  # of late readings; they go out with the next results
        estimators = [each for each in bundle.estimators if each.count] or bundle.estimators
        habits, learnt_until = bundle.monitor, max(each.learnt_until for each in estimators)
        if fleet:
            habits = fleet.normals.of(np.arange(len(fleet.roles)))
            learnt_until = fleet.calibrations["ageing_period"][:, 2:]
        self._steps = Steps(
            bundle.physical,
            habits.largest_step * habits.scales,
            learnt_until,
            memory.section("steps"),
            settings.steps,
        )
        self.jit = Jit((self._watch, self._estimate), settings.jit)
        self._most_traced = settings.jit.most_frames

    def assign(self, asset: int, name: str) -> None:
        """Gives an asset the profile for its name. Call it before the asset's state is restored."""
        if self._fleet and self.memory.profiles is not None:
            self.memory.profiles[asset] = self._fleet.profile(name)

    @property
    def past(self) -> list[PastEstimates]:
        """Each model's past estimates, if they are kept. They are not in `memory`."""
        return [model.past for model, _ in self._models if model.past]

    def keep_past(self, size: int) -> None:
        """From now on keeps the estimates that `compare_late` needs, in about `size` bytes."""
        for model, _ in self._models:
            model.keep_past(size // len(self._models))
        self.jit.clear()

    def is_virtual(self, asset: int, column: int) -> bool:
        """Whether this column of `Bundle.inputs` is a virtual sensor of the asset."""
        if not self._inputs <= column < self._published:
            return False
        profile = self.memory.profile(asset)
        return not self._fleet or bool(self._fleet.roles[profile, column] == Role.VIRTUAL)

    def compare_late(self, asset: int, now: float, time: float, column: int, value: float) -> str:
        """Takes a virtual sensor's reading of an earlier `time`. The asset's last frame was `now`.

        Returns why the reading is of no use, "late" or "repeated", or else nothing.
        """
        readings = np.full((1, self._width), np.nan)
        readings[0, column] = value
        batch, readings = self.memory.batch(np.array([asset])), self._validity.clean(readings)
        for model, columns in self._models if now - time <= LONGEST_DELAY else ():
            if np.isfinite(readings[:, columns]).any():
                outcome = model.compare_late(batch, now, time, readings[:, columns])
                if isinstance(outcome, str):
                    return outcome
                self._late_events += outcome
                return ""
        return "late"

    def published_at(self, asset: int, time: float, column: int) -> list[tuple[float, float]]:
        """The estimate of a virtual sensor that was published then and its band, if it is kept."""
        for model, columns in self._models:
            at = column - columns.start
            if column in range(columns.start, columns.stop) and model.past:
                return model.past.published(asset, time, at)
        return []

    def restart(self) -> None:
        """Marks every input as stale until its next reading."""
        self._holding.restart()

    def accept(self, asset: int) -> None:
        """Ends the asset's alarms and takes its present behaviour as normal."""
        for part in (self.monitor, self.tolerances, self._constants):
            part.accept(asset)
        if self._commissioning:
            self._commissioning.retry(asset)

    def verify(self, asset: int, sensor: int) -> None:
        """Ends the doubt about a physical sensor, which an operator has found to read correctly."""
        self._steps.end(asset, sensor)
        for model, _ in self._models if sensor < self._inputs else ():
            model.verify(asset, sensor)

    def lasting_doubts(self, asset: int) -> np.ndarray:
        """Which of `Bundle.estimated` are in a doubt that only new evidence can end."""
        offsets = self._steps.of(np.array([asset]))
        doubts = (model.lasting_doubts(asset, offsets) for model, _ in self._models)
        return np.concatenate([np.empty(0, bool), *doubts])

    def doubts(self, asset: int) -> list[Doubt]:
        """The physical sensors that are the cause of `lasting_doubts`."""
        offsets = self._steps.of(np.array([asset]))
        return [doubt for model, _ in self._models for doubt in model.doubts(asset, offsets)]

    def open_episodes(self, asset: int) -> OpenEpisodes:
        """The asset's episodes that have not ended."""
        found = self.monitor.open_episodes(asset)
        for flags in self.tolerances, self._constants:
            found |= flags.episodes.open_episodes(asset)
        for model, _ in self._models:
            found |= model.screening.open_episodes(asset)
        return found

    def shadow(self, asset: int) -> dict[str, dict[str, Any]]:
        """The measured error and the tolerance of each virtual sensor that has true readings, and
        how far its commissioning has come."""
        reports = (model.shadow.report(asset) for model, _ in self._models)
        entries: dict[str, dict] = {name: entry for each in reports for name, entry in each.items()}
        stages = self._commissioning.report(asset) if self._commissioning else {}
        for name, stage in stages.items():
            if name in entries or "error" in stage:
                entries[name] = stage | entries.get(name, {})
        return entries

    def take_news(self) -> list[tuple[int, str]]:
        """What commissioning has begun or concluded since the last call: an asset, and a line."""
        if not self._commissioning:
            return []
        news, self._commissioning.news = self._commissioning.news, []
        return news

    def step(self, frames: Frames) -> Results:
        """The results of any number of frames of any mix of assets."""
        frames, count = frames.grouped(), len(frames.assets)
        batch = self.memory.batch(frames.assets)
        run: Callable[[Batch, Frames], tuple] = self._run_stages
        # Frames with the same number in `parts` run together. Traced frames run one at a time.
        parts = self._commissioning.parts(batch, frames.readings) if self._commissioning else []
        if not parts and count <= self._most_traced:
            run, parts = self.jit, list(range(count))
        if not any(parts):
            (results,) = run(batch, frames)
        else:
            pieces = (frames.only(np.equal(parts, part)) for part in sorted(set(parts)))
            results = _merged([run(self.memory.batch(each.assets), each)[0] for each in pieces])
        if self._late_events or results.events:
            events, self._late_events = self._late_events + results.events, []
            results.events[:] = sorted(events, key=lambda e: (e.asset, e.time))
        return results

    def _run_stages(self, batch: Batch, frames: Frames) -> tuple[Results]:
        """A step has two stages, since tracing it whole would need far more paths."""
        return self._estimate(batch, *self._watch(batch, frames))

    def _watch(
        self, batch: Batch, frames: Frames
    ) -> tuple[Frames, _Encoded, Held, Inputs, Verdict]:
        """The first stage: what the physical sensors read, and what the monitor makes of it.

        The frames lose the numbers that are not readings. In a fleet, they keep only those of each
        asset's virtual and constant sensors.
        """
        physical, readings = self._physical, self._validity.clean(frames.readings)
        of_physical, roles = readings[:, :physical], None
        if self._fleet:
            roles = np.broadcast_to(batch.own(self._fleet.roles), (batch.size, self._published))
            of_physical = np.where(roles[:, :physical] == Role.PHYSICAL, of_physical, np.nan)
            readings = readings.copy()
            readings[:, : self._published][roles != Role.VIRTUAL] = np.nan
        held = self._holding.step(batch, frames.clocks, of_physical)
        channels = self._channels.encode(held.levels)
        inputs, verdict = self.monitor.step(
            batch,
            frames.times,
            held.elapsed,
            held.levels,
            channels[:, :physical],
            held.fresh,
            frames.muted,
        )
        return replace(frames, readings=readings), _Encoded(channels, roles), held, inputs, verdict

    def _estimate(
        self,
        batch: Batch,
        frames: Frames,
        encoded: _Encoded,
        held: Held,
        inputs: Inputs,
        verdict: Verdict,
    ) -> tuple[Results]:
        """The second stage: the virtual sensors, and the quality of every value."""
        times, physical, elapsed = frames.times, self._physical, held.elapsed
        readings, channels, roles = frames.readings, encoded.channels, encoded.roles
        stand_ins, excess = inputs if inputs.substituted.any() else None, None
        if stand_ins:
            excess = np.where(self._has_no_stand_in, np.nan, channels[:, :physical] - inputs.values)
            channels = np.where(inputs.substituted[:, self._channels.owners], 0, channels)
            channels[:, :physical] = inputs.values
        errors = self._overdue.errors(held, frames.unconfirmed, inputs.substituted)
        flaws = InputFlaws(stand_ins, errors, frames.doubtful_clock, excess)
        if roles is not None:
            # An input that the asset lacks is at the fleet's mean, as it was in training.
            present = roles[:, : self._inputs] == Role.PHYSICAL
            known = present[:, self._channels.owners[self._input_channels]]
            channels = np.where(known, channels[:, self._input_channels], 0.0)
            flaws = flaws.of_inputs(present)

        parts = [
            model.step(
                batch,
                times,
                elapsed,
                verdict.periods,
                channels,
                flaws,
                readings[:, columns],
                frames.muted,
            )
            for model, columns in self._models
        ]
        estimates = _side_by_side([part.own.values for part in parts], batch.size, float)
        unusable = inputs.substituted | (errors.variances > 0) if errors else inputs.substituted
        periods = np.maximum(verdict.periods, elapsed / self._period)
        scores = np.where(unusable, np.nan, inputs.values)
        rules_out = partial(self._rules_out, batch, parts)
        offsets = self._steps.step(batch, times, periods, scores, rules_out)
        # An anomaly may be any change in the plant, so it says nothing of which relations hold.
        alarmed = verdict.severities[:, 0] > Severity.LOW
        self._add_episodes(batch, times, readings, parts, estimates, verdict)

        measured, substituted = self._physical_values(held, stand_ins)
        weak = substituted
        if errors:
            weak = weak | (overdue := errors.variances > 0)
            bands = np.where(overdue, self._overdue.bands(held, errors), measured.bands)
            measured = Values(measured.values, bands)
        if offsets is not None:
            measured, disputed = self._disputed(batch, parts, offsets, measured)
            weak = weak | disputed
        doubtful = substituted & verdict.extrapolating[:, None]
        columns, warming = [(*measured, quality.of_values(measured, weak, doubtful))], []
        for (model, _), part in zip(self._models, parts, strict=True):
            rated = model.rate(batch, part, offsets, alarmed)
            columns.append((*part.published, rated.qualities))
            warming.append(rated.only_warming_up)
            if model.commissioning:
                calm = verdict.severities.max(axis=1) == 0
                model.commission(batch, part, readings, offsets, alarmed, calm)
        warming_up = _side_by_side(warming, batch.size, bool)
        values, bands, qualities = (
            np.concatenate(arrays, axis=1) for arrays in zip(*columns, strict=True)
        )
        facts = inputs.substituted, warming_up, verdict.extrapolating
        if roles is None:
            of_frames = quality.of_frames(qualities, estimates, *facts)
        else:
            virtual = roles[:, self._inputs :] == Role.VIRTUAL
            estimates = np.where(virtual, estimates, np.nan)
            in_use = np.hstack((roles[:, :physical] == Role.PHYSICAL, virtual))
            of_frames = quality.of_fleet_frames(qualities, estimates, *facts, in_use)
            values, bands = (self._by_role(each, virtual, np.nan) for each in (values, bands))
            qualities = self._by_role(qualities, virtual, Quality.UNKNOWN)
        results = Results(
            assets=batch.assets,
            times=times,
            values=values,
            bands=bands,
            estimates=estimates,
            residuals=inputs.residuals,
            substituted=substituted,
            qualities=qualities,
            quality=of_frames,
            score=verdict.score,
            drift_score=verdict.drift_score,
            severity=verdict.severities.max(axis=1),
            anomaly=verdict.anomaly,
            drift=verdict.drift,
            fault=verdict.fault,
            events=verdict.events,
            roles=roles,
        )
        return (results,)

    def _by_role(self, both: np.ndarray, virtual: np.ndarray, absent: float) -> np.ndarray:
        """One column for each sensor, from those of the physical and then the estimated ones."""
        merged = np.full((len(both), self._published), absent, both.dtype, like=both)
        merged[:, : self._physical] = both[:, : self._physical]
        estimated = merged[:, self._inputs :]
        estimated[:] = np.where(virtual, both[:, self._physical :], estimated)
        return merged

    def _disputed(
        self, batch: Batch, parts: list[Estimates], offsets: Offsets, measured: Values
    ) -> tuple[Values, np.ndarray]:
        """The readings that have stepped and that the other inputs contradict, though the monitor
        could not isolate them. Each gets a band that reaches what those expect."""
        distances = np.zeros(offsets.sizes.shape, like=offsets.sizes)
        for (model, _), part in zip(self._models, parts, strict=True):
            of_inputs = distances[:, : self._inputs]
            np.maximum(of_inputs, model.contradicted(batch, part, offsets), out=of_inputs)
        disputed = (distances > 0) & ~(self._has_no_stand_in | np.isnan(measured.values))
        reach = np.fmax(measured.bands, distances * self._channels.deviation)
        return Values(measured.values, np.where(disputed, reach, measured.bands)), disputed

    def _rules_out(
        self, batch: Batch, parts: list[Estimates], rows: Rows, offsets: Offsets
    ) -> np.ndarray:
        impossible = np.zeros(offsets.sizes.shape, bool, like=offsets.sizes)
        for (model, _), part in zip(self._models, parts, strict=True):
            impossible[:, : self._inputs] |= model.rules_out(batch, part, rows, offsets)
        return impossible

    def _add_episodes(
        self,
        batch: Batch,
        times: np.ndarray,
        readings: np.ndarray,
        parts: list[Estimates],
        estimates: np.ndarray,
        verdict: Verdict,
    ) -> None:
        """Adds to the monitor's verdict what the readings of virtual and constant sensors show."""
        virtual = readings[:, self._inputs : self._published]
        constant = readings[:, self._published :]
        if constant.size:
            verdict.add("anomaly", *self._constants.step(batch, times, verdict.periods, constant))
        for part in parts:
            if part.screened:
                verdict.add("sensor_fault", part.screened.severity, part.screened.events)
        if any(part.screened for part in parts):
            missed = _side_by_side([part.out_of_tolerance for part in parts], batch.size, bool)
            found = self.tolerances.step(batch, times, verdict.periods, missed, virtual, estimates)
            verdict.add("drift", *found)

    def _physical_values(self, held: Held, stand_ins: Inputs | None) -> tuple[Values, np.ndarray]:
        """Each physical sensor's reading or else its stand-in, and which of them are replaced."""
        shape = held.readings.shape
        if not stand_ins:
            bands = np.full(shape, np.nan, like=held.readings)
            return Values(held.readings, bands), np.zeros(shape, bool)
        # A counter's total is valid even while its rate is not yet known.
        replaced = stand_ins.substituted & (np.isnan(held.readings) == np.isnan(held.levels))
        unknown = replaced & (stand_ins.unknown | self._has_no_stand_in)
        values = np.where(replaced, self._channels.values(stand_ins.values), held.readings)
        bands = Z_90 * stand_ins.uncertainty * self._channels.deviation
        values[unknown] = bands[unknown | ~replaced] = np.nan
        return Values(values, bands), replaced


def _merged(pieces: list[Results]) -> Results:
    """Successive results as one, grouped by asset."""
    order = np.concatenate([each.assets for each in pieces]).argsort(kind="stable")
    names = [name for name, field in vars(pieces[0]).items() if isinstance(field, np.ndarray)]
    arrays = {n: np.concatenate([getattr(each, n) for each in pieces])[order] for n in names}
    return Results(**arrays, events=[event for each in pieces for event in each.events])


def _side_by_side(arrays: list[np.ndarray], rows: int, dtype: type) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.hstack([np.empty((rows, 0), dtype), *arrays])
