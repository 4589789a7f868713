"""The published values of one model's virtual sensors: estimates, set against true readings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge.batch import Batch, Memory
from edge.bundle import Bundle
from edge.engine.channels import Channels
from edge.engine.emulator import Emulator
from edge.engine.records import Quality, Values
from edge.engine.shadow import Findings, Shadow
from edge.engine.spots import Spots
from edge.estimator import Estimator
from edge.monitor.records import Inputs, Verdict
from edge.sensor import Sensor


@dataclass(frozen=True)
class Virtual:
    estimates: np.ndarray  # [B, V] the model's own, in each sensor's unit
    published: Values
    strayed: np.ndarray  # [B, V] true readings show the estimate to be out of tolerance
    findings: Findings | None = None  # if true readings have ever arrived


class VirtualSensors:
    def __init__(
        self, bundle: Bundle, estimator: Estimator, sensors: Sequence[Sensor], memory: Memory
    ) -> None:
        self.shadow = Shadow(sensors, bundle.period, memory)
        self._channels = Channels(sensors)
        self._emulator = Emulator(bundle, estimator, self._channels, memory)
        self._plausible = estimator.plausible
        self._unchecked = np.array([sensor.unchecked for sensor in sensors])
        self._spots = Spots(estimator, self._channels, memory)
        self._spotted = memory.allocate("spotted", dtype=bool)

    def step(
        self,
        batch: Batch,
        times: np.ndarray,
        elapsed: np.ndarray,
        inputs: np.ndarray,
        standing_in: Inputs | None,
        readings: np.ndarray,
    ) -> Virtual:
        channels = self._channels
        scores, confidence = self._emulator.step(batch, times, elapsed, inputs, standing_in)
        own = channels.values(scores)
        bands = confidence.bands * channels.deviation
        read = np.isfinite(readings)
        if not read.any() and not self._spotted[batch.assets].any():
            # `read` is all false, which saves making an array to say that none has strayed.
            return Virtual(own, Values(own, bands, confidence.qualities), strayed=read)
        self._spotted[batch.assets] = True

        offsets = channels.offsets(np.where(read, readings, np.nan))
        measured = (offsets >= self._plausible[0]) & (offsets <= self._plausible[1])
        errors = channels.difference(np.where(measured, readings, np.nan), own) / channels.deviation
        scores = channels.offsets(own)
        correction, narrowing = self._spots.step(batch, elapsed, np.nan_to_num(scores), errors)
        published = Values(
            np.where(measured, readings, channels.values(scores + correction)),
            np.where(measured, np.nan, bands * narrowing),
            np.where(measured, np.int8(Quality.GOOD), confidence.qualities),
        )
        # The error of an estimate made from stand-ins says nothing about the model.
        errors[confidence.guessed] = np.nan
        findings = self.shadow.step(batch, elapsed, errors)
        return Virtual(own, published, findings.strayed, findings)

    def judge(self, batch: Batch, virtual: Virtual, verdict: Verdict) -> None:
        """Marks estimates made in an unfamiliar plant, unless true readings vouch for them."""
        _, bands, qualities = virtual.published
        alarmed = (verdict.anomaly | verdict.drift)[:, None]
        doubted = alarmed | verdict.extrapolating[:, None] | self._unchecked
        if virtual.findings:
            doubted = doubted | (qualities == Quality.EXTRAPOLATING)
            proven = self.shadow.proven(batch, virtual.findings, doubted) & ~alarmed
            qualities[proven & (qualities == Quality.EXTRAPOLATING)] = Quality.GOOD
            doubted = (doubted & ~proven) | virtual.strayed
        if doubted.any():
            qualities[doubted & ~np.isnan(bands)] = Quality.EXTRAPOLATING
