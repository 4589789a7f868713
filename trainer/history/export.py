"""Writes a history as one wide CSV table, for `inspect -o`."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from edge.batch import Batch
from edge.engine.holding import Holding
from edge.memory import Memory
from edge.spreadsheets import guard
from trainer.history.table import History
from trainer.history.writing import iso_times, replacing, write_rows, write_text_row

_ROWS = 20_000  # written at a time, so that a large history is never copied whole


def key_names(history: History, fleet: bool) -> list[str]:
    """The names of the columns that identify a frame: "time" and, in a `fleet`, "asset"."""
    return ["time"] * history.timed + ["asset"] * fleet


def key_columns(history: History, rows: slice, fleet: bool) -> list[pl.Series]:
    """The values of the columns in `key_names`, for these rows."""
    columns = [iso_times(history.times[rows])] if history.timed else []
    if fleet:
        names = pl.Series([guard(name) for name in history.asset_names])
        columns.append(names.gather(history.assets[rows]))
    return columns


def write_table(parts: Iterable[History], path: Path, fleet: bool) -> None:
    """Writes the table, from `parts` that have the same sensors."""
    with replacing(path) as file:
        for index, part in enumerate(parts):
            if not index:
                write_text_row(file, key_names(part, fleet) + [guard(name) for name in part.names])
            _write_part(part, file, fleet)


def _write_part(history: History, file: BinaryIO, fleet: bool) -> None:
    """Slow and change-only sensors repeat their last value, as on the gateway."""
    held = [column for column, sensor in enumerate(history.sensors) if not sensor.awaited]
    levels = [replace(history.sensors[column], kind="level") for column in held]
    holding = Holding(levels, Memory(len(history.asset_names)))
    for start in range(0, len(history.times), _ROWS):
        rows = slice(start, start + _ROWS)
        readings = history.readings[rows]
        values = np.where(np.isfinite(readings), readings, np.nan)
        if held:
            step = holding.step(Batch(history.assets[rows]), history.times[rows], readings[:, held])
            values[:, held] = step.readings
        write_rows(file, [*key_columns(history, rows, fleet), *values.T])
