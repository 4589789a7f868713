"""A simulated cooling-water station: a variable-speed pump, a heat exchanger and a cooling tower.

A few inputs vary independently (weather, operating mode, demand, heat load, a valve, the mains
voltage). The other sensors follow from them through the pump affinity laws and thermal lags, which
makes those sensors redundant. A plant with more sensors has more pump lines under the same weather.

The dynamics are built from two filters, with a = exp(-period / time constant):

    first-order lag  y[t] = a y[t-1] + (1 - a) x[t]
    AR(1) noise      y[t] = a y[t-1] + sqrt(1 - a²) e[t],  where e is standard normal
"""

import itertools
from collections.abc import Iterator

import numpy as np

from firmware_sim.recording import Recording

START = 1_772_409_600.0  # Monday 2 March 2026, 00:00 UTC
MAX_SENSORS = 200  # the most that the commands simulate
HOUR = 3600.0
DAY = 24 * HOUR
MODE_DEMAND = np.array([0.5, 0.72, 0.92])  # part load, normal and peak, as shares of full speed

# A sensor's name, unit, standard deviation of measurement noise, and noise-free signal.
Channel = tuple[str, str, float, np.ndarray]


def simulate(
    rows: int, seed: int = 0, *, sensors: int = 24, period: float = 60.0, start: float = START
) -> Recording:
    """Simulate `rows` rows of a healthy plant, `period` seconds apart from the Unix time `start`.

    With the same seed, a longer run begins with the rows of a shorter one.

    >>> plant = simulate(100, sensors=50)
    >>> plant.values.shape, plant.names[3], plant.names[24]
    ((100, 50), 'pump_speed', 'line2_pump_speed')
    """
    signals = _SignalGenerator(start + period * np.arange(rows), period, seed)
    names, units, values = [], [], np.empty((rows, sensors))
    channels = itertools.islice(_plant_channels(signals), sensors)
    for column, (name, unit, noise, signal) in enumerate(channels):
        names.append(name)
        units.append(unit)
        decimals = 1 - int(np.floor(np.log10(noise)))
        values[:, column] = (signal + noise * signals.white_noise()).round(decimals)
    return Recording(tuple(names), tuple(units), signals.times, period, values)


class _SignalGenerator:
    """Makes random and filtered signals on one time axis.

    Each random signal has its own generator, so its values do not depend on the length of the run.
    """

    def __init__(self, times: np.ndarray, period: float, seed: int) -> None:
        self.times = times
        self._period = period
        self._random = np.random.default_rng(seed)

    def _new_generator(self) -> np.random.Generator:
        return np.random.default_rng(self._random.integers(2**63))

    def white_noise(self) -> np.ndarray:
        return self._new_generator().standard_normal(len(self.times))

    def daily_cycle(self, peak_hour: float) -> np.ndarray:
        """A cosine of amplitude 1 with its maximum at `peak_hour`, UTC."""
        return np.cos(2 * np.pi * (self.times - peak_hour * HOUR) / DAY)

    def lag(self, signal: np.ndarray, seconds: float) -> np.ndarray:
        """A first-order lag with a time constant of `seconds`, starting in steady state."""
        decay = np.exp(-self._period / seconds)
        return _recursive_filter(np.concatenate((signal[:1], (1 - decay) * signal[1:])), decay)

    def ar1_noise(self, seconds: float) -> np.ndarray:
        """Unit-variance AR(1) noise with a time constant of `seconds`, soft-clipped to ±2."""
        decay = np.exp(-self._period / seconds)
        steps = self.white_noise()
        steps[1:] *= np.sqrt(1 - decay**2)
        return 2 * np.tanh(_recursive_filter(steps, decay) / 2)

    def mode_demand(self, dwell: float) -> np.ndarray:
        """The demand of random operating modes, each lasting 0.5 to 1.5 times `dwell` seconds."""
        count = int(2 * len(self.times) * self._period / dwell) + 2
        ends = np.cumsum(self._new_generator().uniform(0.5, 1.5, count) * dwell)
        modes = np.cumsum(self._new_generator().integers(1, len(MODE_DEMAND), count)) % len(
            MODE_DEMAND
        )
        return MODE_DEMAND[modes[np.searchsorted(ends, self._period * np.arange(len(self.times)))]]


def _recursive_filter(steps: np.ndarray, decay: float) -> np.ndarray:
    """`y[t] = decay * y[t - 1] + steps[t]`, in place, as a prefix scan of O(log T) passes."""
    shift = 1
    while shift < len(steps) and decay > 1e-12:
        steps[shift:] += decay * steps[:-shift]
        decay, shift = decay * decay, shift * 2
    return steps


