"""Faults that only the other sensors can show: bias, slow drift and noise.

A sensor's residual is its reading less what the others expect of it. Four statistics of the
residual each have a limit. When one is passed, `blame` looks for the sensor that explains it.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from edge.batch import Batch, Memory
from edge.monitor.blame import Evidence, blame
from edge.monitor.redundancy import Redundancy
from edge.monitor.symptoms import Cause, Findings
from edge.sensor import Sensor

# The statistics. The first three are moving averages, kept beside three of the reading itself.
QUICK, SLOW, NOISE, JUMP = range(4)
ROUGHNESS, RECENT, USUAL = range(3, 6)
RATES = 1 / np.array([12, 48, 12, 12, 12, 256.0])[:, None]
KEEPS = 1 - RATES
# No limit is lower than this many deviations: a smaller disagreement is left to the drift alarm.
LEAST_LIMITS = np.array([0.6, 0.5, 0.6, 0.8])[:, None]
# Residuals count for no more than this, so that one spike does not pass for a lasting bias.
GREATEST_RESIDUAL = 2.5
# A sensor is taken back below this share of its limits, and no sooner than the averages can tell.
RELEASE, SHORTEST_SENTENCE = 0.6, 16


class Residuals:
    """The statistics, as the trainer calibrates them and the gateway follows them."""

    def __init__(self, count: int, memory: Memory) -> None:
        self.last = memory.allocate("monitor.residual", count)
        self.averages = memory.allocate("monitor.residual_averages", len(RATES), count)

    def step(
        self,
        batch: Batch,
        residuals: np.ndarray,
        values: np.ndarray,
        steps: np.ndarray,
        out: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the residuals' changes [B, P], the averages [B, 6, P], and sizes [B, 4, P]."""
        changes = residuals - batch.previous(self.last, residuals)
        magnitudes, leaps = np.abs(residuals), np.abs(changes)
        terms = np.empty((batch.size, *self.averages.shape[1:]))
        terms[:, QUICK : SLOW + 1] = residuals[:, None]
        terms[:, NOISE] = leaps
        np.minimum(np.abs(steps), GREATEST_RESIDUAL, out=terms[:, ROUGHNESS])
        terms[:, RECENT:] = values[:, None]
        if max(magnitudes.max(), leaps.max()) > GREATEST_RESIDUAL:
            _limit(terms[:, :JUMP], out)
        averages = batch.scan(self.averages, KEEPS, terms * RATES)
        sizes = np.abs(averages[:, : JUMP + 1])
        sizes[:, JUMP] = np.minimum(magnitudes, leaps)
        return changes, averages, sizes


def _limit(terms: np.ndarray, out: np.ndarray | None) -> None:
    """Shrinks each vector as a whole, since its direction tells which sensor is behind it."""
    sizes = np.abs(terms) if out is None else np.abs(terms) * ~out[:, None]
    terms /= np.maximum(sizes.max(axis=2, keepdims=True) / GREATEST_RESIDUAL, 1)
    np.clip(terms, -GREATEST_RESIDUAL, GREATEST_RESIDUAL, out=terms)


def limits(multiples: np.ndarray, error: np.ndarray) -> np.ndarray:
    """[..., 4, P] limits. They widen with the `error` [..., P] as witnesses are lost."""
    return np.maximum(multiples * error[..., None, :], LEAST_LIMITS)


