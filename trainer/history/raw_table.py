"""A table as its file has it: named columns that have not been interpreted."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

UNNAMED = "column "  # with its number, stands for a name that the file does not give
PANDAS_INDEX = ("Unnamed: ", "__index_level")


@dataclass(frozen=True)
class RawTable:
    origin: str  # the file, and the worksheet if there are several
    cells: pl.DataFrame
    lines: np.ndarray  # where each row stands in the file, from 1
    units: dict[str, str] = field(default_factory=dict)  # from a row of units
    separator: str = ""  # of delimited text; other forms have rows, not lines
    mark: str = "."  # the decimal mark of the columns that already are numbers
    worksheet: str = ""
    label: str = ""  # tells this table's sensors from another's of the same names
    incidental: bool = False  # found in a folder or workbook, so perhaps no history at all

    def where(self, row: int) -> str:
        return f"{self.origin}: {'line' if self.separator else 'row'} {self.lines[row]}"

    def rows(self, keep: np.ndarray) -> "RawTable":
        if keep.all():
            return self
        return replace(self, cells=self.cells.filter(keep), lines=self.lines[keep])

    def without(self, *columns: str) -> "RawTable":
        return replace(self, cells=self.cells[[c for c in self.cells.columns if c not in columns]])

    def blank(self) -> np.ndarray:
        """Which rows hold nothing."""
        blank = np.ones(len(self.lines), bool)
        for column in self.cells.get_columns()[::-1]:  # numbers, the quickest, tend to come last
            blank[blank] = ~filled(column if blank.all() else column.filter(blank)).to_numpy()
            if not blank.any():
                break
        return blank


def filled(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String and column.count():
        return column.str.contains(r"\S").fill_null(False)
    return column.is_not_null()


def sample(column: pl.Series, size: int) -> pl.Series:
    """About `size` filled cells from all along a column."""
    if 10 * column.null_count() > len(column) or len(column) <= 10 * size:
        column = column.drop_nulls()
    if len(column) > size:
        # Even steps could fall in with a table's own cycle, and see one sensor of a long form.
        column = column.gather(np.unique(np.random.default_rng(0).integers(len(column), size=size)))
    if column.dtype == pl.String:
        column = column.str.strip_chars()
    return column.filter(filled(column))