def _plant_channels(signals: _SignalGenerator) -> Iterator[Channel]:
    """The site's weather and mains, then the sensors of as many pump lines as the caller takes."""
    ambient = (
        16 + 5 * signals.daily_cycle(15) + signals.lag(1.8 * signals.ar1_noise(4 * HOUR), HOUR / 2)
    )
    dew_point = 4 + signals.lag(1.5 * signals.ar1_noise(3 * HOUR), HOUR / 2)
    humidity = 100 * np.exp(-0.062 * np.maximum(ambient - dew_point, 0.5))
    mains = 400 - 2 * signals.daily_cycle(18) + 3 * signals.ar1_noise(HOUR / 2)
    yield "ambient_temp", "°C", 0.08, ambient
    yield "ambient_humidity", "%", 0.5, humidity
    yield "mains_voltage", "V", 0.4, mains
    wet_bulb = ambient - (ambient - dew_point) / 3
    for number in itertools.count(1):
        prefix = "" if number == 1 else f"line{number}_"
        for name, unit, noise, signal in _pump_line_channels(signals, ambient, wet_bulb, mains):
            yield prefix + name, unit, noise, signal


def _pump_line_channels(
    signals: _SignalGenerator, ambient: np.ndarray, wet_bulb: np.ndarray, mains: np.ndarray
) -> Iterator[Channel]:
    """The sensors of one pump line: hydraulics, then motor and pump, then cooling."""
    lag, ar1_noise = signals.lag, signals.ar1_noise

    demand = (
        signals.mode_demand(2 * HOUR) + 0.04 * signals.daily_cycle(13) + 0.03 * ar1_noise(HOUR / 2)
    )
    speed = lag(demand, 240)
    valve = lag(0.7 + 0.11 * ar1_noise(HOUR), 180)
    level = lag(2.4 + 0.35 * ar1_noise(2 * HOUR), 900)
    # The operating point is where the pump curve meets the system curve, which the valve sets.
    flow = speed / np.sqrt(0.55 + 0.3 / valve**2)
    head = 5.6 * speed**2 - 1.7 * flow**2
    suction = 0.9 + 0.098 * level - 0.22 * flow**2
    shaft_power = 4 + 24 * speed**3 + 14 * speed**2 * flow
    yield "pump_speed", "rpm", 4.0, 2950 * speed
    yield "valve_position", "%", 0.3, 100 * valve
    yield "basin_level", "m", 0.008, level
    yield "flow", "m³/h", 1.2, 240 * flow
    yield "suction_pressure", "bar", 0.004, suction
    yield "discharge_pressure", "bar", 0.02, suction + head
    yield "filter_pressure_drop", "kPa", 0.5, 48 * flow**1.8
    yield "motor_power", "kW", 0.2, shaft_power / 0.93
    current = np.hypot(14 * mains / 400, shaft_power * 1000 / (0.93 * np.sqrt(3) * mains))
    yield "motor_current", "A", 0.3, current

    yield "winding_temp", "°C", 0.25, lag(ambient + 18 + 0.011 * current**2, 1200)
    yield "drive_temp", "°C", 0.2, lag(ambient + 9 + 0.55 * shaft_power, 420)
    yield "motor_bearing_temp", "°C", 0.15, lag(0.8 * ambient + 17 + 24 * speed**1.5, 1500)
    resonance = 0.7 * np.exp(-(((speed - 0.62) / 0.06) ** 2))
    vibration = 0.9 + 2.1 * speed**2 + resonance
    yield "motor_vibration", "mm/s", 0.05, vibration * (1 + 0.015 * ar1_noise(600))
    yield "pump_vibration", "mm/s", 0.07, 0.8 * vibration + 2.5 * speed * np.abs(valve - 0.8)

    heat = lag(1500 * demand * (1 + 0.14 * ar1_noise(1.5 * HOUR)), 480)
    fan = lag(0.25 + 0.7 / (1 + np.exp(-(heat / 110 + wet_bulb - 22) / 3)), 300)
    supply = lag(wet_bulb + 3 + heat / (260 * fan**0.6), 720)
    return_temp = lag(supply + heat / (1.163 * 240 * flow), 240)
    yield "supply_temp", "°C", 0.06, supply
    yield "return_temp", "°C", 0.06, return_temp
    yield "process_temp", "°C", 0.12, lag(return_temp + heat / (95 * flow**0.5), 600)
    yield "fan_speed", "rpm", 2.0, 980 * fan
    yield "fan_power", "kW", 0.06, 0.4 + 11 * fan**3
    yield "pump_bearing_temp", "°C", 0.15, lag(0.6 * supply + 19 + 16 * speed**2, 900)
    yield "conductivity", "µS/cm", 4.0, lag(920 + 70 * ar1_noise(3 * HOUR), 1200)
