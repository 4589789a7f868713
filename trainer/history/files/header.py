"""Finds the column names, the units and the first data row among the first rows of a table.

The last of those rows show which columns hold times and numbers. The data start at the first row
with the same cell types, and the header is the fullest row above it that is not a row of units.
"""

import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from itertools import zip_longest

from trainer.history.parsing.dates import TIME_WORDS, looks_like_time
from trainer.history.parsing.names import clean_name, distinct, is_unit, unit_in, words
from trainer.history.parsing.numbers import EMPTY_WORDS
from trainer.history.raw_table import UNNAMED
from trainer.history.writing import unguard

HEAD_ROWS = 400  # titles and export details end well before this

_NUMBER = re.compile(r"[-+\u2212(]?[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?[-)]?\s*(.*)")
_EMPTY = EMPTY_WORDS | {"unavailable", "unknown"}

_BODY_ROWS = 50  # the last rows, which are taken as typical of the data
_HEADER_SEARCH_ROWS = 30  # how far below a row that looks like data the header may still be
_FRACTIONAL_SHARE = 0.8  # of the cells below a row of integers, for those to be channel numbers
_UNITS_SHARE = 0.5  # of a row's cells that must be units, for it to be a row of units


@dataclass(frozen=True)
class Header:
    """A table's distinct column names, their units, and where its data start."""

    names: list[str]
    units: dict[str, str]
    start: int  # the first row of data
    repeated: list[str]  # names that the header has more than once


