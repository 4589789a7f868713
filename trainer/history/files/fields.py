"""The fields of delimited text, converted to numbers while they are read wherever that is safe."""

import io
import re
from itertools import islice
from mmap import mmap
from pathlib import Path

import numpy as np
import polars as pl

from edge.errors import InputError
from trainer.history.series import in_parallel

COMMA_NUMBER = re.compile(r"\s*\W?[\d.\s]*,\d+([eE][-+]?\d+)?\s*")
_CHUNK = 1 << 20


def read_fields(
    data: bytes | mmap,
    path: Path,
    names: list[str],
    separator: str,
    skip: int,
    first_rows: list[list[str]],
    decimal: str | None,
) -> tuple[pl.DataFrame, str]:
    """Columns whose `first_rows` are plain numbers come as floats, unless later rows are not.

    Also gives the decimal mark with which those were read.
    """

    def parse(numeric: list[str]) -> pl.DataFrame:
        return pl.read_csv(
            path if isinstance(data, mmap) else data,
            has_header=False,
            separator=separator,
            quote_char=None if inches else '"',
            skip_lines=skip,
            schema={name: pl.Float64 if name in numeric else pl.String for name in names},
            decimal_comma=bool(numeric) and mark == ",",
            missing_columns="insert",
            extra_columns="ignore",
            truncate_ragged_lines=True,
            raise_if_empty=False,
            glob=False,
        )

    # A quotation mark that never starts a field stands for inches.
    inches = any('"' in cell for row in first_rows for cell in row) and not re.search(
        rb'(?m)(^|%b)"' % re.escape(separator).encode(), data
    )
    rows = first_rows[:: max(1, len(first_rows) // 50)]
    commas = [cell for row in rows for cell in row if "," in cell and COMMA_NUMBER.fullmatch(cell)]
    mark = decimal or ("," if commas else ".")
    certain = decimal or not commas or any(not re.search(r",\d{3}$", cell) for cell in commas)
    if certain and mark != separator and (numeric := _plain_columns(names, rows, mark)):
        try:
            cells = parse(numeric)
            # Polars would take the point of 1.234 for a decimal mark too.
            if mark == "." or _points_in(data, skip) == _points_in_text(cells):
                return cells, mark
        except pl.exceptions.PolarsError:
            pass  # a word among the numbers, or a fault that the next attempt meets again
    try:
        return parse([]), mark
    except pl.exceptions.PolarsError as error:
        cause = _faulty_line(data, skip) or str(error).splitlines()[0]
        raise InputError(f"{path}: {cause}") from None


def positions(data: bytes | mmap, character: str) -> list[np.ndarray]:
    """Where a character stands, a chunk at a time, so that the file needs no mask of its size."""
    octets = np.frombuffer(data, np.uint8)
    return in_parallel(
        lambda at: at + np.flatnonzero(octets[at : at + _CHUNK] == ord(character)),
        range(0, len(data), _CHUNK),
    )


def _plain_columns(names: list[str], rows: list[list[str]], mark: str) -> list[str]:
    plain = re.compile(rf"-?\d+([{mark}]\d+)?([eE][-+]?\d+)?|nan|NaN|")
    columns = ([row[i] for row in rows if i < len(row)] for i in range(len(names)))
    return [
        name
        for name, cells in zip(names, columns, strict=True)
        if any(cells) and all(map(plain.fullmatch, cells))
    ]


def _points_in(data: bytes | mmap, skip: int) -> int:
    start = 0
    for _ in range(skip):
        start = data.find(b"\n", start) + 1
    return sum(int(np.count_nonzero(chunk >= start)) for chunk in positions(data, "."))


def _points_in_text(cells: pl.DataFrame) -> int:
    return sum(cells.select(pl.col(pl.String).str.count_matches(".", literal=True).sum()).row(0))


def _faulty_line(data: bytes | mmap, skip: int) -> str | None:
    for number, line in islice(enumerate(io.BytesIO(data), 1), skip, None):
        if line.count(b'"') % 2:
            return f"line {number}: a quotation mark is opened but not closed"
        if "\ufffd" in line.decode(errors="replace"):
            return f"line {number}: not UTF-8 like the lines before it; give --encoding"
    return None
