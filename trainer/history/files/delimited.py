"""Reads CSV and other delimited text.

The first lines are split in Python, to find the separator and the header. Polars then reads the
whole file, converting to numbers the columns for which that is safe.
"""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from mmap import mmap
from pathlib import Path

import numpy as np
import polars as pl

from edge.errors import InputError
from trainer.history.files.header import HEAD_ROWS, find_header
from trainer.history.parsing.dates import looks_like_time
from trainer.history.raw_table import RawTable, filled
from trainer.history.series import in_parallel
from trainer.history.table import MAX_COLUMNS, Note, check_limit, counted

_HEAD_BYTES = 1 << 20
# Counting fields line by line is slow, so it is skipped if more lines may be short.
_MAX_LINES_CHECKED = 100_000
_SURPLUS = "\0"  # a column after the last, to catch the fields that a line has too many

_SEPARATORS = "\t;|,"  # the comma is last, since it may also be the decimal mark
_QUOTED_LINE = r'(?m)^"((?:[^"\n]|"")*)"[\t;,]*(?=\r?$)'

_COMMA_NUMBER = re.compile(r"\s*\W?[\d.\s]*,\d+([eE][-+]?\d+)?\s*")
_CHUNK = 1 << 20

_MAX_SHORT_LINES_PERCENT = 1  # if more lines lack fields, the logger omits trailing empty ones


def read_delimited(
    data: bytes | mmap, path: Path, notes: list[Note], key_column: str | None, decimal: str | None
) -> Iterator[RawTable]:
    """The tables in UTF-8 text. If `data` is memory-mapped, Polars reads the file at `path`."""
    head = data[:_HEAD_BYTES]
    # Over 1% of control characters means a binary file. NULs do not count, since a power cut leaves
    # them in text logs.
    if 100 * len(re.findall(rb"[\x01-\x08\x0e-\x19]", head[:4096])) > len(head[:4096]):
        raise InputError(f"{path}: not a history; CSV, Excel, Parquet and JSON Lines are read")
    if b"\r" in head.replace(b"\r\n", b"")[:-1]:
        data = re.sub(rb"\r+\n?", b"\n", data)
    if head.removeprefix(b"\xef\xbb\xbf").startswith((b"#group,", b"#datatype,")):
        # InfluxDB starts a new table, with other columns, after each blank line.
        offset = 0
        for part in re.split(rb"(?<=\n)(?=\r?\n#)", data):
            yield from _read_table(part, path, notes, None, decimal, offset)
            offset += part.count(b"\n")
    else:
        yield from _read_table(data, path, notes, key_column, decimal, 0)


def _read_table(
    data: bytes | mmap,
    path: Path,
    notes: list[Note],
    key_column: str | None,
    decimal: str | None,
    offset: int,
) -> Iterator[RawTable]:
    """`offset` is the number of lines in the file before `data`."""
    lines = data[:_HEAD_BYTES].decode("utf-8-sig", "replace").replace("\0", "").split("\n")
    if len(data) > _HEAD_BYTES:
        if len(lines) < 3:
            raise InputError(
                f"{path}: its lines are too long; the limit is {MAX_COLUMNS:,} columns"
            )
        lines.pop()
    lines = [line + "\n" for line in lines[:HEAD_ROWS]]
    lines = ["\n" if line.startswith(("```", "sep=", '"sep=')) else line for line in lines]
    separator = _find_separator(lines)
    if (plain := _normalised(data, lines, separator)) is not None:
        yield from _read_table(plain, path, notes, key_column, decimal, offset)
        return

    grid, ends = _split(lines, separator, path)
    if not any("".join(row).strip() for row in grid):
        return
    check_limit(str(path), max(map(len, grid)), MAX_COLUMNS, "columns")
    header = find_header(grid, key_column)
    notes += [Note(name, "names several columns", "numbered") for name in header.repeated]
    skipped = ends[header.start - 1] if header.start else 0
    first_rows = [] if key_column else grid[header.start :]
    names = [*header.names, _SURPLUS]
    cells, mark = _read_fields(data, path, names, separator, skipped, first_rows, decimal)
    numbers = np.arange(len(cells), dtype=np.int32)
    numbers += skipped + offset + 1
    table = RawTable(str(path), cells, numbers, header.units, separator, mark)

    surplus = filled(cells[_SURPLUS]).arg_true()
    if len(surplus):
        raise InputError(
            f"{table.where(surplus[0])}: more fields than the header's {len(header.names)}; "
            "mend or remove the line, or quote the field that holds a separator"
        )
    table = table.without(_SURPLUS)
    yield table if key_column else _without_stray_lines(table, data, offset, notes)


