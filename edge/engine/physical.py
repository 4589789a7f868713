"""The published values of the physical sensors: the reading, or else its stand-in."""

from collections.abc import Sequence

import numpy as np

from edge.engine.channels import Channels
from edge.engine.holding import Held
from edge.engine.records import Z_90, Quality, Values
from edge.monitor.records import Inputs, Verdict
from edge.sensor import Sensor


class PhysicalSensors:
    def __init__(self, sensors: Sequence[Sensor]) -> None:
        self.channels = Channels(sensors)
        # A total cannot be worked back from a rate, nor an angle from one of its two channels.
        self._irreplaceable = np.array([sensor.kind in ("counter", "angle") for sensor in sensors])

    def published(self, held: Held, standing_in: Inputs | None, verdict: Verdict) -> Values:
        shape = held.readings.shape
        if not standing_in:
            return Values(held.readings, np.full(shape, np.nan), np.zeros(shape, np.int8))
        # A counter's total is sound even while its rate is not yet known.
        replaced = standing_in.substituted & (np.isnan(held.readings) == np.isnan(held.levels))
        unknown = replaced & (standing_in.unknown | self._irreplaceable)
        values = np.where(replaced, self.channels.values(standing_in.values), held.readings)
        bands = Z_90 * standing_in.uncertainty * self.channels.deviation
        values[unknown] = bands[unknown | ~replaced] = np.nan
        qualities = replaced * np.int8(Quality.DEGRADED)
        qualities[replaced & verdict.extrapolating[:, None]] = Quality.EXTRAPOLATING
        qualities[unknown] = Quality.UNKNOWN
        return Values(values, bands, qualities)
