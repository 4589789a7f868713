"""The engine: frames in, values and events out.

    hold -> screen for faults -> emulate -> compare with true readings -> watch the plant

The daemon, `replay` and the trainer all drive this one class. A stage that a healthy plant does
not need is skipped, because with one frame a step the cost is the number of NumPy calls.
"""

import numpy as np

from edge.batch import Batch, Memory
from edge.bundle import Bundle
from edge.engine.holding import Holding
from edge.engine.physical import PhysicalSensors
from edge.engine.records import Frames, Quality, Results
from edge.engine.virtual import VirtualSensors
from edge.monitor.monitor import Monitor
from edge.monitor.records import Inputs, Verdict


class Engine:
    def __init__(self, bundle: Bundle, capacity: int = 1) -> None:
        self.memory = memory = Memory(capacity)
        self._split = start = len(bundle.physical)
        self._holding = Holding(bundle.physical, memory)
        self._physical = PhysicalSensors(bundle.physical)
        names = [sensor.name for sensor in bundle.virtual]
        self._monitor = Monitor(bundle.reference, bundle.physical, names, bundle.period, memory)
        self._virtual: list[tuple[VirtualSensors, slice]] = []
        for estimator in bundle.estimators:
            columns = slice(start, start := start + estimator.count)
            if sensors := bundle.sensors[columns]:
                self._virtual.append((VirtualSensors(bundle, estimator, sensors, memory), columns))

    def restart(self) -> None:
        """Makes every input stale until it is heard again."""
        self._holding.restart()

    def accept(self, asset: int) -> None:
        """Takes the asset's present mode as normal."""
        self._monitor.accept(asset)

    def shadow(self, asset: int) -> dict[str, dict[str, float | int | None]]:
        """The real error of each virtual sensor that has reported, beside its tolerance."""
        reports = (sensors.shadow.report(asset) for sensors, _ in self._virtual)
        return {name: entry for report in reports for name, entry in report.items()}

    def step(self, frames: Frames) -> Results:
        frames = frames.grouped()
        batch, times, split = Batch(frames.assets), frames.times, self._split
        held = self._holding.step(batch, frames.clocks, frames.readings[:, :split])
        elapsed = held.elapsed
        channels = self._physical.channels.encode(held.levels)
        inputs = self._monitor.screen(batch, times, elapsed, channels[:, :split], held.fresh)
        standing_in = inputs if inputs.substituted.any() else None
        if standing_in:
            channels = np.where(inputs.substituted[:, self._physical.channels.owners], 0, channels)
            channels[:, :split] = inputs.values

        parts = [
            sensors.step(batch, times, elapsed, channels, standing_in, frames.readings[:, columns])
            for sensors, columns in self._virtual
        ]
        estimates = _beside([part.estimates for part in parts], batch.size, float)
        strayed = _beside([part.strayed for part in parts], batch.size, bool)
        verdict = self._monitor.watch(batch, times, elapsed, inputs, strayed)
        for (sensors, _), part in zip(self._virtual, parts, strict=True):
            sensors.judge(batch, part, verdict)

        physical = self._physical.published(held, standing_in, verdict)
        values, bands, qualities = (
            np.concatenate(arrays, axis=1)
            for arrays in zip(physical, *(part.published for part in parts), strict=True)
        )
        return Results(
            assets=frames.assets,
            times=times,
            values=values,
            bands=bands,
            estimates=estimates,
            substituted=physical.qualities.astype(bool),
            qualities=qualities,
            quality=_frame_quality(qualities, estimates, standing_in, verdict),
            score=verdict.score,
            anomaly=verdict.anomaly,
            drift=verdict.drift,
            fault=inputs.fault,
            events=sorted(inputs.events + verdict.events, key=lambda e: (e.asset, e.time)),
        )


def _beside(arrays: list[np.ndarray], rows: int, dtype: type) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.hstack([np.empty((rows, 0), dtype), *arrays])


def _frame_quality(
    qualities: np.ndarray, estimates: np.ndarray, standing_in: Inputs | None, verdict: Verdict
) -> np.ndarray:
    """Degraded if an input is stood in for, and unknown only if every estimate is."""
    quality = (qualities == Quality.EXTRAPOLATING).any(axis=1) * np.int8(Quality.EXTRAPOLATING)
    if not estimates.size:
        quality[verdict.extrapolating] = Quality.EXTRAPOLATING
    if standing_in:
        quality = np.maximum(quality, standing_in.substituted.any(axis=1))
        lost = np.isnan(estimates) if estimates.size else standing_in.substituted
        quality[lost.all(axis=1)] = Quality.UNKNOWN
    return quality
