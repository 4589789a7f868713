"""A node that reads some sensors of one asset and publishes them, with the habits of firmware."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from firmware_sim.dialects import DIALECTS, Report
from firmware_sim.incidents import Asset, Sensors
from firmware_sim.network import Message, Network

NAP_FRAMES = (5, 20)
BOOT_FRAMES = (1, 5)
UPTIME = 5.0  # what a clock reads after a reboot, until the time server answers
ADC_SPAN = 16  # deviations that a converter's range covers


@dataclass(frozen=True)
class Firmware:
    """The habits of one asset's devices. The defaults are those of a flawless device."""

    dialect: str = "json"
    devices: int = 1  # among which the physical sensors are dealt
    every: tuple[int, ...] = (1,)  # frames between reports, for each device in turn
    jitter: float = 0.0  # periods by which a report may be late
    skew: float = 0.0  # periods by which a clock may be fast or slow
    adc_bits: int | None = None
    deadband: float = 0.0  # deviations by which a reading must change to be reported
    heartbeat: int = 3  # frames after which it is reported even so

    # Chances in each frame
    sleep: float = 0.0
    reboot: float = 0.0

    # Chances for each message
    loss: float = 0.0
    repeat: float = 0.0
    reorder: float = 0.0


class Device:
    """What it does in each frame depends only on its seed, never on how the broker answers."""

    def __init__(
        self,
        network: Network,
        asset: Asset,
        sensors: Sensors,
        firmware: Firmware,
        number: int = 0,
        seed: int = 0,
    ) -> None:
        self.asset = asset
        self.name = f"node{number}"
        self.sent = 0
        self._firmware = firmware
        self._random = Random(f"{seed} {asset.name} {number}")
        self._columns = range(number, sensors.physical, firmware.devices)
        self._names = sensors.names
        self._deviations = sensors.deviations.tolist()
        self._every = firmware.every[number % len(firmware.every)]
        self._skew = self._random.uniform(-firmware.skew, firmware.skew)
        self._reported: dict[int, tuple[int, float]] = {}  # frame and value, by column
        self._delayed: list[Message] = []
        self._away_until = -1
        self._clock_unset = False
        status = f"sim/status/{asset.name}/{self.name}"
        self._link = network.add(
            f"{asset.name}-{self.name}",
            birth=Message(status, b"online"),
            will=Message(status, b"offline"),
        )

    def delay(self) -> float:
        """How late its next report is, in periods."""
        return self._firmware.jitter * self._random.random()

    def act(self, row: int, delay: float = 0.0) -> bool:
        """Live through a frame. True if a reading of it was sent that a gateway can use."""
        if self._is_away(row) or row % self._every:
            return False
        if not (readings := self._read(row)):
            return False
        truth = self.asset.truth
        dialect = DIALECTS[self._firmware.dialect]
        undated, self._clock_unset = self._clock_unset, False
        time = UPTIME if undated else truth.times.item(row) + (delay + self._skew) * truth.period
        sent = self._transmit(dialect.encode(Report(self.asset.name, self.name, time, readings)))
        return sent and not (undated and dialect.resolution)

    def _is_away(self, row: int) -> bool:
        if row <= self._away_until:
            if row == self._away_until:
                self._link.connect()
            return True
        draw, firmware = self._random.random(), self._firmware
        if draw >= firmware.sleep + firmware.reboot:
            return False
        if draw < firmware.sleep:
            self._link.leave()
            self._away_until = row + self._random.randint(*NAP_FRAMES)
        else:
            self._link.crash()
            self._away_until = row + self._random.randint(*BOOT_FRAMES)
            self._clock_unset = True
            self._reported.clear()
            self._delayed.clear()
        self.asset.outages.append(range(row, self._away_until + 2))
        return True

    def _read(self, row: int) -> dict[str, float]:
        firmware, sensed, readings = self._firmware, self.asset.sensed[row].tolist(), {}
        for column in self._columns:
            value, deviation = sensed[column], self._deviations[column]
            if math.isnan(value):
                continue
            if firmware.adc_bits and math.isfinite(value):
                step = ADC_SPAN * deviation / 2**firmware.adc_bits
                value = step * round(value / step)
            when, last = self._reported.get(column, (row, math.nan))
            if (
                row - when < firmware.heartbeat
                and abs(value - last) < firmware.deadband * deviation
            ):
                continue
            self._reported[column] = row, value
            readings[self._names[column]] = value
        return readings

    def _transmit(self, messages: Sequence[Message]) -> bool:
        firmware, draw = self._firmware, self._random.random
        overtaken, self._delayed = self._delayed, []
        prompt: list[Message] = []
        for message in messages:
            if draw() < firmware.loss:
                continue
            queue = self._delayed if draw() < firmware.reorder else prompt
            queue += [message] * (1 + (draw() < firmware.repeat))
        outcomes = [self._link.send(message) for message in prompt + overtaken]
        self.sent += sum(outcomes)
        return any(outcomes[: len(prompt)])
