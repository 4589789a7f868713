"""CSV and its relatives."""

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
from trainer.history.files.layout import HEAD_ROWS, Layout, find_layout
from trainer.history.files.raw import RawTable, filled
from trainer.history.limits import MAX_COLUMNS, check_limit
from trainer.history.table import Note

_HEAD_BYTES = 1 << 20
_SEPARATORS = "\t;|,"  # the comma is last, since it may also be the decimal mark
_PLAIN = re.compile(r" *(-?\d+(\.\d+)?([eE][-+]?\d+)?|nan|NaN|)")
_COMMA_NUMBER = re.compile(r"\s*\W?[\d.\s]*,\d+([eE][-+]?\d+)?\s*")
_SURPLUS = "\0"  # a column after the last, to catch the fields that a line has too many


def read_delimited(
    data: bytes | mmap, path: Path, notes: list[Note], key_column: str | None = None
) -> Iterator[RawTable]:
    """`data` is UTF-8. A mapped file is left for Polars to read from `path`."""
    head = data[:_HEAD_BYTES]
    # NULs are no sign of a binary file: a power cut leaves them in a log.
    if 100 * len(re.findall(rb"[\x01-\x08\x0e-\x19]", head[:4096])) > len(head[:4096]):
        raise InputError(f"{path}: not a history; CSV, Excel, Parquet and JSON Lines are read")
    if b"\r" in head.replace(b"\r\n", b"")[:-1]:
        data = re.sub(rb"\r+\n?", b"\n", data)
    if head.removeprefix(b"\xef\xbb\xbf").startswith((b"#group,", b"#datatype,")):
        # InfluxDB starts a new table, with other columns, after each blank line.
        offset = 0
        for part in re.split(rb"(?<=\n)(?=\r?\n#)", data):
            yield from _read_table(part, path, notes, None, offset)
            offset += part.count(b"\n")
    else:
        yield from _read_table(data, path, notes, key_column, 0)


def _read_table(
    data: bytes | mmap, path: Path, notes: list[Note], key_column: str | None, offset: int
) -> Iterator[RawTable]:
    lines = data[:_HEAD_BYTES].decode("utf-8-sig", "replace").replace("\0", "").split("\n")
    if len(data) > _HEAD_BYTES:
        if len(lines) < 3:
            raise InputError(
                f"{path}: its lines are too long; the limit is {MAX_COLUMNS:,} columns"
            )
        lines.pop()
    lines = [line + "\n" for line in lines[:HEAD_ROWS]]
    lines = ["\n" if line.startswith(("```", "sep=", '"sep=')) else line for line in lines]
    separator = _separator(lines)
    if separator == " ":
        aligned = re.sub(rb"(?m)^[ \t]+|[ \t]+(?=\r?$)", b"", data)
        aligned = re.sub(rb"(?<![-/.]\d\d) +|  +| (?!\d\d?:)", b"\t", aligned)
        yield from _read_table(aligned, path, notes, key_column, offset)
        return
    if any(f'{separator} "' in line for line in lines):
        data = data[:].replace(f'{separator} "'.encode(), f'{separator}"'.encode())

    grid, ends = _split(lines, separator, path)
    if not any("".join(row).strip() for row in grid):
        return
    check_limit(str(path), max(map(len, grid)), MAX_COLUMNS, "columns")
    layout = find_layout(grid, key_column)
    notes += [Note(name, "names several columns", "numbered") for name in layout.repeated]
    skipped = ends[layout.start - 1] if layout.start else 0
    numeric = [] if key_column else _plain_columns(layout.names, grid[layout.start :])
    cells = _parse(data, path, layout, separator, skipped, numeric)
    numbers = np.arange(len(cells)) + skipped + offset + 1
    table = RawTable(str(path), cells, numbers, layout.units, separator)

    surplus = filled(cells[_SURPLUS]).arg_true()
    if len(surplus):
        raise InputError(
            f"{table.where(surplus[0])}: more fields than the header's {len(layout.names)}; "
            "mend or remove the line, or quote the field that holds a separator"
        )
    yield _without_stray_lines(table.without(_SURPLUS), data, offset, notes)


def _separator(lines: list[str]) -> str:
    body = [line for line in lines if line.strip() and not line.startswith("# ")]
    body = [re.sub(r'"[^"]*"', "_", line) for line in body[len(body) // 2 :][-40:]]
    for separator in _SEPARATORS:
        if 2 * sum(separator in line for line in body) > len(body):
            # A single column of decimal commas has none in its header.
            lone = all(map(_COMMA_NUMBER.fullmatch, body)) and separator not in lines[0]
            return ";" if lone and body[1:] else separator
    spaced = sum(bool(re.search(r"\d +-?[\d.]+\s*$", line)) for line in body)
    return " " if 2 * spaced > len(body) else ","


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


def _plain_columns(names: list[str], rows: list[list[str]]) -> list[str]:
    """Those that begin with nothing but plain numbers, which Polars can convert as it reads."""
    rows = rows[:: max(1, len(rows) // 50)]
    if any("," in cell and _COMMA_NUMBER.fullmatch(cell) for row in rows for cell in row):
        return []  # a point may then part thousands
    columns = ([row[i] for row in rows if i < len(row)] for i in range(len(names)))
    return [
        name
        for name, cells in zip(names, columns, strict=True)
        if any(cells) and all(map(_PLAIN.fullmatch, cells))
    ]


def _parse(
    data: bytes | mmap, path: Path, layout: Layout, separator: str, skip: int, numeric: list[str]
) -> pl.DataFrame:
    text: dict[str, type[pl.DataType]] = dict.fromkeys([*layout.names, _SURPLUS], pl.String)
    attempts = [text | dict.fromkeys(numeric, pl.Float64), text] if numeric else [text]
    for schema in attempts:
        try:
            return pl.read_csv(
                path if isinstance(data, mmap) else data,
                has_header=False,
                separator=separator,
                skip_lines=skip,
                schema=schema,
                missing_columns="insert",
                extra_columns="ignore",
                truncate_ragged_lines=True,
                raise_if_empty=False,
                glob=False,
            )
        except pl.exceptions.PolarsError as error:
            cause = str(error).splitlines()[0]
    raise InputError(f"{path}: {_faulty_line(data, skip) or cause}")


def _faulty_line(data: bytes | mmap, skip: int) -> str | None:
    for number, line in islice(enumerate(io.BytesIO(data), 1), skip, None):
        if line.count(b'"') % 2:
            return f"line {number}: a quotation mark is opened but not closed"
        if "\ufffd" in line.decode(errors="replace"):
            return f"line {number}: not UTF-8 like the lines before it; save the file again"
    return None


def _without_stray_lines(
    table: RawTable, data: bytes | mmap, offset: int, notes: list[Note]
) -> RawTable:
    """Drops empty lines, and a last line that was cut short. Bare separators are a row."""
    blank = table.blank()
    keep = np.logical_or.accumulate(~blank[::-1])[::-1].copy()
    if (blank & keep).any():
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        starts = np.concatenate(([0], ends + 1))
        for row in np.flatnonzero(blank & keep):
            line = table.lines[row] - offset - 1
            keep[row] = table.separator.encode() in data[starts[line] : ends[line]]
    tail = data[-_HEAD_BYTES:].rsplit(b"\n", 2)
    separators = [line.count(table.separator.encode()) for line in tail[-2:]]
    if len(keep) > 1 and tail[-1].strip() and separators[-1] < separators[0]:
        keep[-1] = False
        notes.append(Note(table.where(-1), "is cut short", "left out"))
    return table.rows(keep)
