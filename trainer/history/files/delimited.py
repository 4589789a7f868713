"""Reads CSV and other delimited text.

The first lines are split in Python, to find the separator and the header. Polars then reads the
whole file, converting to numbers the columns for which that is safe.
"""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from mmap import mmap
from pathlib import Path

import numpy as np
import polars as pl

from edge.errors import InputError
from trainer.history.files.header import HEAD_ROWS, Rows, find_header, keyed_header
from trainer.history.files.labview import labview_header, with_labview_times
from trainer.history.files.spaced import is_spaced, with_tabs
from trainer.history.options import ReadOptions
from trainer.history.parsing.dates import looks_like_time
from trainer.history.raw_table import RawTable, filled
from trainer.history.series import T, in_parallel
from trainer.history.table import MAX_COLUMNS, Note, check_limit

_HEAD_BYTES = 1 << 20
# Counting fields line by line is slow, so it is skipped if more lines may be short.
_MAX_LINES_CHECKED = 100_000
_SURPLUS = "\0"  # a column after the last, to catch the fields that a line has too many

_SEPARATORS = "\t;|,"  # the comma is last, since it may also be the decimal mark
_QUOTED_LINE = r'(?m)^"((?:[^"\n]|"")*)"[\t;,]*(?=\r?$)'

_DECORATION = re.compile(r'```|"?sep=|\s*[-=]{4}[-=\s]*$')

_COMMA_NUMBER = re.compile(r"\s*\W?[\d.\s]*,\d+([eE][-+]?\d+)?\s*")
_CHUNK = 1 << 20

_MAX_SHORT_LINES_PERCENT = 1  # if more lines lack fields, the logger omits trailing empty ones


