"""Refuses a worksheet whose few filled cells lie very far apart.

fastexcel holds a worksheet as one rectangle around its filled cells, so a stray cell in the last
row would take gigabytes. The cells' positions are therefore scanned first, at a cost that follows
the size of the file. An .xls file is not scanned: its grid has only 65,536 by 256 cells.
"""

import io
import re
import struct
import zlib
from array import array
from collections.abc import Iterator
from typing import IO
from xml.parsers import expat
from zipfile import BadZipFile, ZipFile

import numpy as np
import polars as pl

from edge.errors import InputError
from trainer.history.table import MAX_BYTES, check_limit

_SMALL_AREA = 5_000_000  # cells, at about 50 bytes each; any such rectangle is read
_MAX_AREA_PER_CELL = 50  # a larger rectangle must have one filled cell in this many
_CHUNK = 1 << 24
# A cell that has content: its element is not closed at once, and has a child.
_XLSX_CELL = r'<(?:\w+:)?c\s[^>]*?\br=["\'][A-Z]+\d+["\'](?:[^>]*[^/>])?>\s*<[^/]'
_XLSB_VALUES = range(2, 12)  # the types of record that are a cell with a value

_Cells = tuple[np.ndarray, np.ndarray]  # rows and columns, from 1


def check_density(data: bytes, origin: str) -> None:
    """Raises `InputError`, naming the stray cell. A damaged workbook is left to fastexcel."""
    try:
        with ZipFile(io.BytesIO(data)) as book:
            size = sum(part.file_size for part in book.infolist())
            check_limit(origin, size, MAX_BYTES, "bytes once unpacked")
            for rows, columns in _worksheets(book):
                _check(rows, columns, origin)
    except (BadZipFile, zlib.error, expat.ExpatError, struct.error, ValueError, RuntimeError):
        return


def _check(rows: np.ndarray, columns: np.ndarray, origin: str) -> None:
    if not len(rows):
        return
    # Reading starts at the first row, but at the first filled column.
    height, width = int(rows.max()), int(np.ptp(columns)) + 1
    if height * width <= max(_SMALL_AREA, _MAX_AREA_PER_CELL * len(rows)):
        return
    at = np.argmax(rows / np.median(rows) * (columns / np.median(columns)))
    letters, column = "", int(columns[at])
    while column:
        column, letter = divmod(column - 1, 26)
        letters = chr(ord("A") + letter) + letters
    raise InputError(
        f"{origin}: a worksheet has a stray cell at {letters}{rows[at]}, far from its other "
        f"{len(rows) - 1:,} cells; clear that cell, or save the table as CSV"
    )


def _worksheets(book: ZipFile) -> Iterator[_Cells]:
    for name in book.namelist():
        with book.open(name) as part:
            if re.fullmatch(r"(?i)xl/worksheets/[^/]+\.xml", name):
                yield _xlsx_cells(part)
            elif re.fullmatch(r"(?i)xl/worksheets/[^/]+\.bin", name):
                yield _xlsb_cells(part.read())
            elif name == "content.xml":
                yield from _ods_cells(part)


def _xlsx_cells(part: IO[bytes]) -> _Cells:
    found, rest = [pl.Series([], dtype=pl.String)], b""
    while chunk := part.read(_CHUNK):
        text, _, rest = (rest + chunk).rpartition(b"row>")
        cells = pl.Series([text.decode("latin-1")]).str.extract_all(_XLSX_CELL)[0]
        found.append(cells.str.extract(r"\br=.([A-Z]+\d+)"))
    references = pl.concat(found)
    letters = references.str.strip_chars_end("0123456789")
    numbers = {
        name: sum(26**place * (ord(letter) - 64) for place, letter in enumerate(name[::-1]))
        for name in letters.unique()
    }
    rows = references.str.slice(letters.str.len_bytes()).cast(pl.Int64, strict=False).fill_null(1)
    return rows.to_numpy(), letters.replace_strict(numbers, return_dtype=pl.Int64).to_numpy()


def _xlsb_cells(data: bytes) -> _Cells:
    """Each record is a type and a length, both in groups of seven bits, and then its fields."""
    rows, columns = array("q"), array("q")
    at = row = 0

    def number() -> int:
        nonlocal at
        value = shift = 0
        while at < len(data):
            value, shift, at = value | (data[at] & 127) << shift, shift + 7, at + 1
            if data[at - 1] < 128:
                break
        return value

    while at < len(data):
        kind, length = number(), number()
        if kind == 0:  # the start of a row
            row = struct.unpack_from("<I", data, at)[0]
        elif kind in _XLSB_VALUES:
            rows.append(row + 1)
            columns.append(struct.unpack_from("<I", data, at)[0] + 1)
        at += length
    return np.array(rows), np.array(columns)


def _ods_cells(part: IO[bytes]) -> list[_Cells]:
    """Rows and cells carry a count of repeats. A run of equal cells is recorded by its last."""
    sheets: list[tuple[array[int], array[int]]] = []
    row = column = 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal row, column
        if tag == "table:table":
            sheets.append((array("q"), array("q")))
            row = 0
        elif tag == "table:table-row":
            row, column = row + int(attributes.get("table:number-rows-repeated", 1)), 0
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            column += int(attributes.get("table:number-columns-repeated", 1))
            if sheets and "office:value-type" in attributes:
                sheets[-1][0].append(row)
                sheets[-1][1].append(column)

    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    parser.ParseFile(part)
    return [(np.array(rows), np.array(columns)) for rows, columns in sheets]
