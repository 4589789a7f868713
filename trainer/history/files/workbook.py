"""Excel and OpenDocument workbooks. Each worksheet is a table."""

import logging
from collections.abc import Iterator
from pathlib import Path
from zipfile import BadZipFile

import fastexcel
import numpy as np

from edge.errors import InputError
from trainer.history.files.header import HEAD_ROWS, find_header, keyed_header
from trainer.history.files.sparse_sheets import check_density
from trainer.history.options import ReadOptions
from trainer.history.raw_table import RawTable
from trainer.history.table import MAX_COLUMNS, MAX_WORKBOOK_BYTES, Note, check_limit

# fastexcel logs a warning for every empty column. Those are reported as notes instead.
logging.getLogger("fastexcel").setLevel(logging.ERROR)


def read_workbook(
    data: bytes, path: Path, options: ReadOptions, notes: list[Note], key_column: str | None
) -> Iterator[RawTable]:
    """A table for each visible worksheet that has data."""
    check_limit(str(path), len(data), MAX_WORKBOOK_BYTES, "bytes of workbook")
    check_density(data, str(path))
    try:
        book = fastexcel.read_excel(data)
        for name in book.sheet_names:
            yield from _read_sheet(book, name, path, options, notes, key_column)
    except fastexcel.FastExcelError as error:
        cause = str(error).splitlines()[0]
        raise InputError(
            f"{path}: not a workbook that can be read ({cause}); unpack it if it is an archive, "
            "or save it again without a password"
        ) from None


def _read_sheet(
    book: fastexcel.ExcelReader,
    name: str,
    path: Path,
    options: ReadOptions,
    notes: list[Note],
    key_column: str | None,
) -> Iterator[RawTable]:
    several = len(book.sheet_names) > 1
    origin = f"{path}, worksheet {name}" if several else str(path)
    count = HEAD_ROWS + max(options.header_rows or [0])
    head = book.load_sheet(name, header_row=None, skip_rows=0, n_rows=count, dtypes="string")
    check_limit(origin, head.width, MAX_COLUMNS, "columns")
    if not head.width:
        return
    if head.visible != "visible":
        notes.append(Note(origin, "is hidden", "left out"))
        return
    grid = {i: [cell or "" for cell in row] for i, row in enumerate(head.to_polars().rows(), 1)}
    if not any("".join(row).strip() for row in grid.values()):
        notes.append(Note(origin, f"has nothing in its first {count} rows", "left out"))
        return
    if key_column:
        header = keyed_header(grid, key_column)
    else:
        header = find_header(grid, origin, options.header_rows)
    if header.start > len(grid):
        notes.append(Note(origin, "has no rows of readings", "left out"))
        return
    notes += header.notes
    # Read a second time, with types: as text, numbers keep only nine decimals.
    cells = book.load_sheet(
        name,
        header_row=None,
        skip_rows=header.start - 1,
        schema_sample_rows=None,
        dtypes="string" if key_column else None,
    ).to_polars()
    cells.columns = header.names
    table = RawTable(
        origin,
        cells,
        np.arange(len(cells)) + header.start,
        header.units,
        worksheet=name,
        label=(name,) * several,
        incidental=several,
    )
    yield table.without_rows(table.blank(), "", notes)


def percent_rows(path: Path, worksheet: str, heading: str) -> dict[int, str]:
    """The cells under `heading` that are formatted as percentages, as text such as "30%", by row.

    This uses openpyxl, since fastexcel does not read cell formats.
    """
    import openpyxl

    try:
        with path.open("rb") as file:
            rows = openpyxl.load_workbook(file, read_only=True, data_only=True)[worksheet]
            rows.reset_dimensions()  # so that rows are not padded to the size that the file claims
            cells = [cell for row in rows for cell in row if cell.value is not None]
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
