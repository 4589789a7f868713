"""A simulated MQTT device, with the imperfections of real firmware and networks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

from firmware_sim.dialects import DIALECTS, Report
from firmware_sim.incidents import Asset, Sensors
from firmware_sim.network import Message, Network
from firmware_sim.troubles import MISSING_CODE, RESENT_MESSAGES, Trouble

SLEEP_FRAMES = (5, 20)  # the shortest and longest sleep
BOOT_FRAMES = (1, 5)  # the shortest and longest reboot
CLOCK_AFTER_BOOT = 5.0  # seconds since 1970 that the clock shows until a time server sets it
ADC_SPAN = 16  # the range of the analogue-to-digital converter, in standard deviations


@dataclass(frozen=True)
class Firmware:
    """How the devices of one asset behave. The defaults describe a flawless device."""

    dialect: str = "json"  # the payload format
    devices: int = 1  # how many devices share the asset's physical sensors
    every: tuple[int, ...] = (1,)  # frames between reports, for each device in turn
    jitter: float = 0.0  # the greatest delay of a report, in periods
    skew: float = 0.0  # the greatest constant error of a device's clock, in periods
    zone_error: float = 0.0  # hours by which all the asset's clocks are ahead
    adc_bits: int | None = None  # the converter's resolution; None for no quantisation
    deadband: float = 0.0  # the least change that is reported, in standard deviations
    heartbeat: int = 3  # frames after which a reading within the deadband is reported anyway

    # Probabilities for each frame
    sleep: float = 0.0  # of a clean disconnection
    reboot: float = 0.0  # of a crash, which triggers the MQTT last will and resets the clock

    # Probabilities for each message
    loss: float = 0.0  # of never being sent
    repeat: float = 0.0  # of being sent twice
    reorder: float = 0.0  # of being sent after the next report


class Device:
    """Reads some of an asset's physical sensors, and publishes them on its own connection.

    Its random choices depend only on the seed, never on the broker, so a run is repeatable.
    `estimate(sensor)` gives the gateway's latest value of a sensor, for the `echo` trouble.
    """

    def __init__(
        self,
        network: Network,
        asset: Asset,
        sensors: Sensors,
        firmware: Firmware,
        number: int = 0,
        seed: int = 0,
        troubles: Sequence[Trouble] = (),
        estimate: Callable[[str], float | None] = lambda _: None,
    ) -> None:
        self.asset = asset
        self.name = f"node{number}"
        self.sent = 0  # messages
        self._firmware = firmware
        self._random = Random(f"{seed} {asset.name} {number}")
        self._columns = range(number, sensors.physical_count, firmware.devices)
        self._names = sensors.names
        self._standard_deviations = sensors.standard_deviations.tolist()
        self._every = firmware.every[number % len(firmware.every)]
        self._skew = self._random.uniform(-firmware.skew, firmware.skew)
        self._reported: dict[int, tuple[int, float]] = {}  # latest frame and value, by column
        self._delayed: list[Message] = []
        self._troubles, self._estimate = troubles, estimate
        self._first_virtual = sensors.physical_count
        self._backlog: list[Message] = []
        self._to_resend: dict[int, list[Message]] = {}  # by the frame in which they go again
        asset.outages.extend(range(each.start, each.stop) for each in troubles)
        self._offline_until = -1
        self._clock_unset = False
        status = f"sim/status/{asset.name}/{self.name}"
        self._link = network.add(
            f"{asset.name}-{self.name}",
            birth=Message(status, b"online"),
            will=Message(status, b"offline"),
        )

    def delay(self) -> float:
        """Draw the delay of the next report, in periods."""
        return self._firmware.jitter * self._random.random()

    def play_frame(self, row: int, delay: float = 0.0) -> bool:
        """Simulate frame `row`. Returns whether a reading that a gateway can use was sent."""
        if self._update_offline(row) or row % self._every:
            return False
        readings = self._read(row)
        troubles = {each.kind: each for each in self._troubles if each.start <= row < each.stop}
        for trouble in troubles.values():
            readings |= self._false_readings(trouble, row)
        if not readings:
            return False
        truth = self.asset.truth
        dialect = DIALECTS[self._firmware.dialect]
        clock_unset, self._clock_unset = self._clock_unset, False
        if clock_unset:
            time = CLOCK_AFTER_BOOT
        else:
            time = truth.times.item(row) + (delay + self._skew) * truth.period
            time += 3600 * self._firmware.zone_error
        offset = sum(troubles[kind].amount for kind in ("clock", "leap") if kind in troubles)
        report = Report(self.asset.name, self.name, time + offset * truth.period, readings)
        messages = dialect.encode(report)
        if "double" in troubles:
            messages += dialect.encode(report._replace(time=report.time + 1))
        if "nul" in troubles:
            messages = [each._replace(payload=each.payload + b"\0") for each in messages]
        if "backlog" in troubles:
            self._backlog += messages
            return False
        sent = self._transmit(self._old_messages(row, messages) + messages)
        return sent and not ((clock_unset or offset) and dialect.timestamp_resolution)

    def _false_readings(self, trouble: Trouble, row: int) -> dict[str, float]:
        """What a trouble adds to the readings of a frame, or puts in their place."""
        if trouble.kind in ("code", "zero"):
            name = trouble.sensor or self._names[self._columns[0]]
            return {name: MISSING_CODE if trouble.kind == "code" else 0.0}
        if trouble.kind not in ("dead", "spot", "echo"):
            return {}
        name = trouble.sensor or self._names[self._first_virtual]
        column = self._names.index(name)
        value = self.asset.truth.values.item(trouble.start, column)
        if trouble.kind == "spot":
            value += trouble.amount * self._standard_deviations[column]
        elif trouble.kind == "echo":
            value = self._estimate(name)
        return {name: value} if value is not None and math.isfinite(value) else {}

    def _old_messages(self, row: int, messages: list[Message]) -> list[Message]:
        """Those that go before this frame's `messages`, which are kept if a resend wants them."""
        for trouble in self._troubles:
            first = max(0, trouble.start - int(trouble.amount))
            if trouble.kind == "resend" and first <= row < first + RESENT_MESSAGES:
                self._to_resend.setdefault(trouble.start, []).extend(messages)
        due = [start for start in self._to_resend if start <= row]
        old = self._backlog + [each for start in due for each in self._to_resend.pop(start)]
        self._backlog = []
        return old

    def _update_offline(self, row: int) -> bool:
        """Start or end a sleep or a reboot. Returns whether the device misses this frame."""
        if row <= self._offline_until:
            if row == self._offline_until:
                self._link.connect()
            return True
        draw, firmware = self._random.random(), self._firmware
        if draw >= firmware.sleep + firmware.reboot:
            return False
        if draw < firmware.sleep:
            self._link.disconnect()
            self._offline_until = row + self._random.randint(*SLEEP_FRAMES)
        else:
            self._link.crash()
            self._offline_until = row + self._random.randint(*BOOT_FRAMES)
            self._clock_unset = True
            self._reported.clear()
            self._delayed.clear()
        self.asset.outages.append(range(row, self._offline_until + 2))
        return True

    def _read(self, row: int) -> dict[str, float]:
        """The readings to report, after quantisation and the deadband."""
        firmware, sensed, readings = self._firmware, self.asset.sensed[row].tolist(), {}
        for column in self._columns:
            value, sigma = sensed[column], self._standard_deviations[column]
            if math.isnan(value):
                continue
            if firmware.adc_bits and math.isfinite(value):
                step = ADC_SPAN * sigma / 2**firmware.adc_bits
                value = step * round(value / step)
            last_row, last_value = self._reported.get(column, (row, math.nan))
            if (
                row - last_row < firmware.heartbeat
                and abs(value - last_value) < firmware.deadband * sigma
            ):
                continue
            self._reported[column] = row, value
            readings[self._names[column]] = value
        return readings

    def _transmit(self, messages: Sequence[Message]) -> bool:
        """Send with loss, repeats and reordering. True if any of `messages` was sent at once."""
        firmware, draw = self._firmware, self._random.random
        held_back, self._delayed = self._delayed, []
        immediate: list[Message] = []
        for message in messages:
            if draw() < firmware.loss:
                continue
            queue = self._delayed if draw() < firmware.reorder else immediate
            queue += [message] * (1 + (draw() < firmware.repeat))
        outcomes = [self._link.send(message) for message in immediate + held_back]
        self.sent += sum(outcomes)
        return any(outcomes[: len(immediate)])
