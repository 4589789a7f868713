"""CSV and its relatives."""

import csv
import re
from collections.abc import Iterator
from mmap import mmap
from pathlib import Path

import numpy as np

from edge.errors import InputError
from trainer.history.files.dialect import made_plain, separator_of
from trainer.history.files.fields import positions, read_fields
from trainer.history.files.layout import HEAD_ROWS, find_layout
from trainer.history.files.raw import RawTable, filled
from trainer.history.limits import MAX_COLUMNS, check_limit
from trainer.history.table import Note, counted

_HEAD_BYTES = 1 << 20
_MOST_LINES_CHECKED = 100_000
_SURPLUS = "\0"  # a column after the last, to catch the fields that a line has too many


def read_delimited(
    data: bytes | mmap, path: Path, notes: list[Note], key_column: str | None, decimal: str | None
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
    lines = data[:_HEAD_BYTES].decode("utf-8-sig", "replace").replace("\0", "").split("\n")
    if len(data) > _HEAD_BYTES:
        if len(lines) < 3:
            raise InputError(
                f"{path}: its lines are too long; the limit is {MAX_COLUMNS:,} columns"
            )
        lines.pop()
    lines = [line + "\n" for line in lines[:HEAD_ROWS]]
    lines = ["\n" if line.startswith(("```", "sep=", '"sep=')) else line for line in lines]
    separator = separator_of(lines)
    if (plain := made_plain(data, lines, separator)) is not None:
        yield from _read_table(plain, path, notes, key_column, decimal, offset)
        return

    grid, ends = _split(lines, separator, path)
    if not any("".join(row).strip() for row in grid):
        return
    check_limit(str(path), max(map(len, grid)), MAX_COLUMNS, "columns")
    layout = find_layout(grid, key_column)
    notes += [Note(name, "names several columns", "numbered") for name in layout.repeated]
    skipped = ends[layout.start - 1] if layout.start else 0
    first_rows = [] if key_column else grid[layout.start :]
    names = [*layout.names, _SURPLUS]
    cells, mark = read_fields(data, path, names, separator, skipped, first_rows, decimal)
    numbers = np.arange(len(cells), dtype=np.int32)
    numbers += skipped + offset + 1
    table = RawTable(str(path), cells, numbers, layout.units, separator, mark)

    surplus = filled(cells[_SURPLUS]).arg_true()
    if len(surplus):
        raise InputError(
            f"{table.where(surplus[0])}: more fields than the header's {len(layout.names)}; "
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
    """Drops empty lines, and the odd line that lacks a field. Bare separators or "" are a row."""
    blank = table.blank()
    keep = np.zeros(len(blank), bool)
    keep[: 0 if blank.all() else len(blank) - blank[::-1].argmin()] = True
    last = next((column for column in table.cells.get_columns()[::-1] if column.count()), None)
    if last is None:
        return table.rows(keep)
    doubtful = np.flatnonzero(keep & (blank | last.is_null().to_numpy()))
    if not len(doubtful):
        return table.rows(keep)
    ends = np.concatenate([[-1], *positions(data, "\n"), [len(data)]])
    if len(ends) - 2 - (data[-1:] == b"\n") >= table.lines[-1] - offset:
        return table.rows(keep & ~blank)  # some field spans lines, so rows are not lines

    def count(mark: str, rows: np.ndarray) -> np.ndarray:
        lines = table.lines[rows] - offset
        spans = zip(ends[lines - 1].tolist(), ends[lines].tolist(), strict=True)
        return np.array([data[a + 1 : b].count(mark.encode()) for a, b in spans], int)

    empty, partial = doubtful[blank[doubtful]], doubtful[~blank[doubtful]]
    keep[empty] = count(table.separator if table.cells.width > 1 else '"', empty) > 0
    # Some loggers omit empty fields at the end. Where few lines do, any field may be the lost one.
    if len(partial) <= _MOST_LINES_CHECKED:
        short = partial[count(table.separator, partial) < table.cells.get_column_index(last.name)]
        if 0 < len(short) <= max(2, len(keep) // 100):
            keep[short] = False
            problem = f"{counted(len(short), 'line')} with too few fields"
            notes.append(Note(table.where(short[0]), problem, "left out"))
    return table.rows(keep)
