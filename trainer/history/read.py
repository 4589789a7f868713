"""From files to a `History`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
import tzlocal

from edge.errors import InputError
from edge.sensor import Sensor
from trainer.history.options import ReadOptions
from trainer.history.table import History, Note

__all__ = ["ReadOptions", "read_history"]


def read_history(paths: Sequence[Path], options: ReadOptions | None = None) -> History:
    options = options or ReadOptions()
    table = pl.concat([_load(Path(path)) for path in paths], how="diagonal_relaxed")
    zone = options.timezone or tzlocal.get_localzone_name()
    stamps = [name for name, kind in table.schema.items() if kind == pl.Datetime]
    if stamps:
        table = table.drop_nulls(stamps[0]).sort(stamps[0])
        column = table[stamps[0]]
        if column.dtype.time_zone is None:  # type: ignore[attr-defined]
            column = column.dt.replace_time_zone(zone, ambiguous="earliest")
        times = column.dt.epoch("us").to_numpy() / 1e6
        period = options.period or float(np.median(np.diff(times)))
    else:
        period = options.period or 1.0
        times = np.arange(len(table)) * period
    numbers = {name: table[name] for name, kind in table.schema.items() if kind.is_numeric()}
    notes = []
    sensors = options.sensors
    if sensors is None:
        dead = [name for name, values in numbers.items() if values.drop_nulls().n_unique() < 2]
        notes = [Note(name, "never changes; possibly dead", "left out") for name in dead]
        sensors = tuple(
            Sensor(name, interval=period, stale_after=3 * period)
            for name in numbers
            if name not in dead
        )
    readings = np.full((len(table), len(sensors)), np.nan)
    for index, sensor in enumerate(sensors):
        if sensor.name in numbers:
            readings[:, index] = numbers[sensor.name].cast(pl.Float64).to_numpy()
    assets = np.zeros(len(table), np.intp)
    return History(sensors, readings, times, bool(stamps), period, zone, assets, notes=tuple(notes))


def _load(path: Path) -> pl.DataFrame:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if path.suffix == ".parquet":
        return pl.read_parquet(path)
    return pl.read_csv(path, try_parse_dates=True, infer_schema_length=None)
