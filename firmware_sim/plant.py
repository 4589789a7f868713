"""A cooling-water station: a variable-speed pump, a heat exchanger and a fan-cooled tower.

A few causes move independently (weather, the operating mode, demand, heat load, a valve, the
mains) and the other sensors follow from them through pump laws and thermal lags. That is the
redundancy the trainer looks for. A wider plant has more pump lines under the same weather.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from firmware_sim.recording import Recording

START = 1_772_409_600.0  # Monday 2 March 2026, 00:00 UTC
WIDEST = 200  # sensors that the commands will simulate
HOUR = 3600.0
DAY = 24 * HOUR
MODE_DEMAND = np.array([0.5, 0.72, 0.92])  # part load, normal and peak, as shares of full speed

# A sensor's name, unit, instrument noise and noise-free signal.
Channel = tuple[str, str, float, np.ndarray]


def simulate(
    rows: int, seed: int = 0, *, sensors: int = 24, period: float = 60.0, start: float = START
) -> Recording:
    """`rows` readings of a healthy plant. A longer run of a seed begins with the shorter one.

    >>> plant = simulate(100, sensors=50)
    >>> plant.values.shape, plant.names[3], plant.names[24]
    ((100, 50), 'pump_speed', 'line2_pump_speed')
    """
    signals = _Signals(start + period * np.arange(rows), period, seed)
    names, units, values = [], [], np.empty((rows, sensors))
    channels = itertools.islice(_site(signals), sensors)
    for column, (name, unit, noise, signal) in enumerate(channels):
        names.append(name)
        units.append(unit)
        decimals = 1 - int(np.floor(np.log10(noise)))
        values[:, column] = (signal + noise * signals.white()).round(decimals)
    return Recording(tuple(names), tuple(units), signals.times, period, values)


class _Signals:
    """Random and lagged signals on one time axis, each from a random stream of its own."""

    def __init__(self, times: np.ndarray, period: float, seed: int) -> None:
        self.times = times
        self._period = period
        self._random = np.random.default_rng(seed)

    def _stream(self) -> np.random.Generator:
        return np.random.default_rng(self._random.integers(2**63))

    def white(self) -> np.ndarray:
        return self._stream().standard_normal(len(self.times))

    def daily(self, peak_hour: float) -> np.ndarray:
        return np.cos(2 * np.pi * (self.times - peak_hour * HOUR) / DAY)

    def lag(self, signal: np.ndarray, seconds: float) -> np.ndarray:
        """A first-order lag that starts settled."""
        keep = np.exp(-self._period / seconds)
        return _decayed_sum(np.concatenate((signal[:1], (1 - keep) * signal[1:])), keep)

    def wander(self, seconds: float) -> np.ndarray:
        """Noise of unit variance that forgets itself in `seconds`, held within two deviations."""
        keep = np.exp(-self._period / seconds)
        steps = self.white()
        steps[1:] *= np.sqrt(1 - keep**2)
        return 2 * np.tanh(_decayed_sum(steps, keep) / 2)

    def modes(self, dwell: float) -> np.ndarray:
        """The demand of operating modes that last between a half and one and a half `dwell`."""
        count = int(2 * len(self.times) * self._period / dwell) + 2
        ends = np.cumsum(self._stream().uniform(0.5, 1.5, count) * dwell)
        modes = np.cumsum(self._stream().integers(1, len(MODE_DEMAND), count)) % len(MODE_DEMAND)
        return MODE_DEMAND[modes[np.searchsorted(ends, self._period * np.arange(len(self.times)))]]


def _decayed_sum(steps: np.ndarray, keep: float) -> np.ndarray:
    """`y[t] = keep * y[t - 1] + steps[t]`, in place, by doubling the reach with each pass."""
    reach = 1
    while reach < len(steps) and keep > 1e-12:
        steps[reach:] += keep * steps[:-reach]
        keep, reach = keep * keep, reach * 2
    return steps


def _site(signals: _Signals) -> Iterator[Channel]:
    ambient = 16 + 5 * signals.daily(15) + signals.lag(1.8 * signals.wander(4 * HOUR), HOUR / 2)
    dew_point = 4 + signals.lag(1.5 * signals.wander(3 * HOUR), HOUR / 2)
    humidity = 100 * np.exp(-0.062 * np.maximum(ambient - dew_point, 0.5))
    mains = 400 - 2 * signals.daily(18) + 3 * signals.wander(HOUR / 2)
    yield "ambient_temp", "°C", 0.08, ambient
    yield "ambient_humidity", "%", 0.5, humidity
    yield "mains_voltage", "V", 0.4, mains
    wet_bulb = ambient - (ambient - dew_point) / 3
    for number in itertools.count(1):
        prefix = "" if number == 1 else f"line{number}_"
        for name, unit, noise, signal in _line(signals, ambient, wet_bulb, mains):
            yield prefix + name, unit, noise, signal


def _line(
    signals: _Signals, ambient: np.ndarray, wet_bulb: np.ndarray, mains: np.ndarray
) -> Iterator[Channel]:
    lag, wander = signals.lag, signals.wander

    demand = signals.modes(2 * HOUR) + 0.04 * signals.daily(13) + 0.03 * wander(HOUR / 2)
    speed = lag(demand, 240)
    valve = lag(0.7 + 0.11 * wander(HOUR), 180)
    level = lag(2.4 + 0.35 * wander(2 * HOUR), 900)
    # The pump's curve meets the pipework's, whose resistance the valve sets.
    flow = speed / np.sqrt(0.55 + 0.3 / valve**2)
    head = 5.6 * speed**2 - 1.7 * flow**2
    suction = 0.9 + 0.098 * level - 0.22 * flow**2
    shaft = 4 + 24 * speed**3 + 14 * speed**2 * flow
    yield "pump_speed", "rpm", 4.0, 2950 * speed
    yield "valve_position", "%", 0.3, 100 * valve
    yield "basin_level", "m", 0.008, level
    yield "flow", "m³/h", 1.2, 240 * flow
    yield "suction_pressure", "bar", 0.004, suction
    yield "discharge_pressure", "bar", 0.02, suction + head
    yield "filter_pressure_drop", "kPa", 0.5, 48 * flow**1.8
    yield "motor_power", "kW", 0.2, shaft / 0.93
    current = np.hypot(14 * mains / 400, shaft * 1000 / (0.93 * np.sqrt(3) * mains))
    yield "motor_current", "A", 0.3, current

    yield "winding_temp", "°C", 0.25, lag(ambient + 18 + 0.011 * current**2, 1200)
    yield "drive_temp", "°C", 0.2, lag(ambient + 9 + 0.55 * shaft, 420)
    yield "motor_bearing_temp", "°C", 0.15, lag(0.8 * ambient + 17 + 24 * speed**1.5, 1500)
    resonance = 0.7 * np.exp(-(((speed - 0.62) / 0.06) ** 2))
    shaking = 0.9 + 2.1 * speed**2 + resonance
    yield "motor_vibration", "mm/s", 0.05, shaking * (1 + 0.015 * wander(600))
    yield "pump_vibration", "mm/s", 0.07, 0.8 * shaking + 2.5 * speed * np.abs(valve - 0.8)

    heat = lag(1500 * demand * (1 + 0.14 * wander(1.5 * HOUR)), 480)
    fan = lag(0.25 + 0.7 / (1 + np.exp(-(heat / 110 + wet_bulb - 22) / 3)), 300)
    supply = lag(wet_bulb + 3 + heat / (260 * fan**0.6), 720)
    warm = lag(supply + heat / (1.163 * 240 * flow), 240)
    yield "supply_temp", "°C", 0.06, supply
    yield "return_temp", "°C", 0.06, warm
    yield "process_temp", "°C", 0.12, lag(warm + heat / (95 * flow**0.5), 600)
    yield "fan_speed", "rpm", 2.0, 980 * fan
    yield "fan_power", "kW", 0.06, 0.4 + 11 * fan**3
    yield "pump_bearing_temp", "°C", 0.15, lag(0.6 * supply + 19 + 16 * speed**2, 900)
    yield "conductivity", "µS/cm", 4.0, lag(920 + 70 * wander(3 * HOUR), 1200)
