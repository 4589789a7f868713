"""Writes files for the user: atomically, and safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from edge import files
from edge.errors import InputError


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """Refuses, before any work is done, an output that cannot be written or would destroy data."""
    taken = {path.resolve(): "an input" for path in inputs}
    for output in filter(None, outputs):
        target = output.resolve()
        if target in taken:
            raise InputError(f"{output}: is also {taken[target]}; choose another name")
        if target.is_dir():
            raise InputError(f"{output}: is a folder; give the name of a file")
        if not target.parent.is_dir():
            raise InputError(f"{output}: the folder {output.parent} does not exist")
        taken[target] = "another output"


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete."""
    device = path.exists() and not path.is_file()  # such as a pipe, which cannot be replaced
    try:
        with path.open("wb") if device else files.replacing(path.resolve()) as file:
            yield file
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from error


def write_text_row(file: BinaryIO, cells: Iterable[str]) -> None:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(cells)
    file.write(line.getvalue().encode())


def write_rows(file: BinaryIO, columns: Sequence[np.ndarray | pl.Series]) -> None:
    """Appends the columns as CSV rows. NaN is written as an empty cell."""
    table_of(map(str, range(len(columns))), columns).write_csv(file, include_header=False)


def table_of(names: Iterable[str], columns: Iterable[np.ndarray | pl.Series]) -> pl.DataFrame:
    """NaN becomes null. Given the arrays themselves, Polars would start threads to do that."""
    pairs = zip(names, columns, strict=True)
    return pl.DataFrame([pl.Series(name, column, nan_to_null=True) for name, column in pairs])


def iso_times(seconds: np.ndarray) -> pl.Series:
    """Formats seconds since 1970 as ISO 8601 in UTC."""
    stamps = pl.Series(np.round(seconds * 1000).astype(np.int64)).cast(pl.Datetime("ms"))
    return stamps.dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")
