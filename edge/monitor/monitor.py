"""The monitor: `screen` guards the model's inputs, and `watch` judges the plant.

    screen   symptoms -> cross-check -> stand-ins                 sensor faults
    watch    motion -> novelty, creep -> new modes, alarms        anomalies and drift

Values are z-scores. Spans are counted in frames at the history's rate. All that is known of an
asset lives in `Memory`, and each frame is judged before it is learnt. docs/monitoring.md has more.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from edge.batch import Batch, Memory
from edge.monitor.alarms import Alarms, Observations
from edge.monitor.creep import TICK, UNFAMILIAR, Creep
from edge.monitor.motion import Motion
from edge.monitor.novelty import Novelty
from edge.monitor.records import Inputs, Verdict
from edge.monitor.screen import Screen
from edge.sensor import Sensor


class Monitor:
    def __init__(
        self,
        reference: Mapping[str, np.ndarray],
        physical: Sequence[Sensor],
        virtual_names: Sequence[str],
        period: float,
        memory: Memory,
    ) -> None:
        names = [sensor.name for sensor in physical]
        self._low, self._high = reference["familiar"]
        self._screen = Screen(reference, physical, period, memory)
        self._motion = Motion(len(names), period, memory)
        self._novelty = Novelty(reference, memory)
        self._creep = Creep(reference, memory)
        self._alarms = Alarms(reference, names, virtual_names, self._novelty, self._creep, memory)

    def screen(
        self,
        batch: Batch,
        times: np.ndarray,
        elapsed: np.ndarray,
        values: np.ndarray,
        fresh: np.ndarray,
    ) -> Inputs:
        """`values` [B, P] are NaN where stale; `fresh` marks those reported in this very frame."""
        return self._screen.step(batch, times, elapsed, values, fresh)

    def watch(
        self,
        batch: Batch,
        times: np.ndarray,
        elapsed: np.ndarray,
        inputs: Inputs,
        strayed: np.ndarray,
    ) -> Verdict:
        """`strayed` [B, V] marks virtual sensors that true readings show out of tolerance."""
        pace = self._motion.pace(elapsed)
        movement = self._motion.step(batch, elapsed, inputs.values, inputs.tainted, pace)
        sighting = self._novelty.step(batch, movement, inputs.doubt)
        score = self._novelty.scores(sighting.offsets, sighting.energies).max(axis=1)
        tick = TICK if pace is None else np.rint(TICK / pace)
        ticks, position = inputs.frames % tick == 0, movement.position
        creep = self._creep.step(batch, ticks, position, score < 1, sighting.doubt)
        outside = ((inputs.values < self._low) | (inputs.values > self._high)).any(axis=1)
        anomaly, drift = np.zeros((2, batch.size), bool)
        verdict = Verdict(score, anomaly, drift, outside | creep[:, UNFAMILIAR], [])
        seen = Observations(times, ticks, movement, sighting, creep, strayed, inputs.tainted)
        self._alarms.settle(batch, seen, verdict)
        return verdict

    def open_episodes(self, asset: int) -> list:
        alarms, screen = self._alarms, self._screen
        found = [
            (a._kind, a._sensors(asset))
            for a in (alarms._anomaly, alarms._drift)
            if a.is_open(asset)
        ]
        return found + [
            ("sensor_fault", (screen._names[c],))
            for c in np.flatnonzero(screen._faults_before[asset])
        ]

    def accept(self, asset: int) -> None:
        """Ends the asset's alarms and takes its present behaviour as normal, though untrained."""
        if self._alarms.accept(asset):
            self._creep.accept(asset)
