"""A simulated fleet whose machines differ: pump stations of one design, each built a little apart.

Every machine has its own weather and duty. Each of its sensors has its own gain and offset, and
its own small dependence on the pump's speed and on the air's temperature.
"""

import numpy as np
import polars as pl

from firmware_sim.plant import simulate

DRIVERS = ("ambient_temp", "pump_speed")


def machine(number: int, rows: int, sensors: int = 24, difference: float = 1.0) -> pl.DataFrame:
    """One machine's history, with a `time` column. A longer one begins with the shorter one.

    At a `difference` of 1, gains differ by 10%, offsets by 0.5 of a sensor's standard deviation,
    and each further dependence by 0.15 of it.
    """
    plant, design = simulate(rows, number + 1, sensors=sensors), simulate(3000, sensors=sensors)
    mean, deviation = design.values.mean(axis=0), design.values.std(axis=0)
    scores, rng = (plant.values - mean) / deviation, np.random.default_rng(number)
    gain, offset, *couplings = difference * rng.standard_normal((2 + len(DRIVERS), sensors))
    drivers = scores[:, [plant.names.index(name) for name in DRIVERS]]
    scores = scores * (1 + 0.1 * gain) + 0.5 * offset + 0.15 * drivers @ np.array(couplings)
    times = pl.Series("time", (plant.times * 1000).astype(np.int64)).cast(pl.Datetime("ms", "UTC"))
    values = pl.DataFrame((scores * deviation + mean).round(4), list(plant.names))
    return values.insert_column(0, times)


def machines(count: int, rows: int, sensors: int = 24, difference: float = 1.0) -> pl.DataFrame:
    """Several machines in one table, whose `asset` column names them pump-0, pump-1 and so on."""
    return pl.concat(
        machine(number, rows, sensors, difference).with_columns(asset=pl.lit(f"pump-{number}"))
        for number in range(count)
    )
