"""Excel and OpenDocument workbooks. Each worksheet is a table."""

import logging
from collections.abc import Iterator
from pathlib import Path
from zipfile import BadZipFile

import fastexcel
import numpy as np

from edge.errors import InputError
from trainer.history.files.header import HEAD_ROWS, find_header
from trainer.history.raw_table import RawTable
from trainer.history.table import MAX_COLUMNS, MAX_WORKBOOK_BYTES, Note, check_limit

# fastexcel logs a warning for every empty column. Those are reported as notes instead.
logging.getLogger("fastexcel").setLevel(logging.ERROR)


def read_workbook(
    data: bytes, path: Path, notes: list[Note], key_column: str | None = None
) -> Iterator[RawTable]:
    """A table for each visible worksheet that has data."""
    check_limit(str(path), len(data), MAX_WORKBOOK_BYTES, "bytes of workbook")
    try:
        book = fastexcel.read_excel(data)
        for name in book.sheet_names:
            yield from _read_sheet(book, name, path, notes, key_column)
    except fastexcel.FastExcelError as error:
        cause = str(error).splitlines()[0]
        raise InputError(
            f"{path}: not a workbook that can be read ({cause}); unpack it if it is an archive, "
            "or save it again without a password"
        ) from None


def _read_sheet(
    book: fastexcel.ExcelReader, name: str, path: Path, notes: list[Note], key_column: str | None
) -> Iterator[RawTable]:
    head = book.load_sheet(name, header_row=None, skip_rows=0, n_rows=HEAD_ROWS, dtypes="string")
    check_limit(str(path), head.width, MAX_COLUMNS, "columns")
    grid = [[cell or "" for cell in row] for row in head.to_polars().rows()]
    if head.visible != "visible" or not any("".join(row).strip() for row in grid):
        return
    header = find_header(grid, key_column)
    if header.start >= len(grid):
        return
    notes += [Note(column, "names several columns", "numbered") for column in header.repeated]
    # Read a second time, with types: as text, numbers keep only nine decimals.
    cells = book.load_sheet(
        name,
        header_row=None,
        skip_rows=header.start,
        schema_sample_rows=None,
        dtypes="string" if key_column else None,
    ).to_polars()
    cells.columns = header.names
    several = len(book.sheet_names) > 1
    table = RawTable(
        f"{path}, worksheet {name}" if several else str(path),
        cells,
        np.arange(len(cells)) + header.start + 1,
        header.units,
        worksheet=name,
        label=name if several else "",
        incidental=several,
    )
    yield table.rows(~table.blank())


def percent_rows(path: Path, worksheet: str, heading: str) -> dict[int, str]:
    """The cells under `heading` that are formatted as percentages, as text such as "30%", by row.

    This uses openpyxl, since fastexcel does not read cell formats.
    """
    import openpyxl

    try:
        with path.open("rb") as file:
            cells = [
                c for row in openpyxl.load_workbook(file, data_only=True)[worksheet] for c in row
            ]
    except (OSError, KeyError, ValueError, BadZipFile):
        raise InputError(
            f'{path}: 30% cannot be told from 0.3 under "{heading}"; save it as .xlsx or .csv'
        ) from None
    columns = [cell.column for cell in cells if str(cell.value).strip() == heading]
    return {
        cell.row: f"{100 * cell.value:.12g}%"
        for cell in cells
        if cell.column in columns[:1] and cell.data_type == "n" and cell.value
        if "%" in cell.number_format
    }
