"""`RawTable`: a table as it stands in a file, with named columns that are not yet interpreted."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

UNNAMED = "column "  # followed by its number, the name of a column that has no header
# The starts of the names that pandas gives its index in CSV and in Parquet.
PANDAS_INDEX = ("Unnamed: ", "__index_level")


@dataclass(frozen=True)
class RawTable:
    """The data rows of one file, worksheet or data frame, and where they came from."""

    origin: str  # the file, and the worksheet if there are several
    cells: pl.DataFrame
    lines: np.ndarray  # where each row stands in the file, from 1
    units: dict[str, str] = field(default_factory=dict)  # from a row of units
    separator: str = ""  # of a text file; empty for formats that have rows, not lines
    mark: str = "."  # the decimal mark of the columns that already are numbers
    worksheet: str = ""
    label: str = ""  # prefix for its sensors' names, if they clash with another table's
    incidental: bool = False  # found in a folder or workbook, so it may be skipped

    def where(self, row: int) -> str:
        """The file and line of a row, to start a message."""
        return f"{self.origin}: {'line' if self.separator else 'row'} {self.lines[row]}"

    def rows(self, keep: np.ndarray) -> "RawTable":
        """Only the rows where the mask `keep` is true."""
        if keep.all():
            return self
        return replace(self, cells=self.cells.filter(keep), lines=self.lines[keep])

    def without(self, *columns: str) -> "RawTable":
        return replace(self, cells=self.cells[[c for c in self.cells.columns if c not in columns]])

    def blank(self) -> np.ndarray:
        """A mask of the rows in which every cell is empty."""
        blank = np.ones(len(self.lines), bool)
        # From the right, where numeric columns, the fastest to test, tend to be.
        for column in self.cells.get_columns()[::-1]:
            blank[blank] = ~filled(column if blank.all() else column.filter(blank)).to_numpy()
            if not blank.any():
                break
        return blank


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
