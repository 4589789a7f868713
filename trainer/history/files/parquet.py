"""Parquet, whose columns come with their types."""

from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs

from edge.errors import InputError
from trainer.history.files.layout import UNNAMED
from trainer.history.files.raw import RawTable
from trainer.history.limits import MAX_CELLS, MAX_COLUMNS, check_limit
from trainer.history.names import clean_name, distinct, unit_in


def read_parquet(source: Path | bytes, path: Path) -> RawTable:
    try:
        scan = pl.scan_parquet(source, glob=False, hive_partitioning=False)
        width = len(scan.collect_schema())
        check_limit(str(path), width, MAX_COLUMNS, "columns")
        check_limit(str(path), scan.select(pl.len()).collect().item() * width, MAX_CELLS, "cells")
        cells = scan.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path}: a damaged Parquet file ({cause}); copy it again") from None
    while nested := cells.select(cs.struct()).columns:
        cells = cells.unnest(nested, separator=".")
    cells = cells.with_columns((cs.categorical() | cs.enum()).cast(pl.String))
    cells.columns = distinct(clean_name(name) or f"{UNNAMED}1" for name in cells.columns)
    units = {name: unit_in(name) for name in cells.columns}
    return RawTable(str(path), cells, np.arange(len(cells)) + 1, units)
