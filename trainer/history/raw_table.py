"""`RawTable`: a table as it stands in a file, with named columns that are not yet interpreted."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from trainer.history.conservation import Extent, Omission, Part
from trainer.history.table import Note, counted

UNNAMED = "column "  # followed by its number, the name of a column that has no header
# The starts of the names that pandas gives its index in CSV and in Parquet.
PANDAS_INDEX = ("Unnamed: ", "__index_level")


@dataclass(frozen=True)
class RawTable:
    """The data rows of one file, worksheet or data frame, and where they came from.

    Rows and columns are left out through `without_rows` and `without_columns`, which add the notes
    that `conservation.py` requires.
    """

    origin: str  # the file, and the worksheet if there are several
    cells: pl.DataFrame
    lines: np.ndarray  # where each row stands in the file, from 1
    units: dict[str, str] = field(default_factory=dict)  # from a row of units
    separator: str = ""  # of a text file; empty for formats that have rows, not lines
    mark: str = "."  # the decimal mark of the columns that already are numbers
    worksheet: str = ""
    label: tuple[str, ...] = ()  # its folders, file and worksheet, for sensors whose names clash
    incidental: bool = False  # found in a folder or workbook, so it may be skipped
    topic: str | None = None  # the column of topics, in a log of MQTT messages
    sensor_names: dict[str, str] = field(default_factory=dict)  # of columns, where they differ
    extent: Extent = None  # type: ignore[assignment]  # by default, that of `cells`

    def __post_init__(self) -> None:
        if self.extent is None:
            extent = Extent(self.origin, len(self.lines), tuple(self.cells.columns))
            object.__setattr__(self, "extent", extent)

    def where(self, row: int) -> str:
        """The file and line of a row, to start a message."""
        return f"{self.origin}: {self._line(row)}"

    def _line(self, row: int) -> str:
        return f"{'line' if self.separator else 'row'} {self.lines[row]}"

    def reshaped(self, cells: pl.DataFrame, **changes: Any) -> "RawTable":
        """A new table of the same rows, whose other columns are accounted for from here on."""
        extent = Extent(self.origin, len(self.lines), tuple(cells.columns))
        return replace(self, cells=cells, extent=extent, **changes)

    def row_omission(self, first: int, count: int, reason: str) -> Omission:
        """The note for leaving out `count` rows from `first` on. Empty ones need no reason."""
        problem = reason and f"{counted(count, 'row')} {reason}, from {self._line(first)}"
        part = Part(self.extent, self.extent.columns, object(), count)
        return Omission(self.origin, problem, "left out", part)

    def without_rows(self, drop: np.ndarray, reason: str, notes: list[Note]) -> "RawTable":
        """Leaves out the rows where the mask `drop` is true. The note reads "3 rows <reason>"."""
        if not drop.any():
            return self
        notes.append(self.row_omission(int(drop.argmax()), int(drop.sum()), reason))
        cells = self.cells.filter(~drop) if self.cells.width else self.cells
        return replace(self, cells=cells, lines=self.lines[~drop])

    def without_columns(self, problems: dict[str, str], notes: list[Note]) -> "RawTable":
        """Leaves out columns, each with the text of its note. An empty column needs none."""
        notes += [
            Omission(name, problem, "left out", Part(self.extent, (name,)))
            for name, problem in problems.items()
        ]
        return replace(self, cells=other_columns(self.cells, problems))

    def omission(self, problem: str) -> Omission:
        """The note for leaving out all that remains of the table."""
        part = Part(self.extent, self.extent.columns, object(), len(self.lines))
        return Omission(self.origin, problem, "left out", part)

    def blank(self) -> np.ndarray:
        """A mask of the rows in which every cell is empty."""
        rows = None
        # From the right, where numeric columns, the fastest to test, tend to be.
        for column in self.cells.get_columns()[::-1]:
            if column.count() and (rows is None or len(rows)):
                empty = (~filled(column if rows is None else column[rows])).arg_true().to_numpy()
                rows = empty if rows is None else rows[empty]
        blank = np.zeros(len(self.lines), bool)
        blank[rows] = True
        return blank


def other_columns(cells: pl.DataFrame, names: Collection[str]) -> pl.DataFrame:
    """All but these columns. Polars' `drop` would take a name such as "*" for a pattern."""
    return pl.DataFrame({column.name: column for column in cells if column.name not in names})


def filled(column: pl.Series) -> pl.Series:
    """A mask of the cells that are neither null nor white space."""
    if column.dtype == pl.String and column.count():
        return column.str.contains(r"\S").fill_null(False)
    return column.is_not_null()


def sample(column: pl.Series, size: int) -> pl.Series:
    """About `size` non-empty cells, drawn from the whole column with a fixed seed."""
    if 10 * column.null_count() > len(column) or len(column) <= 10 * size:
        column = column.drop_nulls()
    if len(column) > size:
        # Evenly spaced rows could all belong to one sensor of a long-form table.
        column = column.gather(np.unique(np.random.default_rng(0).integers(len(column), size=size)))
    if column.dtype == pl.String:
        column = column.str.strip_chars()
    return column.filter(filled(column))