def read_delimited(
    data: bytes | mmap, path: Path, options: ReadOptions, notes: list[Note], key_column: str | None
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
            yield from _read_table(part, path, options, notes, None, offset)
            offset += part.count(b"\n")
    else:
        yield from _read_table(data, path, options, notes, key_column, 0)


def _read_table(
    data: bytes | mmap,
    path: Path,
    options: ReadOptions,
    notes: list[Note],
    key_column: str | None,
    offset: int,
) -> Iterator[RawTable]:
    """`offset` is the number of lines in the file before `data`."""
    spaced = False
    while True:
        lines = _first_lines(data, path, HEAD_ROWS + max(options.header_rows or [0]))
        separator = _find_separator(lines)
        if (plain := _normalised(data, lines, separator)) is None:
            break
        data, spaced = plain, spaced or separator == " "

    grid = _split(lines, separator, path)
    if not any("".join(row).strip() for row in grid.values()):
        return
    check_limit(str(path), max(map(len, grid.values())), MAX_COLUMNS, "columns")
    labview = labview_header(grid, str(path))
    if key_column:
        header = keyed_header(grid, key_column)
    else:
        header = labview or find_header(grid, str(path), options.header_rows)
    notes += header.notes
    first_rows = [] if key_column else [row for at, row in grid.items() if at >= header.start]
    start = next((at for at in grid if at >= header.start), len(lines) + 1)
    names = [*header.names, _SURPLUS]
    cells, mark = _read_fields(data, path, names, separator, start - 1, first_rows, options.decimal)
    numbers = np.arange(start + offset, start + offset + len(cells), dtype=np.int32)
    table = RawTable(str(path), cells[header.names], numbers, header.units, separator, mark)

    if cells[_SURPLUS].count() and len(surplus := filled(cells[_SURPLUS]).arg_true()):
        raise InputError(
            f"{table.where(surplus[0])}: more fields than the header's {len(header.names)}; "
            "mend or remove the line, quote the field that holds a separator, or say which rows "
            "are the header with --header-rows (none, if there is no header)"
        )
    if not key_column:
        table = _without_stray_lines(table, data, offset, spaced, notes)
    yield with_labview_times(table, grid) if labview else table


def _first_lines(data: bytes | mmap, path: Path, count: int) -> list[str]:
    """Code fences, rules of dashes and Excel's hint of the separator are read as empty lines."""
    lines = data[:_HEAD_BYTES].decode("utf-8-sig", "replace").replace("\0", "").split("\n")
    if len(data) > _HEAD_BYTES:
        if len(lines) < 3:
            raise InputError(
                f"{path}: its lines are too long; the limit is {MAX_COLUMNS:,} columns"
            )
        lines.pop()
    return ["\n" if _DECORATION.match(line) else line + "\n" for line in lines[:count]]


def _split(lines: list[str], separator: str, path: Path) -> Rows:
    """The rows, by the number of the line on which each starts."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    grid, start = {}, 1
    try:
        for row in reader:
            grid[start], start = row, reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}: line {start}: {error}") from None
    return grid


def _without_stray_lines(
    table: RawTable, data: bytes | mmap, offset: int, spaced: bool, notes: list[Note]
) -> RawTable:
    """Drops empty lines and truncated ones. A line of only separators is a row.

    In a table that was `spaced`, a short line never shows which of its fields is missing.
    """
    last = next((column for column in table.cells.get_columns()[::-1] if column.count()), None)
    empty = table.blank()
    if last is None:
        return table.without_rows(empty, "", notes)
    blank = np.flatnonzero(empty)
    blank = blank[blank < len(empty) - len(blank) + np.arange(len(blank))]  # not those at the end
    partial = last.is_null().arg_true().to_numpy()
    partial = (
        partial[~empty[partial]] if spaced or len(partial) <= _MAX_LINES_CHECKED else blank[:0]
    )
    rows = np.union1d(blank, partial)
    lines = _lines_at(data, table.lines[rows] - offset, table.lines[-1] - offset)
    if not lines:
        return table.without_rows(empty, "", notes)

    mark = (table.separator if table.cells.width > 1 else '"').encode()
    fields = np.array([line.count(mark) + 1 for line in lines])
    needed = table.cells.get_column_index(last.name) + 1
    if spaced:
        needed = int(np.bincount(np.append(fields, [needed] * last.count())).argmax())
    short = np.zeros(len(empty), bool)
    short[rows] = (fields < needed) & ~empty[rows]
    empty[rows] &= fields == 1
    # Some loggers omit trailing empty fields, and those lines are kept. If only a few lines are
    # short, they are damaged, and there is no knowing which field was lost.
    if spaced or np.count_nonzero(short) <= max(2, len(short) * _MAX_SHORT_LINES_PERCENT // 100):
        table = table.without_rows(short, "with too few fields", notes)
        empty = empty[~short] if short.any() else empty
    return table.without_rows(empty, "", notes)


def _lines_at(data: bytes | mmap, numbers: np.ndarray, last: int) -> list[bytes]:
    """The lines with these rising numbers, from 1. Nothing is returned if the text has more lines
    than `last`, for then some field spans lines, and rows are not lines.
    """
    if not len(numbers):
        return []

    def block_counts(_: int, found: np.ndarray) -> np.ndarray:
        bits = np.packbits(found)
        return np.bitwise_count(np.append(bits, np.zeros(-len(bits) % 8, np.uint8)).view(np.uint64))

    # The line ends are counted in blocks of 64 bytes, which is much faster than listing them.
    counts = np.concatenate([np.zeros(1, np.uint8), *_in_chunks(data, "\n", block_counts)])
    before = np.cumsum(counts, dtype=np.int32)
    if before[-1] + (data[-1:] != b"\n") > last:
        return []
    ends_before = (numbers - 1).astype(np.int32)
    blocks = (before.searchsorted(ends_before) - 1).clip(0)
    lines = []
    for at, skipped in zip(
        (64 * blocks).tolist(), (ends_before - before[blocks]).tolist(), strict=True
    ):
        for _ in range(skipped):
            at = data.find(b"\n", at) + 1
        end = data.find(b"\n", at)
        lines.append(data[at : end if end >= 0 else None])
    return lines


def _find_separator(lines: list[str]) -> str:
    """The first candidate that occurs in most data lines; otherwise a space or a comma."""
    body = [re.sub(r'"[^"]*"', "_", line) for line in _body(lines)]
    for texts in ([line.rstrip(f"{_SEPARATORS}\r\n") for line in body], body):
        for separator in _SEPARATORS:
            if 2 * sum(separator in line for line in texts) > len(body):
                if separator != "," or "," in lines[0]:
                    return separator
                # Commas that the header lacks may be decimal marks, in one column or in several.
                if body[1:] and all(map(_COMMA_NUMBER.fullmatch, texts)):
                    return ";"
                numbers = (word for line in texts for word in line.split() if "," in word)
                return (
                    " " if all(map(_COMMA_NUMBER.fullmatch, numbers)) and is_spaced(body) else ","
                )
    return " " if is_spaced(body) else ","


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
        plain = with_tabs(str(data, "utf-8-sig", "replace"), lines, _body(lines)).encode()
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


def _in_chunks(data: bytes | mmap, character: str, work: Callable[[int, np.ndarray], T]) -> list[T]:
    """`work(offset, mask of the character)` for each chunk, so that no mask is large."""
    octets = np.frombuffer(data, np.uint8)
    return in_parallel(
        lambda at: work(at, octets[at : at + _CHUNK] == ord(character)),
        range(0, len(data), _CHUNK),
        _CHUNK,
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
    return sum(
        _in_chunks(data, ".", lambda at, found: int(np.count_nonzero(found[max(0, start - at) :])))
    )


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
