"""The monitor: measures each frame against the model, then starts and ends episodes.

    anomaly       the innovation is too large, and no single sensor explains it
    sensor fault  a plain rule fails, or one sensor explains a disagreement alone
    drift         the averages have left the trained relations, or the plant is in a new mode

A frame is scored before it is learnt, and the slow averages learn nothing of an anomaly until it
has become drift or a notice. All rows of a batch are measured at once. The rare row at which
something starts or ends is then handled by itself, and the rows after it are measured again.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from edge.batch import Batch, run_with_feedback
from edge.events import Event, EventKind, Severity
from edge.memory import Memory
from edge.monitor import explanation
from edge.monitor.episodes import Conditions, Description, Episodes, EpisodeSettings, OpenEpisodes
from edge.monitor.explanation import Explanation
from edge.monitor.filters import ANOMALY, Pace, Timing
from edge.monitor.isolation import Evidence, Isolation
from edge.monitor.measurement import Measured, Measurement
from edge.monitor.model import INNOVATION, LEVEL, MEAN_INNOVATION, SHIFT, MonitorModel
from edge.monitor.modes import TRAINED, NewModes
from edge.monitor.normals import Models
from edge.monitor.records import Inputs, Verdict
from edge.monitor.rules import Cause, Checks, Rules
from edge.sensor import Sensor
from edge.tracing.arrays import speculate

DRIFT_TIMING = EpisodeSettings(off_delay=16, repeat_within=1000)
_GROWTH = 1.5  # a score this many times its slow average is growing
_ORDINARY = 0.5  # drift is dated from when its score was last below this
_LOW, _MEDIUM = np.int8(Severity.LOW), np.int8(Severity.MEDIUM)


class _Due(NamedTuple):
    """What each frame calls for, if nothing changes before it. Arrays have a row for each."""

    anomaly: np.ndarray  # the severities that the three kinds of episode should have
    drift: np.ndarray
    faults: np.ndarray
    isolations: np.ndarray | None  # the Cause for which each sensor is newly to be left out
    drift_since: np.ndarray
    ticks: np.ndarray  # whether to look for a new mode, which is done once in a few periods
    may_have_moved: np.ndarray  # to another mode
    changes: np.ndarray  # whether any episode is to change


class Monitor:
    """Watches the physical sensors of each asset. All that it remembers is in `memory`."""

    def __init__(
        self, models: Models, sensors: Sequence[Sensor], period: float, memory: Memory
    ) -> None:
        self._models, self._settings, self._sensors = models, models.settings, sensors
        self._profile = memory.profile
        names, count, timing = [sensor.name for sensor in sensors], len(sensors), EpisodeSettings()
        self._pace = Pace(period, memory)
        self._rules = Rules(models, sensors, period, memory.section("rules"))
        self._measurement = Measurement(models, sensors, memory)
        self._isolation = Isolation(models.settings, sensors, memory.section("isolation"))
        self._modes = NewModes(models, self._measurement.gaussians, memory.section("new_modes"))
        self._anomaly = Episodes("anomaly", 1, names, memory.section("anomaly"), timing)
        self._drift = Episodes("drift", 1, names, memory.section("drift"), DRIFT_TIMING)
        self._faults = Episodes("sensor_fault", count, names, memory.section("faults"), timing)
        self._slow_excess = memory.allocate("slow_excess", 2)  # EWMAs of each score less 1
        # The last drift score taken outside an anomaly, and the time when it was last ordinary.
        self._last_drift = memory.allocate("last_drift", 2)
        self._anomalous_for = memory.allocate("anomalous_for")
        self._drift_under_for = memory.allocate("drift_under_for")
        self._samples = memory.allocate("samples")
        self._accepting = memory.allocate("accepting", dtype=bool)

    def accept(self, asset: int) -> None:
        """At its next frame, ends the asset's anomaly and drift and takes its state as normal."""
        self._accepting[asset] = self._anomaly.severity[asset, 0] or self._drift.severity[asset, 0]

    def open_episodes(self, asset: int) -> OpenEpisodes:
        """Those that have started and not ended."""
        kinds = (self._anomaly, self._drift, self._faults)
        return {key: now for kind in kinds for key, now in kind.open_episodes(asset).items()}

    def resume_episode(
        self, asset: int, kind: EventKind, sensors: list[int], cause: int = 0
    ) -> None:
        """Opens an episode that an earlier release began. A `cause` keeps its sensor left out."""
        episodes = {"anomaly": self._anomaly, "drift": self._drift}.get(kind, self._faults)
        condition = sensors[0] if episodes is self._faults else 0
        episodes.open(asset, 0.0, condition, Severity.MEDIUM, Description(sensors, ""))
        if cause:
            self._isolation.causes[asset, sensors] = cause

    def resume_accepted_mode(self, asset: int, centre: np.ndarray, current: bool) -> None:
        """Adds a mode that was accepted under an earlier release, at these z-scores."""
        model = self._model(asset)
        mode, number = model.modes_of(centre[None])[0], self._modes.add(asset, centre, 0)
        self._modes.accept(asset)
        if current:
            self._measurement.accepted_level[asset, mode] = centre - model.means[mode]
            self._enter(asset, mode, number, np.zeros(len(centre)))

    def step(
        self,
        batch: Batch,
        times: np.ndarray,
        elapsed: np.ndarray,
        readings: np.ndarray,
        scores: np.ndarray,
        fresh: np.ndarray,
        muted: np.ndarray | None = None,
    ) -> tuple[Inputs, Verdict]:
        """`readings` and their z-`scores` are NaN where stale. `fresh` ones are of this frame.

        Nothing is learnt from the frames that are `muted`.
        """
        timing = self._pace.step(batch, elapsed)
        model = self._models.of(batch.profiles)
        if batch.profiles is not None:
            # To the model, a sensor that it does not watch is always exactly at its mean.
            readings = np.where(model.watched, readings, np.nan)
            scores, fresh = np.where(model.watched, scores, 0.0), fresh | ~model.watched
        checks = self._rules.step(batch, model, timing, readings, scores / model.scales, fresh)
        size, shape = batch.size, scores.shape
        empty = partial(np.empty, like=scores)
        inputs = Inputs(*(empty(shape, kind) for kind in (float, float, float, bool, bool)))
        severities, extrapolating = empty((size, 3), np.int8), empty(size, bool)
        verdict = Verdict(timing.periods, empty(size), empty(size), severities, extrapolating, [])

        def attempt(part: Batch, rows: np.ndarray) -> tuple[np.ndarray, Callable[[int], bool]]:
            whole = part.size == size
            at = slice(None) if whole else rows
            # The bias does not learn an anomaly until that has become drift or a notice.
            alarming = part.read(self._anomaly.severity) > _LOW
            learn = ~(alarming & (part.read(self._drift.severity) == 0))[:, 0]
            frames = self._measurement.step(
                part,
                model if whole else self._models.of(part.profiles),
                timing if whole else Timing._make(each[rows] for each in timing),
                checks if whole else Checks._make(each[rows] for each in checks),
                isolated=part.read(self._isolation.causes) > 0,
                learn=learn if muted is None else learn & ~muted[at],
            )
            self._write_inputs(inputs, at, frames.out, frames.checks.scores, frames.evidence)
            due = self._assess(part, times[at], frames, verdict, at)

            def decide(row: int) -> bool:
                may_learn = muted is None or not muted[rows[row]]
                changed = self._decide(
                    frames, row, times[rows[row]], due, verdict.events, may_learn
                )
                if changed:
                    self._update_row(frames, row, inputs, verdict, int(rows[row]))
                return changed

            return due.changes | due.may_have_moved, decide

        run_with_feedback(batch, attempt)
        for numbers in inputs.values, inputs.uncertainty, inputs.residuals:
            numbers *= model.scales
        return inputs, verdict

    def _model(self, asset: int) -> MonitorModel:
        return self._models.of(self._profile(asset))

    # All rows at once

    def _assess(
        self,
        batch: Batch,
        times: np.ndarray,
        frames: Measured,
        verdict: Verdict,
        at: slice | np.ndarray,
    ) -> _Due:
        """Writes rows `at` of the verdict as things stand, and finds what is to change."""
        settings, checks, evidence = self._settings, frames.checks, frames.evidence
        sampled, periods, score = frames.timing.due, frames.timing.periods, frames.scores[ANOMALY]
        anomaly, drift = batch.read(self._anomaly.severity), batch.read(self._drift.severity)
        faults = batch.read(self._faults.severity)
        current = batch.read_at(self._modes.current, frames.modes)
        in_new_mode = self._modes.unaccepted(batch, frames.modes)
        abnormal, in_anomaly = score > 1, anomaly[:, 0] > 0
        speculate(abnormal, in_new_mode)
        samples = batch.scan(self._samples, 1.0, sampled)

        drift_score, since, level, quiet = self._drift_scores(
            batch, times, frames, abnormal, in_anomaly, in_new_mode, samples == 1
        )
        both = np.array((score, drift_score), like=score).T
        rate = sampled[:, None] / settings.bias_span
        slow = 1 + batch.scan(self._slow_excess, 1 - rate, rate * np.maximum(both - 1, 0))
        growing = both > _GROWTH * slow

        raised, calm = (abnormal & sampled) * _MEDIUM, score < settings.clear_below
        conditions = Conditions(raised[:, None], calm[:, None], growing[:, :1])
        due_anomaly = self._anomaly.due(batch, periods, conditions)
        urgent = in_new_mode | (drift_score > settings.drift_alarm)
        speculate(drifted := in_new_mode | quiet & (level > 1))
        raised = drifted * _LOW + (drifted & urgent)
        calm = quiet & (level < settings.clear_below)
        due_drift = self._drift.due(
            batch, periods, Conditions(raised[:, None], calm[:, None], growing[:, 1:])
        )
        # An alarm whose score has settled back under the limit stays open as a notice.
        under = drift_score < 1
        eased = batch.scan(self._drift_under_for, under, under * periods) > settings.settling_time
        due_drift = np.where(eased[:, None], np.minimum(due_drift, _LOW), due_drift)

        in_alarm = anomaly[:, 0] > Severity.LOW
        isolations = self._isolation.find(batch, sampled, abnormal, in_alarm, evidence, checks)
        wrong, sound = (checks.causes > 0) * _MEDIUM, checks.unheard == 0
        if (isolated := batch.read(self._isolation.causes) > 0).any():
            off, agrees = self._isolation.follow(batch, sampled, evidence, checks)
            wrong = np.maximum(wrong, off * (isolated & ~checks.unusable))
            sound = sound & (agrees | ~isolated)
        due_faults = self._faults.due(batch, periods, Conditions(wrong, sound))

        verdict.extrapolating[at] = self._extrapolating(frames, current)
        verdict.drift_score[at] = drift_score
        verdict.severities[at] = np.concatenate(
            (anomaly, drift, faults.max(axis=1, keepdims=True)), axis=1
        )
        if in_new_mode.any():
            alarming = in_new_mode & (drift[:, 0] > Severity.LOW)
            score = np.maximum(score, batch.read_at(self._modes.scores, current) * alarming)
        if faults.any():
            score = np.maximum(
                score, self._fault_scores(evidence, checks.causes, checks.unusable, faults)
            )
        verdict.score[at] = score

        ticks = sampled & (samples % settings.fast_span == 0)
        has_modes = batch.read(self._modes.status).any(axis=1)
        may_have_moved = ticks & (in_anomaly | has_modes) | abnormal & sampled & ~in_anomaly
        changes = ((due_anomaly != anomaly) | (due_drift != drift))[:, 0]
        changes |= (due_faults != faults).any(axis=1) | batch.read(self._accepting)
        if isolations is not None:
            changes |= isolations.any(axis=1)
        return _Due(
            due_anomaly, due_drift, due_faults, isolations, since, ticks, may_have_moved, changes
        )

    def _drift_scores(
        self,
        batch: Batch,
        times: np.ndarray,
        frames: Measured,
        abnormal: np.ndarray,
        in_anomaly: np.ndarray,
        in_new_mode: np.ndarray,
        first: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The published drift score, when it was last ordinary, each frame's own drift score, and
        whether that one counts. `first` marks an asset's first sample."""
        # A passing anomaly moves the averages of drift too, so the drift score is held meanwhile.
        lasting = batch.scan(self._anomalous_for, in_anomaly, in_anomaly * frames.timing.periods)
        lasting = lasting > 2 * self._settings.settling_time
        _, of_shift, of_level = frames.scores
        quiet = lasting | ~(abnormal | in_anomaly)
        level = np.maximum(np.maximum(of_shift * ~lasting, of_level), in_new_mode)
        when = np.array((quiet, quiet & (level < _ORDINARY) | first), like=level).T
        latest = np.array((level, times), like=level).T
        drift_score, since = batch.hold(self._last_drift, latest, when).T
        return np.maximum(drift_score, in_new_mode), since, level, quiet

    def _extrapolating(self, frames: Measured, current: np.ndarray) -> np.ndarray:
        """Whether each frame is unlike the history. `current` numbers the mode that it is in."""
        checks, evidence, sampled = frames.checks, frames.evidence, frames.timing.due
        low, high = evidence.model.trained_range
        doubtful = (checks.scores < low) | (checks.scores > high)
        if not sampled.all():  # only one frame a period is judged, but any jump casts doubt
            doubtful |= self._isolation.jumps(evidence) & ~sampled[:, None]
        untrained = (current != TRAINED) | frames.at_accepted_level
        return (doubtful > frames.out).any(axis=1) | untrained

    def _fault_scores(
        self, evidence: Evidence, causes: np.ndarray, unusable: np.ndarray, faults: np.ndarray
    ) -> np.ndarray:
        """At least 1 while a sensor's fault is an alarm, and more the further off the sensor is."""
        excess = np.abs(evidence.residuals) / (evidence.model.usual_residuals * evidence.errors)
        excess = np.where(unusable, 10 * (causes == Cause.OUT_OF_RANGE), excess)
        return ((1 + np.log1p(excess) / 2) * (faults > Severity.LOW)).max(axis=-1)

    def _write_inputs(
        self,
        inputs: Inputs,
        at: slice | np.ndarray | int,
        out: np.ndarray,
        scores: np.ndarray,
        evidence: Evidence,
    ) -> None:
        errors: np.ndarray | float = 0.0
        if out.any():
            # A relation that has moved since training may move as far again: add its offset.
            errors = (
                np.hypot(evidence.errors * evidence.model.error_factors, evidence.offsets) * out
            )
            scores = scores - evidence.residuals * out
        inputs.values[at], inputs.uncertainty[at], inputs.substituted[at] = scores, errors, out
        inputs.residuals[at] = evidence.residuals + evidence.offsets
        inputs.unknown[at] = out & (evidence.errors > self._settings.useless_error)

    # One row at which something may change

    def _decide(
        self,
        frames: Measured,
        row: int,
        time: float,
        due: _Due,
        events: list[Event],
        may_learn: bool,
    ) -> bool:
        """Adds the row's events, and says whether the asset's state has changed."""
        asset, gaussian = int(frames.assets[row]), self._measurement.gaussian(frames, row)
        explain = Explanation(self._model(asset), self._sensors, frames, row, gaussian)
        drift, changed = due.drift[row], bool(due.changes[row])
        if changed:
            causes = np.where(frames.checks.causes[row], frames.checks.causes[row], Cause.DISAGREES)
            self._isolation.causes[asset, due.faults[row] == 0] = Cause.NONE
            events += self._faults.change(
                asset,
                time,
                due.faults[row],
                lambda sensor: explain.sensor_fault(sensor, Cause(causes[sensor])),
                explanation.sensor_fault_over,
            )
        if self._accepting[asset]:
            events += self._accept(frames, row, time)
            return True
        if due.isolations is not None and due.isolations[row].any():
            events += self._isolate(frames, row, time, due.isolations[row], explain)
            return True
        if due.may_have_moved[row] and self._change_mode(frames, row, due.ticks[row], may_learn):
            drift = self._drift.severity[asset].copy()
            drift[0] = drift[0] or _MEDIUM * self._in_new_mode(frames, row)
        elif not changed:
            return False
        elif due.anomaly[row, 0]:
            events += self._anomaly.change(
                asset, time, due.anomaly[row], lambda _: explain.anomaly(), str
            )
        else:
            events += self._end_anomaly(frames, row, time)
        if self._drift.severity[asset, 0] and not drift[0]:
            self._modes.forget(asset)
        since = due.drift_since[row]
        events += self._drift.change(
            asset, time, drift, lambda _: explain.drift(since), lambda _: explanation.DRIFT_OVER
        )
        return True

    def _in_new_mode(self, frames: Measured, row: int) -> bool:
        return self._modes.unaccepted(Batch(frames.assets[[row]]), frames.modes[[row]])[0]

    def _update_row(
        self, frames: Measured, row: int, inputs: Inputs, verdict: Verdict, at: int
    ) -> None:
        """Brings row `at` of the results up to date with what was decided at it."""
        asset, checks = frames.assets[row], frames.checks
        faults = self._faults.severity[asset]
        out = frames.out[row] | (self._isolation.causes[asset] > 0)
        anomaly, drift = self._anomaly.severity[asset, 0], self._drift.severity[asset, 0]
        verdict.severities[at] = anomaly, drift, faults.max()
        if faults.any():
            evidence = self._measurement.without(frames, row, out)
            self._write_inputs(inputs, at, out, checks.scores[row], evidence)
            of_faults = self._fault_scores(
                evidence, checks.causes[row], checks.unusable[row], faults
            )
            verdict.score[at] = max(verdict.score[at], of_faults)
        if self._in_new_mode(frames, row):
            verdict.drift_score[at] = max(verdict.drift_score[at], 1)

    def _isolate(
        self, frames: Measured, row: int, time: float, found: np.ndarray, explain: Explanation
    ) -> list[Event]:
        asset, sensor = int(frames.assets[row]), int(found.argmax())
        description = explain.sensor_fault(sensor, Cause(found[sensor]))
        causes = np.zeros_like(found)
        causes[list(description.sensors)] = found[sensor]
        self._isolation.isolate(asset, causes, frames.evidence.residuals[row])
        self._measurement.filters.restart(asset)
        if any(
            names[:1] == (self._sensors[sensor].name,)
            for _, names in self._drift.open_episodes(asset)
        ):
            self._measurement.forget_offset(asset, sensor)  # it was the start of this fault
        slight = self._isolation.is_slight(frames.evidence, row, sensor)
        severity = Severity.LOW if slight and found[sensor] != Cause.STUCK else Severity.MEDIUM
        return self._faults.open(asset, time, sensor, severity, description)

    def _end_anomaly(
        self, frames: Measured, row: int, time: float, message: str = ""
    ) -> list[Event]:
        asset = int(frames.assets[row])
        if not self._anomaly.severity[asset, 0]:
            return []
        if self._in_new_mode(frames, row):
            message = message or explanation.ANOMALY_SETTLED
        elif self._isolation.causes[asset].any():
            message = message or explanation.ANOMALY_EXPLAINED
        self._measurement.filters.forget_shift(asset, frames.bias[row])
        self._modes.stop_learning(asset)
        return self._anomaly.close(asset, time, 0, lambda _: message or explanation.ANOMALY_OVER)

    def _change_mode(self, frames: Measured, row: int, tick: bool, may_learn: bool) -> bool:
        """Moves to a known mode that the plant has gone to, or a new one where it has settled."""
        asset, mode, modes = int(frames.assets[row]), int(frames.modes[row]), self._modes
        gaussian, bias = self._measurement.gaussian(frames, row), frames.bias[row]
        position, score = bias + frames.vectors[SHIFT, row], frames.scores[ANOMALY, row]
        number = current = int(modes.current[asset, mode])
        if score > 1:
            number = modes.nearest(asset, mode, gaussian, bias, frames.values[row], INNOVATION)
        if number == current and tick:
            number = modes.nearest(asset, mode, gaussian, bias, position, MEAN_INNOVATION)
        settling = tick and may_learn and self._anomaly.severity[asset, 0] and score > 1
        if number == current and settling:
            centre = self._model(asset).means[mode] + position
            if (
                modes.has_settled(asset, mode, centre)
                and modes.distance(asset, gaussian, position - bias) > 1
            ):
                number = modes.add(asset, centre, score)
        if number != current:
            self._enter(asset, mode, number, bias)
        return number != current

    def _enter(self, asset: int, mode: int, number: int, bias: np.ndarray) -> None:
        self._measurement.move(asset, mode, self._modes.enter(asset, mode, number, bias))

    def _accept(self, frames: Measured, row: int, time: float) -> list[Event]:
        asset, mode, modes = int(frames.assets[row]), int(frames.modes[row]), self._modes
        bias, shift = frames.bias[row], frames.vectors[SHIFT, row]
        gaussian, score = self._measurement.gaussian(frames, row), frames.scores[ANOMALY, row]
        moved = modes.distance(asset, gaussian, shift) > max(1.5 * score, 1)
        if self._anomaly.severity[asset, 0] and not moved:  # the plant is noisier than it was
            whitened = frames.vectors[:LEVEL, row, None] @ gaussian.whitening[:LEVEL]
            spread = whitened[..., self._model(asset).watched].std()
            self._measurement.accepted_noise[asset] = max(1.5 * spread - 1, 0)
        if moved or modes.current[asset, mode] == TRAINED:
            number = modes.add(asset, self._model(asset).means[mode] + bias + shift, 0)
            self._enter(asset, mode, number, bias)
        modes.accept(asset)
        self._measurement.accepted_level[asset, mode] = bias + shift
        self._accepting[asset] = False
        events = self._end_anomaly(frames, row, time, explanation.ACCEPTED)
        self._measurement.filters.restart(asset)
        return events + self._drift.close(asset, time, 0, lambda _: explanation.ACCEPTED)
