"""A small fleet of simulated pumps that differ, trained once for all the tests that use it.

pump-2 has no `suction_pressure` and no `basin_level`, and in pump-3 `flow` follows nothing.
"""

from functools import cache

import numpy as np
import polars as pl

import softgauge
from testbed.machines import machine
from trainer.history.options import ReadOptions
from trainer.history.read import read_history

READING = {"asset_column": "asset", "timezone": "UTC"}
ROWS, LATER = 2500, 500
NAMES = ("pump-0", "pump-1", "pump-2", "pump-3")
NEWCOMER = 6  # the number of a pump that training does not see
LACKING = ("suction_pressure", "basin_level")
ESTIMATED = ("flow", "suction_pressure", "discharge_pressure", "motor_current")
KEPT = ("ambient_temp", "ambient_humidity", "mains_voltage", "pump_speed", "valve_position")
KEPT += ("basin_level", "filter_pressure_drop", "motor_power")


def pump(number):
    table = machine(number, ROWS + LATER, sensors=12).with_columns(asset=pl.lit(f"pump-{number}"))
    if number == 2:
        return table.with_columns(pl.lit(None, pl.Float64).alias(name) for name in LACKING)
    if number == 3:
        return table.with_columns(flow=np.random.default_rng(0).normal(150, 30, len(table)))
    return table


def past(*numbers):
    return pl.concat(pump(number)[:ROWS] for number in numbers or range(4))


def later(*numbers):
    return pl.concat(pump(number)[ROWS:] for number in numbers or range(4))


@cache
def training():
    return softgauge.train(past(), keep=KEPT, **READING)


def history(table, bundle):
    return read_history(table, ReadOptions(**READING).for_bundle(bundle))


def unplugged(table, bundle):
    """The history of `table`, without the readings of each asset's virtual sensors."""
    read = history(table, bundle)
    for asset, name in enumerate(read.asset_names):
        columns = [read.names.index(s.name) for s in bundle.virtual_of(bundle.profile(name))]
        read.readings[read.rows_of(asset), columns] = np.nan
    return read


def column(bundle, name):
    return [sensor.name for sensor in bundle.sensors].index(name)
