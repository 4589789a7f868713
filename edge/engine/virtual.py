"""The virtual sensors' published values: the estimate, set against any true reading."""

import numpy as np

from edge.batch import Batch, Memory
from edge.bundle import Bundle
from edge.engine.channels import Channels
from edge.engine.emulator import Estimates
from edge.engine.records import Quality, Values
from edge.engine.shadow import Findings, Shadow
from edge.engine.spots import Spots


class VirtualSensors:
    def __init__(self, bundle: Bundle, memory: Memory) -> None:
        self.shadow = Shadow(bundle.virtual, bundle.period, memory)
        self._channels = Channels(bundle.virtual)
        self._plausible = bundle.calibration.plausible
        self._spots = Spots(bundle.calibration, memory)
        self._spotted = memory.allocate("spotted", dtype=bool)

    def step(
        self, batch: Batch, elapsed: np.ndarray, estimates: Estimates, readings: np.ndarray
    ) -> tuple[np.ndarray, Values, Findings | None]:
        """The uncorrected estimates, the values to publish, and what true readings have shown."""
        channels = self._channels
        own = channels.values(estimates.scores)
        bands = estimates.bands * channels.deviation
        if np.isnan(readings).all() and not self._spotted[batch.assets].any():
            return own, Values(own, bands, estimates.qualities), None
        self._spotted[batch.assets] = True

        finite = np.where(np.isfinite(readings), readings, np.nan)
        offsets = channels.difference(finite, channels.mean) / channels.deviation
        measured = (offsets >= self._plausible[0]) & (offsets <= self._plausible[1])
        errors = channels.difference(np.where(measured, finite, np.nan), own) / channels.deviation
        scores = channels.difference(own, channels.mean) / channels.deviation
        correction, narrowing = self._spots.step(batch, elapsed, np.nan_to_num(scores), errors)
        values = Values(
            np.where(measured, readings, channels.values(scores + correction)),
            np.where(measured, np.nan, bands * narrowing),
            np.where(measured, np.int8(Quality.GOOD), estimates.qualities),
        )
        # The error of an estimate made from stand-ins says nothing about the model.
        errors[estimates.guessed] = np.nan
        return own, values, self.shadow.step(batch, elapsed, errors)
