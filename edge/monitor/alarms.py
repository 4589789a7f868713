"""Tells anomaly from drift, frame by frame, for assets that are not plainly normal.

An anomaly is far from every mode, old or new. Drift is far from the history but near a new mode,
or creep, or virtual sensors out of tolerance. So a lasting fault passes from anomaly to drift,
and only the plant's return or an operator ends the alarm.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from edge.batch import Batch, Memory
from edge.monitor import messages
from edge.monitor.announcer import Announcer
from edge.monitor.episode import CALM, advance
from edge.monitor.modes import NewModes
from edge.monitor.novelty import JOLT, Novelty, Sighting
from edge.monitor.records import Verdict

# Each asset's episodes. While it is AWAY from the history and the accepted, it learns new modes.
ANOMALY, AWAY, SETTLED = range(3)


@dataclass(frozen=True)
class Observations:
    """One batch, as the vectorised stages saw it."""

    times: np.ndarray  # [B]
    ticks: np.ndarray  # [B]
    positions: np.ndarray  # [B, P]
    sighting: Sighting
    crept: np.ndarray  # [B]
    strayed: np.ndarray  # [B, V]


class Alarms:
    def __init__(
        self,
        reference: Mapping[str, np.ndarray],
        names: Sequence[str],
        virtual_names: Sequence[str],
        novelty: Novelty,
        memory: Memory,
    ) -> None:
        self._novelty, self._mode_means = novelty, reference["modes"]
        self._modes = NewModes(reference, novelty, memory)
        self._anomaly = Announcer("anomaly", names, memory)
        self._drift = Announcer("drift", [*names, *virtual_names], memory)
        self._episodes = memory.allocate("monitor.episodes", 3, 2)
        self._busy = memory.allocate("monitor.busy", dtype=bool)
        self._accepting = memory.allocate("monitor.accepting", dtype=bool)
        self._excused = memory.allocate("monitor.accepted_strays", len(virtual_names), dtype=bool)

    def accept(self, asset: int) -> bool:
        """Whether there is an alarm to accept. It ends in the next frame, and at its time."""
        self._accepting[asset] = self._anomaly.is_open(asset) or self._drift.is_open(asset)
        return bool(self._accepting[asset])

    def settle(self, batch: Batch, seen: Observations, verdict: Verdict) -> None:
        """Completes `verdict`, which comes with the scores against the history and no alarm."""
        stirring = (verdict.score > CALM) | seen.crept
        if seen.strayed.any():
            stirring |= seen.strayed.any(axis=1)
        if not (stirring | batch.read(self._busy)).any():
            return
        for row, (asset, stirs) in enumerate(zip(batch.assets.tolist(), stirring, strict=True)):
            if stirs or self._busy[asset]:
                self._follow(asset, row, seen, verdict)

    def _follow(self, asset: int, row: int, seen: Observations, verdict: Verdict) -> None:
        episodes, time = self._episodes[asset], float(seen.times[row])
        if self._accepting[asset]:
            self._accept(asset, row, seen, verdict)
        score, displaced, explained = float(verdict.score[row]), 0.0, False
        if score > CALM:
            place = self._modes.place(asset, seen.sighting, row, self._drift.is_open(asset))
            score = verdict.score[row] = place.score
            displaced, explained = place.from_accepted, place.from_any < 1
            verdict.extrapolating[row] |= place.from_history > 1
            if displaced > CALM and seen.ticks[row]:
                self._modes.learn(asset, seen.sighting.points[row])

        calm, was_away = displaced <= CALM, episodes[AWAY, 0] > 0
        settled = advance(episodes[SETTLED], displaced > 1 and explained, calm)
        away = advance(episodes[AWAY], not calm, calm)
        if was_away and not away:
            self._modes.forget(asset)
        anomaly = verdict.anomaly[row] = advance(episodes[ANOMALY], score > 1, score <= CALM)
        excused = self._excused[asset]
        excused &= seen.strayed[row]
        strays = np.count_nonzero(seen.strayed[row])
        strayed = bool(strays > np.count_nonzero(excused))
        drift = verdict.drift[row] = settled or strayed or seen.crept[row]
        verdict.extrapolating[row] |= settled
        self._busy[asset] = anomaly or drift or away or strays

        if drift and not self._drift.is_open(asset):
            parts = self._drift_parts(row, seen, seen.strayed[row] & ~excused)
            word = partial(messages.drift, strayed=strayed)
            verdict.events.append(self._drift.start(asset, time, parts, word))
        elif not drift and self._drift.is_open(asset):
            verdict.events.append(self._drift.end(asset, time, messages.DRIFT_OVER))
        if anomaly and not self._anomaly.is_open(asset):
            view, parts = self._novelty.explain(place.offsets, place.energies)
            word = partial(messages.anomaly, jolted=view == JOLT)
            verdict.events.append(self._anomaly.start(asset, time, parts, word))
        elif not anomaly and self._anomaly.is_open(asset):
            message = messages.ANOMALY_SETTLED if settled else messages.ANOMALY_OVER
            verdict.events.append(self._anomaly.end(asset, time, message))

    def _accept(self, asset: int, row: int, seen: Observations, verdict: Verdict) -> None:
        self._modes.accept(asset, seen.sighting, row)
        self._excused[asset] = seen.strayed[row]
        self._episodes[asset] = self._accepting[asset] = 0
        for announcer in (self._anomaly, self._drift):
            if announcer.is_open(asset):
                time = float(seen.times[row])
                verdict.events.append(announcer.end(asset, time, messages.ACCEPTED))

    def _drift_parts(self, row: int, seen: Observations, strayed: np.ndarray) -> np.ndarray:
        moved = seen.positions[row] - self._mode_means[seen.sighting.centres[row]]
        return np.concatenate((moved**2 * (not strayed.any()), strayed))