def _split(lines: list[str], separator: str, path: Path) -> tuple[list[list[str]], list[int]]:
    """The rows, and the number of the line on which each ends."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    grid, ends = [], []
    try:
        for row in reader:
            grid.append(row)
            ends.append(reader.line_num)
    except csv.Error as error:
        raise InputError(f"{path}: line {ends[-1] + 1 if ends else 1}: {error}") from None
    return grid, ends


def _without_stray_lines(
    table: RawTable, data: bytes | mmap, offset: int, notes: list[Note]
) -> RawTable:
    """Drops empty lines and occasional truncated ones. A line of only separators is a row."""
    blank = table.blank()
    keep = np.zeros(len(blank), bool)
    keep[: 0 if blank.all() else len(blank) - blank[::-1].argmin()] = True
    last = next((column for column in table.cells.get_columns()[::-1] if column.count()), None)
    if last is None:
        return table.rows(keep)
    suspect = np.flatnonzero(keep & (blank | last.is_null().to_numpy()))
    if not len(suspect):
        return table.rows(keep)
    ends = np.concatenate([[-1], *_positions(data, "\n"), [len(data)]])
    if len(ends) - 2 - (data[-1:] == b"\n") >= table.lines[-1] - offset:
        return table.rows(keep & ~blank)  # some field spans lines, so rows are not lines

    def count(mark: str, rows: np.ndarray) -> np.ndarray:
        lines = table.lines[rows] - offset
        spans = zip(ends[lines - 1].tolist(), ends[lines].tolist(), strict=True)
        return np.array([data[a + 1 : b].count(mark.encode()) for a, b in spans], int)

    empty, partial = suspect[blank[suspect]], suspect[~blank[suspect]]
    keep[empty] = count(table.separator if table.cells.width > 1 else '"', empty) > 0
    # Some loggers omit trailing empty fields, and those lines are kept. If only a few lines are
    # short, they are damaged, and there is no knowing which field was lost.
    if len(partial) <= _MAX_LINES_CHECKED:
        short = partial[count(table.separator, partial) < table.cells.get_column_index(last.name)]
        if 0 < len(short) <= max(2, len(keep) * _MAX_SHORT_LINES_PERCENT // 100):
            keep[short] = False
            problem = f"{counted(len(short), 'line')} with too few fields"
            notes.append(Note(table.where(short[0]), problem, "left out"))
    return table.rows(keep)


def _find_separator(lines: list[str]) -> str:
    """The first candidate that occurs in most data lines; otherwise a space or a comma."""
    body = [re.sub(r'"[^"]*"', "_", line) for line in _body(lines)]
    for texts in ([line.rstrip(f"{_SEPARATORS}\r\n") for line in body], body):
        for separator in _SEPARATORS:
            if 2 * sum(separator in line for line in texts) > len(body):
                # A single column of decimal commas has none in its header.
                lone = all(map(_COMMA_NUMBER.fullmatch, texts)) and separator not in lines[0]
                return ";" if lone and body[1:] else separator
    spaced = sum(bool(re.search(r"(?i)(\d|nan) +([-+]?\.?\d|nan)\S*\s*$", line)) for line in body)
    return " " if 2 * spaced > len(body) else ","


def _normalised(data: bytes | mmap, lines: list[str], separator: str) -> bytes | None:
    """The text with one departure from plain CSV removed, or None if none is left.

    `lines` are its first lines. The departures are: whole lines in quotes, columns aligned with
    spaces, a space before a quoted field, and another separator at the ends of lines.
    """
    plain = None
    # A spreadsheet that expects another separator keeps each line in one cell, and saves it so.
    if _has_quoted_lines(lines):
        text = data[:].removeprefix(b"\xef\xbb\xbf")
        plain = re.sub(_QUOTED_LINE.encode(), lambda line: line[1].replace(b'""', b'"'), text)
    elif separator == " ":
        plain = re.sub(rb"(?m)^[ \t]+|[ \t]+(?=\r?$)|(?<=^# ) +", b"", data)
        # Spaces become tabs, except the single space between a date and its time.
        plain = re.sub(rb"(?m)(?<!^#)(?:(?<![-/.]\d\d) +|  +| (?!\d\d?:))", b"\t", plain)
    elif any(f'{separator} "' in line for line in lines):
        plain = data[:].replace(f'{separator} "'.encode(), f'{separator}"'.encode())
    elif any(line.rstrip().endswith(tuple({";", ","} - {separator})) for line in lines):
        plain = re.sub(rb"(?m)[%b]+(?=\r?$)" % b";,".replace(separator.encode(), b""), b"", data)
    return None if plain is None or plain == data[:] else plain


def _body(lines: list[str]) -> list[str]:
    """The last of these lines, which are the likeliest to be data and not a preamble."""
    body = [line for line in lines if line.strip() and not line.startswith("# ")]
    return body[len(body) // 2 :][-40:]


def _has_quoted_lines(lines: list[str]) -> bool:
    """Whether whole lines, separators included, are enclosed in quotation marks."""

    def inside(some: list[str]) -> list[str]:
        found = (re.match(_QUOTED_LINE, line) for line in some)
        cells = (each[1] for each in found if each and not looks_like_time(each[1]))
        return [cell for cell in cells if re.search(f"[{_SEPARATORS}]", cell)]

    if any(re.search(f'[{_SEPARATORS}]""', header) for header in inside(lines[:1])):
        return True
    body = _body(lines)
    return 2 * len(inside(body)) > len(body) and not all(
        map(_COMMA_NUMBER.fullmatch, inside(lines))
    )


def _read_fields(
    data: bytes | mmap,
    path: Path,
    names: list[str],
    separator: str,
    skip: int,
    first_rows: list[list[str]],
    decimal: str | None,
) -> tuple[pl.DataFrame, str]:
    """The cells after `skip` lines, and the decimal mark with which numbers were read.

    A column is read as floats if all its cells are plain numbers, and otherwise as text.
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
    commas = [cell for row in rows for cell in row if "," in cell and _COMMA_NUMBER.fullmatch(cell)]
    mark = decimal or ("," if commas else ".")
    # "1,234" alone does not show whether the comma is a decimal mark.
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


def _positions(data: bytes | mmap, character: str) -> list[np.ndarray]:
    """The offsets of a character. The search is in chunks, to avoid a mask as large as the file."""
    octets = np.frombuffer(data, np.uint8)
    return in_parallel(
        lambda at: at + np.flatnonzero(octets[at : at + _CHUNK] == ord(character)),
        range(0, len(data), _CHUNK),
    )


def _plain_columns(names: list[str], rows: list[list[str]], mark: str) -> list[str]:
    """The columns that hold only plain numbers in these rows."""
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
    return sum(int(np.count_nonzero(chunk >= start)) for chunk in _positions(data, "."))


def _points_in_text(cells: pl.DataFrame) -> int:
    return sum(cells.select(pl.col(pl.String).str.count_matches(".", literal=True).sum()).row(0))


def _faulty_line(data: bytes | mmap, skip: int) -> str | None:
    """A message that locates the first unreadable line, which Polars' own error does not."""
    for number, line in islice(enumerate(io.BytesIO(data), 1), skip, None):
        if line.count(b'"') % 2:
            return f"line {number}: a quotation mark is opened but not closed"
        if "\ufffd" in line.decode(errors="replace"):
            return f"line {number}: not UTF-8 like the lines before it; give --encoding"
    return None
