"""Keeps unsound readings from the model, stands in for them, and reports sensor faults."""

from collections.abc import Mapping, Sequence

import numpy as np

from edge.batch import Batch, Memory
from edge.events import Event
from edge.monitor import messages
from edge.monitor.crosscheck import CrossCheck
from edge.monitor.records import Inputs
from edge.monitor.redundancy import Redundancy
from edge.monitor.symptoms import Cause, Symptoms
from edge.sensor import Sensor

# A stand-in that misses by this share of the sensor's own deviation is no better than a guess.
USELESS = 0.9
# Sound frames that end an episode, so that a sensor which flickers makes one and not hundreds.
RECOVERY = 4


class Screen:
    def __init__(
        self,
        reference: Mapping[str, np.ndarray],
        sensors: Sequence[Sensor],
        period: float,
        memory: Memory,
    ) -> None:
        self._names = [sensor.name for sensor in sensors]
        # How wrong a late reading may be: about two brisk steps.
        self._lag = reference["step_scale"] * 2
        self._useless = USELESS * reference["deviation"]
        self._redundancy = Redundancy(reference)
        self._symptoms = Symptoms(reference, sensors, period, memory)
        self._crosscheck = CrossCheck(reference, sensors, self._redundancy, memory)
        self._frames = memory.allocate("monitor.frames")
        self._sound_for = memory.allocate("monitor.sound_for", len(sensors))
        self._faults = memory.allocate("monitor.faults", len(sensors))
        self._faults_before = memory.allocate("monitor.faults_before", len(sensors), dtype=bool)

    def step(
        self,
        batch: Batch,
        times: np.ndarray,
        elapsed: np.ndarray,
        values: np.ndarray,
        fresh: np.ndarray,
    ) -> Inputs:
        frames = batch.count(self._frames)
        found = self._symptoms.step(batch, elapsed, values, fresh)
        rulings = self._crosscheck.step(batch, frames, found)
        out, causes = found.out, found.causes
        if rulings and (convicted := rulings.causes > 0).any():
            out = convicted if out is None else out | convicted
            causes = rulings.causes if causes is None else np.where(causes, causes, rulings.causes)
        fault, tainted, events = self._episodes(batch, times, causes)
        doubt = None if found.absent is None else found.absent * self._lag
        if out is None or rulings is None:
            none, certain = np.zeros(values.shape, bool), np.zeros(values.shape)
            return Inputs(values, certain, none, none, fault, events, frames, doubt, tainted)

        expected, error = self._redundancy.expect(found.values, out)
        # How far the relation has moved since training is the best guide to how far it will.
        uncertainty = np.hypot(error, rulings.standing) * out
        return Inputs(
            values=np.where(out, expected + rulings.standing, found.values),
            uncertainty=uncertainty,
            substituted=out,
            unknown=out & (error > self._useless),
            fault=fault,
            events=events,
            frames=frames,
            doubt=np.where(out, uncertainty, 0 if doubt is None else doubt),
            tainted=tainted,
        )

    def _episodes(
        self, batch: Batch, times: np.ndarray, causes: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None, list[Event]]:
        """Whether a fault is open, whether one began that had misled the monitor, and events."""
        if causes is None:
            if not batch.read(self._faults_before).any():
                return np.zeros(batch.size, bool), None, []
            causes = np.zeros((batch.size, len(self._names)), np.int8)
        sound = causes == Cause.NONE
        recovered = batch.scan(self._sound_for, sound, sound) >= RECOVERY
        faulty = batch.hold(self._faults, ~sound, ~sound | recovered) > 0
        changed = faulty != batch.previous(self._faults_before, faulty)
        events = [
            Event(
                asset=int(batch.assets[row]),
                time=float(times[row]),
                kind="sensor_fault",
                state="start" if faulty[row, column] else "end",
                sensors=(self._names[column],),
                message=messages.sensor_fault(self._names[column], Cause(causes[row, column])),
            )
            for row, column in np.argwhere(changed)
        ]
        tainted = (changed & (causes >= Cause.STUCK)).any(axis=1) if events else None
        return faulty.max(axis=1), tainted, events
