"""LabVIEW measurement files (.lvm): delimited text under rows of labelled properties."""

from dataclasses import replace

import numpy as np
import polars as pl

from trainer.history.files.header import Header, Rows, make_header
from trainer.history.parsing.numbers import parse_number
from trainer.history.raw_table import RawTable, filled
from trainer.history.table import Note, counted

_TIME = "X_Value"


def labview_header(grid: Rows, origin: str) -> Header | None:
    """None if this is not such a file."""
    at = next((i for i, row in grid.items() if row[:1] == [_TIME]), None)
    if at is None or not "".join(next(iter(grid.values()))).startswith("LabVIEW Measurement"):
        return None
    names = ["time" if name == _TIME else name for name in grid[at]]
    header = make_header(names, _property(grid, "Y_Unit_Label"), at + 1)
    problem = f"has {counted(at - 1, 'row')} of LabVIEW's properties"
    header.notes.append(Note(origin, problem, "only the units and Delta_X are used"))
    return header


def with_labview_times(table: RawTable, grid: Rows) -> RawTable:
    """Fills in the times where the file gives only their spacing, as its property Delta_X."""
    steps = [found[0] for cell in _property(grid, "Delta_X") if (found := parse_number(cell))]
    times = table.cells["time"]
    # A further segment repeats the properties, with their labels in this column.
    empty = ~filled(times)
    if not steps or not np.isfinite(steps[0]) or 2 * empty.sum() < len(times):
        return table
    seconds = pl.Series((np.cumsum(empty.to_numpy()) - 1) * steps[0]).cast(times.dtype)
    return replace(table, cells=table.cells.with_columns(times.zip_with(~empty, seconds)))


def _property(grid: Rows, label: str) -> list[str]:
    return next((row for row in grid.values() if row[:1] == [label]), [])