class CrossCheck:
    def __init__(
        self,
        reference: Mapping[str, np.ndarray],
        sensors: Sequence[Sensor],
        redundancy: Redundancy,
        memory: Memory,
    ) -> None:
        self._redundancy = redundancy
        self._multiples = reference["residual_limits"]
        self._usual_limits = limits(self._multiples, redundancy.complete.error)
        self._devices = np.array([sensor.device for sensor in sensors])
        self._residuals = Residuals(len(sensors), memory)
        self._causes = memory.allocate("monitor.convicted", len(sensors), dtype=np.int8)
        self._convicted_at = memory.allocate("monitor.convicted_at", len(sensors))

    def step(
        self, batch: Batch, frames: np.ndarray, found: Findings, late: np.ndarray | None
    ) -> np.ndarray | None:
        """The Cause [B, P] for which each sensor stands convicted, or None if none does.

        `frames` counts each asset's frames. `late` marks readings held from an earlier frame.
        A verdict changes the residuals of later rows, so those are worked out again after it.
        """
        absent = found.out if late is None else late if found.out is None else late | found.out
        rows: slice | np.ndarray = slice(None)
        result = None
        while True:
            causes, again = self._run(batch, frames[rows], found, rows, absent)
            if causes is not None and result is None:
                result = np.zeros(found.values.shape, np.int8)
            if result is not None:
                result[rows] = 0 if causes is None else causes
            if again is None or not again.any():
                return result
            rows = np.arange(len(frames))[rows][again]
            batch = Batch(batch.assets[again])

    def _run(
        self,
        batch: Batch,
        frames: np.ndarray,
        found: Findings,
        rows: slice | np.ndarray,
        absent: np.ndarray | None,
    ) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Runs as if no verdict fell. Returns the causes and the rows that follow a verdict."""
        values, steps, causes = found.values[rows], found.steps[rows], batch.read(self._causes)
        out = absent = None if absent is None else absent[rows]
        if convicts := causes.any():
            out = causes > 0 if absent is None else absent | (causes > 0)
        expected, error = self._redundancy.expect(values, out)
        residuals = values - expected if absent is None else (values - expected) * ~absent
        changes, averages, sizes = self._residuals.step(batch, residuals, values, steps, out)
        bounds = self._usual_limits if out is None else limits(self._multiples, error)
        over = sizes > bounds
        if not convicts and not over.any():
            return None, None

        out = np.zeros(values.shape, bool) if out is None else out
        bounds = np.broadcast_to(bounds, sizes.shape)
        over &= ~out[:, None]
        # A plant-wide upset passes limits for long, and need not be heard in every frame.
        heard = over[:, JUMP].any(axis=1) | (over.any(axis=(1, 2)) & (frames % 4 == 0))
        served = frames[:, None] - batch.read(self._convicted_at)
        released = (
            (causes > 0)
            & (served >= SHORTEST_SENTENCE)
            & (found.rests[rows] < served)
            & (sizes[:, QUICK] < RELEASE * bounds[:, SLOW])
            & (sizes[:, NOISE] < RELEASE * bounds[:, NOISE])
        )
        if absent is not None:
            released &= ~absent
        causes, again = causes.copy(), np.zeros(batch.size, bool)
        for row in np.flatnonzero(heard | released.any(axis=1)):
            if again[row]:
                continue
            guilty = np.zeros(len(self._devices), bool)
            if not released[row].any():
                kind, evidence = _evidence(
                    averages[row],
                    residuals[row],
                    changes[row],
                    steps[row],
                    sizes[row],
                    bounds[row],
                    out[row],
                )
                guilty = blame(evidence, self._redundancy.without(out[row]), self._devices)
                if not guilty.any():
                    continue
                causes[row, guilty] = Cause.NOISY if kind == NOISE else Cause.BIASED
            causes[row, released[row]] = Cause.NONE
            asset = batch.assets[row]
            self._causes[asset], self._convicted_at[asset, guilty] = causes[row], frames[row]
            self._resume(asset, causes[row], averages[row], residuals[row])
            again[row + 1 :] |= batch.assets[row + 1 :] == asset
        return causes, again

    def _resume(
        self, asset: int, causes: np.ndarray, averages: np.ndarray, residuals: np.ndarray
    ) -> None:
        """Rewinds to a verdict's row. The healthy start afresh: a culprit had tainted them."""
        self._residuals.last[asset] = residuals * (causes > 0)
        self._residuals.averages[asset] = averages
        self._residuals.averages[asset, :JUMP] *= causes > 0


def _evidence(
    averages: np.ndarray,
    residuals: np.ndarray,
    changes: np.ndarray,
    steps: np.ndarray,
    sizes: np.ndarray,
    bounds: np.ndarray,
    out: np.ndarray,
) -> tuple[int, Evidence]:
    """The statistic that is farthest over its limit, with each sensor's own part in it."""
    kind = int((sizes / bounds * ~out).max(axis=1).argmax())
    if kind == JUMP:
        statistic, own = changes, steps
    elif kind == NOISE:
        statistic, own = averages[NOISE], averages[ROUGHNESS]
    else:
        statistic, own = averages[kind], averages[RECENT] - averages[USUAL]
    over = (sizes[kind] > bounds[kind]) & ~out
    return kind, Evidence(statistic * ~out, bounds[kind], over, own, signed=kind != NOISE)
