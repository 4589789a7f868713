"""Tables whose columns come with their types: Parquet files, and Polars and pandas data frames.

pandas is not a dependency, and its columns are converted through NumPy, so pyarrow is not needed.
"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import polars as pl
import polars.selectors as cs

from edge.errors import InputError
from trainer.history.parsing.names import clean_name, distinct, unit_in
from trainer.history.raw_table import UNNAMED, RawTable
from trainer.history.table import MAX_CELLS, MAX_COLUMNS, check_limit

if TYPE_CHECKING:
    import pandas as pd

DataFrame: TypeAlias = "pl.DataFrame | pl.LazyFrame | pd.DataFrame"

_POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)
_SMALLEST_DATE = 19_800_101  # as YYYYMMDD. An index of smaller integers holds no dates or epochs


def is_dataframe(source: object) -> bool:
    pandas = sys.modules.get("pandas")  # a caller who has a pandas frame has imported pandas
    return isinstance(source, pl.DataFrame | pl.LazyFrame) or (
        pandas is not None and isinstance(source, pandas.DataFrame)
    )


def read_parquet(source: Path | bytes, path: Path) -> RawTable:
    """`source` is the file at `path`, or its content if that had to be unpacked."""
    try:
        scan = pl.scan_parquet(source, glob=False, hive_partitioning=False)
        _check_size(str(path), scan.select(pl.len()).collect().item(), len(scan.collect_schema()))
        cells = scan.collect()
    except _POLARS_ERRORS as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path}: a damaged Parquet file ({cause}); copy it again") from None
    return _raw_table(cells, str(path))


def read_dataframe(frame: DataFrame, origin: str) -> RawTable:
    """`origin` is the frame's name in messages. The frame is not modified."""
    if isinstance(frame, pl.LazyFrame):
        try:
            frame = frame.collect()
        except _POLARS_ERRORS as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"{origin}: the LazyFrame's query failed: {cause}") from error
    _check_size(origin, *frame.shape)
    return _raw_table(frame if isinstance(frame, pl.DataFrame) else _from_pandas(frame), origin)


def _check_size(origin: str, rows: int, columns: int) -> None:
    check_limit(origin, columns, MAX_COLUMNS, "columns")
    check_limit(origin, rows * columns, MAX_CELLS, "cells")


def _raw_table(cells: pl.DataFrame, origin: str) -> RawTable:
    """Flattens structs into dotted names, and turns categories and Python objects into text."""
    while nested := cells.select(cs.struct()).columns:
        cells = cells.unnest(nested, separator=".")
    cells = cells.with_columns(
        (cs.categorical() | cs.enum()).cast(pl.String),
        *(_as_text(c.to_list()).alias(c.name) for c in cells if c.dtype == pl.Object),
    )
    cells.columns = distinct(clean_name(name) or f"{UNNAMED}1" for name in cells.columns)
    units = {name: unit_in(name) for name in cells.columns}
    return RawTable(origin, cells, np.arange(len(cells)) + 1, units)


def _from_pandas(frame: "pd.DataFrame") -> pl.DataFrame:
    """The levels of the index become the first columns, as when the frame is saved."""
    columns = [(_label_text(label), _from_pandas_column(values)) for label, values in frame.items()]
    levels = []
    for level in () if _numbers_rows(frame.index) else range(frame.index.nlevels):
        index = frame.index.get_level_values(level)
        values = _from_pandas_column(index)
        name = _label_text(index.name) or ("time" if values.dtype.is_temporal() else "")
        # `set_index(drop=False)` leaves a copy of the index among the columns.
        if not any(name == other and values.equals(column) for other, column in columns):
            levels.append((name, values))
    # Where a level and a column share a name, the column keeps it.
    names = distinct(name or f"{UNNAMED}1" for name, _ in columns + levels)
    named = [values.alias(name) for name, (_, values) in zip(names, columns + levels, strict=True)]
    return pl.DataFrame(named[len(columns) :] + named[: len(columns)])


def _numbers_rows(index: "pd.Index") -> bool:
    """Whether this is the default index, or what filtering, sorting or joining left of it."""
    unnamed_integers = index.name is None and index.dtype.kind in "iu"
    return bool(unnamed_integers and not (index >= _SMALLEST_DATE).any())


def _label_text(label: object) -> str:
    """
    >>> _label_text(3), _label_text(("boiler", "flow")), _label_text(("time", ""))
    ('3', 'boiler.flow', 'time')
    """
    parts = label if isinstance(label, tuple) else (label,)
    return ".".join(str(part) for part in parts if part is not None and str(part))


def _from_pandas_column(column: "pd.Series | pd.Index") -> pl.Series:
    """NaN, NaT, NA and None all become null."""
    missing = np.asarray(column.isna())
    present = column.array[~missing]
    if column.dtype.name.startswith("period"):
        present = present.to_timestamp()
    zoned = getattr(present.dtype, "tz", None) is not None
    array = np.asarray(present.tz_convert(None) if zoned else present)
    if array.dtype.kind == "M":
        values = pl.Series(array.astype("datetime64[us]"))
        values = values.dt.replace_time_zone("UTC") if zoned else values
    elif array.dtype.kind == "m":
        values = pl.Series(array.astype("timedelta64[us]"))
    elif array.dtype.kind in "biuf":
        values = pl.Series(array.astype(np.float64) if array.dtype.kind == "f" else array)
    else:
        values = _as_text(array.tolist())
    if not missing.any():
        return values
    return values.gather(pl.Series(np.cumsum(~missing) - 1).set(pl.Series(missing), None))


def _as_text(objects: list[object]) -> pl.Series:
    """Objects may be of mixed types, so they are read like the cells of a CSV file."""
    return pl.Series([None if each is None else str(each) for each in objects], dtype=pl.String)