def find_header(grid: list[list[str]], key_column: str | None = None) -> Header:
    """`grid` holds the first rows as text. A row that contains `key_column` is the header."""
    rows = {i: [cell.strip() for cell in row] for i, row in enumerate(grid) if "".join(row).strip()}
    if key_column:
        keyed = (i for i, row in rows.items() if key_column in map(str.casefold, row))
        header = next(keyed, min(rows))
        return _make_header(rows[header], [], header + 1)
    body = [row for row in rows.values() if not row[0].startswith("# ")] or list(rows.values())
    body = body[len(body) // 2 :][-_BODY_ROWS:]
    width = Counter(map(len, body)).most_common(1)[0][0]
    start = _data_start(rows, [row for row in body if len(row) == width])
    if not any(_cell_type(cell) == "time" for cell in body[-1]):
        # Without a time column a row's position is its time, so leading empty rows are data too.
        while start - 1 > min(rows) and _has_no_readings(grid[start - 1], width):
            start -= 1
    above = {i: row for i, row in rows.items() if i < start and not _is_annotation(row)}
    used = sum(any(row[c] for row in body if c < len(row)) for c in range(width))
    # A header names at least half of the columns in use.
    headers = [
        i for i, row in above.items() if 2 * _filled_count(row) >= used and len(row) >= used - 1
    ]
    headers = headers or [i for i in above if i == start - 1 and _filled_count(above[i]) > 1]
    if not headers:
        return _make_header([""] * width, [], start)

    header = max(headers, key=lambda i: (*_header_rank(above[i], width, used), i))
    names = above[header]
    near = [i for i in (header + 1, header + 2, header + 3, header - 1) if i in above]
    # Repeated names may be told apart by a neighbouring row of group names.
    if len(set(filter(None, names))) < _filled_count(names):
        for other in near[::-1]:
            pair = [above[i] for i in sorted((header, other))]
            if not _is_units(above[other]) and (joined := _with_group_names(*pair)):
                names = joined
                near.remove(other)
                break
    units = max((above[i] for i in near), key=_share_of_units, default=[])
    units = units if _share_of_units(units) else []
    if not names[0] and above.get(header + 1, [""])[0] and _filled_count(above[header + 1]) == 1:
        names = [above[header + 1][0], *names[1:]]  # pandas puts the index's name on a row below
    if names[0].startswith("# "):
        names = [names[0][2:], *names[1:]]
    if len(names) == width - 1 and all(row[-1] for row in body):
        # R writes no header for its column of row names.
        names = ["", *names] if _first_column_is_index(body) else [*names, ""]
    return _make_header(names, units, start)


@lru_cache(maxsize=20_000)
def _cell_type(cell: str) -> str:
    """One of "time", "number" and "text", or "" for an empty cell."""
    if cell.casefold() in _EMPTY:
        return ""
    if looks_like_time(cell):
        return "time"
    number = _NUMBER.fullmatch(cell)
    return "number" if number and (not number[1] or is_unit(number[1])) else "text"


def _data_start(rows: dict[int, list[str]], body: list[list[str]]) -> int:
    """The number of the first row whose cell types match those of the data rows in `body`."""
    kinds = [
        Counter(filter(None, map(_cell_type, column[-9:]))) for column in zip(*body, strict=True)
    ]
    usual = [kind.most_common(1)[0][0] if kind else "" for kind in kinds]
    top = next((row for row in rows.values() if _filled_count(row) >= len(usual) - 1), None)

    def fits(row: list[str]) -> bool:
        pairs = [(a, _cell_type(cell)) for a, cell in zip(usual, row, strict=False) if a]
        if "time" in usual:
            return next((b for a, b in pairs if a == "time"), "") == "time"
        if row is top and _is_numbering(row, body):
            return False
        if row[0] and _cell_type(row[0]) == "text" and TIME_WORDS & set(words(row[0])):
            return False
        found = Counter(b for a, b in pairs if a == "number")
        return 2 * len(row) > len(usual) and found["number"] > found["text"]

    order = list(rows)
    first = next((at for at, i in enumerate(order) if fits(rows[i])), None)
    if first is None:
        return order[0] + 1
    # A date or a number among the export details can pass for data, but a header follows it.
    for at in range(first + 1, min(first + _HEADER_SEARCH_ROWS, len(order) - 1)):
        row = rows[order[at]]
        if len(set(row)) < _filled_count(row) or any(
            _cell_type(cell) != "text" for cell in row if cell
        ):
            continue
        fullest = all(
            _filled_count(row) >= _filled_count(rows[i]) + fits(rows[i]) for i in order[:at]
        )
        after_blank_line = (
            at - first < 3 and order[at] - 1 not in rows and _filled_count(row) == len(usual)
        )
        if (fullest or after_blank_line) and all(row != rows[i] for i in order[:at]):
            return next((i for i in order[at + 1 :] if fits(rows[i])), order[at] + 1)
    return order[first]


def _is_numbering(row: list[str], body: list[list[str]]) -> bool:
    """Whether these are channel numbers, or pandas' default column names 0, 1, 2 and so on."""
    cells = [cell for cell in row if cell]
    if len(set(cells)) < max(len(cells), 2) or not all(map(str.isdecimal, cells)):
        return False
    below = [cell for other in body for name, cell in zip(row, other, strict=False) if name]
    fractional = sum(bool(re.search(r"[.,]\d", cell)) for cell in below) > _FRACTIONAL_SHARE * len(
        below
    )
    return fractional or cells == [str(n) for n in range(len(cells))]


def _has_no_readings(row: list[str], width: int) -> bool:
    return len(row) == width and not any(_cell_type(cell.strip()) for cell in row)


def _filled_count(row: list[str]) -> int:
    return sum(map(bool, row))


def _first_column_is_index(body: list[list[str]]) -> bool:
    return all(row[0].isdigit() or looks_like_time(row[0]) for row in body)


def _is_annotation(row: list[str]) -> bool:
    """Whether this is one of the rows that InfluxDB writes above its header."""
    return row[0] in ("#group", "#datatype", "#default")


def _share_of_units(row: list[str]) -> float:
    if row and row[0].casefold().rstrip("s:") in ("unit", "einheit"):
        return 1.0
    cells = [cell for cell in row if cell.strip("-") and not re.search("(?i)yy|hh", cell)]
    units = [cell for cell in cells if is_unit(cell.strip("[]()")) or re.fullmatch(r"\[.*]", cell)]
    return len(units) / max(len(cells), 1)


def _is_units(row: list[str]) -> bool:
    """Whether this is a row of units. Single letters are not enough, since they may be names."""
    spelt_out = any(is_unit(cell.strip("[]()")) and not re.fullmatch(r"\w", cell) for cell in row)
    return _share_of_units(row) >= _UNITS_SHARE and spelt_out


def _header_rank(row: list[str], width: int, used: int) -> tuple[float, ...]:
    """A sort key that is highest for the likeliest header. `used` counts the non-empty columns."""
    names_time = any(TIME_WORDS & set(words(cell)) for cell in row)
    numeric = sum(_cell_type(cell) == "number" for cell in row)
    has_names = (names_time or 2 * numeric < _filled_count(row)) and len(row) >= width - 1
    other = (_is_units(row) and not names_time) or re.match("(?i)desc|comment|type", row[0])
    filled, different = (
        min(count, used - 1) for count in (_filled_count(row[1:]), len(set(row[1:])))
    )
    return has_names, not other, filled, different, names_time, -_share_of_units(row)


def _with_group_names(groups: list[str], names: list[str]) -> list[str] | None:
    """Joins a row of group names to the row below, if that makes the names distinct.

    A group's name applies until the next one, since a merged cell has its text only at the left.
    """
    joined, group = [], ""
    for upper, name in zip_longest(groups, names, fillvalue=""):
        group = upper or group
        names_time = TIME_WORDS & set(words(name))
        joined.append(f"{group} {name}".strip() if name and not names_time else name or upper)
    return joined if len(set(filter(None, joined))) == _filled_count(joined) else None


def _make_header(header: list[str], units: list[str], start: int) -> Header:
    given = [unguard(clean_name(re.sub(r"^'(.*)'$", r"\1", cell))) for cell in header]
    names = distinct(name or f"{UNNAMED}{i}" for i, name in enumerate(given, 1))
    stated = dict(zip(names, (unit.strip("[]()-") for unit in units), strict=False))
    found = {name: stated.get(name) or unit_in(name) for name in names}
    repeated = [name for name, count in Counter(given).items() if name and count > 1]
    return Header(names, {name: unit for name, unit in found.items() if unit}, start, repeated)
