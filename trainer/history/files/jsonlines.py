"""JSON Lines, or a JSON array of objects. Nested keys are joined with dots.

Polars' reader is not used: it refuses a key whose type varies, as in a log of real messages.
"""

import io
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from edge.errors import InputError
from trainer.history.parsing.names import clean_name, distinct, unit_in
from trainer.history.raw_table import RawTable
from trainer.history.table import MAX_CELLS, MAX_COLUMNS, Note, check_limit

_Columns = dict[str, tuple[list[int], list[Any]]]  # the rows that have a key, and its values
_KEPWARE = {"id": "tag", "v": "value", "q": "quality", "t": "time"}


def is_json(head: bytes) -> bool:
    """Whether the text starts with a JSON object, after any comments and opening brackets."""
    return bool(re.match(rb'(\xef\xbb\xbf)?\s*((```|#|//).*\s*)*(\[\s*)*\{\s*["}]', head))


def read_json(data: bytes, path: Path, notes: list[Note]) -> RawTable:
    """A table with a row for each object and a column for each key."""
    lines = []

    def rows() -> Iterator[dict]:
        for line, record in _records(data, path, notes):
            for row in _rows_of(record):
                lines.append(line)
                yield row

    cells = table_of_records(rows(), str(path))
    units = {name: unit_in(name) for name in cells.columns}
    return RawTable(str(path), cells, np.array(lines), units, separator="\n")


def table_of_records(records: Iterable[dict], origin: str) -> pl.DataFrame:
    """A row for each object, and a column for each key."""
    columns: _Columns = defaultdict(lambda: ([], []))
    length = 0
    for length, record in enumerate(records, 1):
        _flatten(record, "", length - 1, columns)
        if len(columns) > MAX_COLUMNS:
            check_limit(origin, len(columns), MAX_COLUMNS, "keys")
    check_limit(origin, length * len(columns), MAX_CELLS, "cells")
    names = distinct(clean_name(key.encode(errors="replace").decode()) for key in columns)
    found = (_column(*each, length) for each in columns.values())
    return pl.DataFrame(dict(zip(names, found, strict=True)))


def _records(data: bytes, path: Path, notes: list[Note]) -> Iterator[tuple[int, dict]]:
    """Each object with its line number. A truncated last line is left out with a note."""
    text = data.decode("utf-8-sig", "replace")
    text = io.StringIO(text, newline=None).read() if "\r" in text else text
    decode = json.JSONDecoder().raw_decode
    # Brackets and commas between objects are skipped, which makes an array the same as lines.
    between = re.compile(r"(?:[\s,\[\]\0\ufeff]|(?:```|#|//).*)*").match
    position, counted, line = 0, 0, 1
    while (position := between(text, position).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", counted, position)
        counted = position
        try:
            record, position = decode(text, position)
        except (ValueError, RecursionError) as error:
            if line > 1 and text.find("\n", position) < 0:
                notes.append(Note(f"{path}: line {line}", "is cut short", "left out"))
                return
            cause = getattr(error, "msg", "too large or too deep")
            raise InputError(f"{path}: line {line}: not valid JSON: {cause}") from None
        if not isinstance(record, dict):
            raise InputError(f"{path}: line {line}: not a JSON object of readings")
        yield line, record


def _rows_of(record: dict) -> list[dict]:
    """A record is one row, except that a Kepware message lists several readings under "values"."""
    listed = record.get("values")
    if type(listed) is list and all(type(each) is dict and "v" in each for each in listed):
        return [{_KEPWARE.get(key, key): value for key, value in each.items()} for each in listed]
    return [record]


def _flatten(record: dict, prefix: str, row: int, columns: _Columns) -> None:
    for key, value in record.items():
        if type(value) is list:
            value = {str(i): item for i, item in enumerate(value)}
        if type(value) is dict:
            _flatten(value, f"{prefix}{key}.", row, columns)
        else:
            rows, values = columns[prefix + key]
            rows.append(row)
            values.append(value)


def _column(rows: list[int], values: list[Any], length: int) -> pl.Series:
    """A column with `values` at `rows`, and null elsewhere. It is text if any value is."""
    if str in set(map(type, values)):
        texts = [None if v is None else str(v).encode(errors="replace").decode() for v in values]
        given = pl.Series(texts, dtype=pl.String)
    else:
        given = pl.Series(values, dtype=pl.Float64, strict=False)
    if len(rows) != length or len(set(rows)) != length:
        given = pl.repeat(None, length, dtype=given.dtype, eager=True).scatter(rows, given)
    return given
