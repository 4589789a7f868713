"""The engine: frames in, values and events out.

    hold -> screen for faults -> emulate -> compare with true readings -> watch the plant

The daemon, `replay` and the trainer all drive this one class. A stage that a healthy plant does
not need is skipped, because with one frame a step the cost is the number of NumPy calls.
"""

import numpy as np

from edge.batch import Batch, Memory
from edge.bundle import Bundle
from edge.engine.channels import Channels
from edge.engine.emulator import BAND, Emulator
from edge.engine.holding import Held, Holding
from edge.engine.records import Frames, Quality, Results, Values
from edge.engine.virtual import VirtualSensors
from edge.monitor.monitor import Monitor
from edge.monitor.records import Inputs


class Engine:
    def __init__(self, bundle: Bundle, capacity: int = 1) -> None:
        self.memory = memory = Memory(capacity)
        physical = bundle.physical
        self._split = len(physical)
        self._channels = Channels(physical)
        # A total cannot be worked back from a rate, nor an angle from one of its two channels.
        self._irreplaceable = np.array([sensor.kind in ("counter", "angle") for sensor in physical])
        self._holding = Holding(physical, memory)
        names = [sensor.name for sensor in bundle.virtual]
        self._monitor = Monitor(bundle.reference, physical, names, bundle.period, memory)
        self._emulator = Emulator(bundle, memory)
        self._virtual = VirtualSensors(bundle, memory)

    def restart(self) -> None:
        """Makes every input stale until it is heard again."""
        self._holding.restart()

    def accept(self, asset: int) -> None:
        """Takes the asset's present mode as normal."""
        self._monitor.accept(asset)

    def shadow(self, asset: int) -> dict[str, dict[str, float | int | None]]:
        """The real error of each virtual sensor that has reported, beside its tolerance."""
        return self._virtual.shadow.report(asset)

    def step(self, frames: Frames) -> Results:
        frames = frames.grouped()
        batch, times, split = Batch(frames.assets), frames.times, self._split
        held = self._holding.step(batch, frames.clocks, frames.readings[:, :split])
        elapsed = held.elapsed
        channels = self._channels.encode(held.levels)
        inputs = self._monitor.screen(batch, times, elapsed, channels[:, :split], held.fresh)
        standing_in = inputs if inputs.substituted.any() else None
        if standing_in:
            channels = np.where(inputs.substituted[:, self._channels.owners], 0.0, channels)
            channels[:, :split] = inputs.values
        physical = self._physical(held, standing_in)
        estimates = self._emulator.step(batch, times, elapsed, channels, standing_in)
        own, virtual, findings = self._virtual.step(
            batch, elapsed, estimates, frames.readings[:, split:]
        )
        strayed = findings.strayed if findings else np.zeros(own.shape, bool)
        verdict = self._monitor.watch(batch, times, elapsed, inputs, strayed)

        values, bands, qualities = (
            np.concatenate(pair, axis=1) for pair in zip(physical, virtual, strict=True)
        )
        unusual = (verdict.extrapolating | verdict.anomaly | verdict.drift)[:, None]
        if findings or unusual.any():
            doubted = unusual | (qualities == Quality.EXTRAPOLATING)
            if findings:
                proven = self._virtual.shadow.proven(batch, findings, doubted[:, split:])
                proven &= ~(verdict.anomaly | verdict.drift)[:, None] & ~estimates.guessed
                doubted[:, split:] = (doubted[:, split:] & ~proven) | strayed
                qualities[:, split:][proven & ~np.isnan(own)] = Quality.GOOD
            qualities[doubted & ~np.isnan(bands)] = Quality.EXTRAPOLATING
        return Results(
            assets=frames.assets,
            times=times,
            values=values,
            bands=bands,
            estimates=own,
            substituted=physical.qualities != Quality.GOOD,
            qualities=qualities,
            quality=self._frame_quality(qualities, unusual, own, standing_in),
            score=verdict.score,
            anomaly=verdict.anomaly,
            drift=verdict.drift,
            fault=inputs.fault,
            events=sorted(inputs.events + verdict.events, key=lambda e: (e.asset, e.time)),
        )

    def _physical(self, held: Held, standing_in: Inputs | None) -> Values:
        shape = held.readings.shape
        if not standing_in:
            return Values(held.readings, np.full(shape, np.nan), np.zeros(shape, np.int8))
        # A counter's total is sound even while its rate is not yet known.
        replaced = standing_in.substituted & (np.isnan(held.readings) == np.isnan(held.levels))
        unknown = replaced & (standing_in.unknown | self._irreplaceable)
        values = np.where(replaced, self._channels.values(standing_in.values), held.readings)
        bands = BAND * standing_in.uncertainty * self._channels.deviation
        values[unknown] = bands[unknown | ~replaced] = np.nan
        qualities = replaced * np.int8(Quality.DEGRADED)
        qualities[unknown] = Quality.UNKNOWN
        return Values(values, bands, qualities)

    def _frame_quality(
        self,
        qualities: np.ndarray,
        unusual: np.ndarray,
        own: np.ndarray,
        standing_in: Inputs | None,
    ) -> np.ndarray:
        """The worst of the values; but a frame is unknown only when no estimate can be made."""
        if standing_in:
            qualities = np.where(qualities == Quality.UNKNOWN, np.int8(Quality.DEGRADED), qualities)
        quality = qualities.max(axis=1)
        if unusual.any():
            # With no estimate to doubt, the frame still says that the plant is unfamiliar.
            quality[unusual[:, 0] & ~np.isfinite(own).any(axis=1)] = Quality.EXTRAPOLATING
        if standing_in:
            blind = np.isnan(own).all(axis=1) if own.size else standing_in.substituted.all(axis=1)
            quality[blind] = Quality.UNKNOWN
        return quality
