"""Finds the column names, the units and the first data row among the first rows of a table.

The last of those rows show which columns hold times and numbers, and the data start at the first
row with the same types of cell. Of the rows above it, the one that best names the numeric columns
is the header. If its names repeat, it is joined with another row.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import zip_longest

from edge.errors import InputError
from edge.spreadsheets import unguard
from trainer.history.parsing.dates import TIME_WORDS, looks_like_time
from trainer.history.parsing.names import clean_name, distinct, is_unit, unit_in, word_set, words
from trainer.history.parsing.numbers import EMPTY_WORDS
from trainer.history.raw_table import UNNAMED
from trainer.history.table import Note, counted

HEAD_ROWS = 400  # titles and export details end well before this

_NUMBER = re.compile(r"[-+\u2212(]?[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?[-)]?\s*(.*)")
_EMPTY = EMPTY_WORDS | {"unavailable", "unknown"}
# A row of these words says how each column is stored or summarised, not what it measures.
_TYPE_WORDS = word_set(
    "counter analog analogue digital status binary discrete float double real int integer long "
    "bool boolean string text number numeric value raw avg average mean min max minimum maximum "
    "sum tot total smp sample inst std zähler mittelwert"
)
# First cells of rows that describe the columns without naming them. InfluxDB's start with "#".
_DETAIL_LABEL = re.compile(r"(?i)desc|comment|type|s/n|serial|#(group|datatype|default)$")
_UNIT_LABEL = re.compile(r"(?i)(y_|eng\w*\W*)?(units?|einheit(en)?|unités?|uom)(_label)?:?")

_BODY_ROWS = 50  # the last rows, which are taken as typical of the data
_HEADER_SEARCH_ROWS = 30  # how far below a row that looks like data the header may still be
_FRACTIONAL_SHARE = 0.8  # of the cells below a row of integers, for those to be channel numbers

Rows = dict[int, list[str]]  # the rows that are not empty, by their number in the file, from 1


@dataclass(frozen=True)
class Header:
    """A table's distinct column names, their units, and where its data start."""

    names: list[str]
    units: dict[str, str]
    start: int  # the number of the first row of data
    notes: list[Note]


def find_header(grid: Rows, origin: str, given: Sequence[int] | None = None) -> Header:
    """`grid` holds the first rows as text, empty ones included. `given` are the numbers of the
    header's rows, if the user has stated them.
    """
    rows = {i: [cell.strip() for cell in row] for i, row in grid.items() if "".join(row).strip()}
    if absent := [i for i in given or () if i not in rows]:
        raise InputError(f"{origin}: --header-rows: row {absent[0]} is empty")
    below = {i: row for i, row in rows.items() if i > max(given or [0])} or rows
    body = [row for row in below.values() if not row[0].startswith("# ")] or list(below.values())
    body = body[len(body) // 2 :][-_BODY_ROWS:]
    width = Counter(map(len, body)).most_common(1)[0][0]
    types = _column_types([row for row in body if len(row) == width])
    start = max(_data_start(below, body, types, given is None), max(given or [0]) + 1)
    if "time" not in types:
        # Without a time column a row's position is its time, so leading empty rows are data too.
        while start - 1 > min(rows) and _has_no_readings(grid.get(start - 1, []), width):
            start -= 1
    above = {i: row for i, row in rows.items() if i < start}

    if given is None:
        chosen = _name_rows(above, types)
    else:
        chosen = [i for i in given if not _is_units(rows[i]) or i == given[0]]
    names = reduce(_joined, (rows[i] for i in chosen)) if chosen else [""] * width
    unit_row = _unit_row({i: row for i, row in above.items() if i not in chosen}, chosen, width)
    names = _completed(names, list(above.values()), body, types) if chosen else names
    header = make_header(names, above.get(unit_row, []), start)

    unread = len(above) - len(chosen) - bool(unit_row)
    if unread or (given is None and len(chosen) != 1):
        source = f"row {' and '.join(map(str, chosen))}" if chosen else "the columns' numbers"
        problem = f"has {counted(len(above), 'row')} above the data" if above else "has no header"
        action = f"names taken from {source}" + f", units from row {unit_row}" * bool(unit_row)
        header.notes.append(Note(origin, problem, action + " (see --header-rows)" * (not given)))
    return header


def keyed_header(grid: Rows, key: str) -> Header:
    """The header of a table that is known to have a column called `key`, in lower case."""
    rows = {i: [cell.strip() for cell in row] for i, row in grid.items() if "".join(row).strip()}
    at = next((i for i, row in rows.items() if key in map(str.casefold, row)), min(rows))
    return make_header(rows[at], [], at + 1)


def make_header(cells: list[str], units: list[str], start: int) -> Header:
    """Columns without a name, or with a repeated one, are numbered."""
    given = [unguard(clean_name(re.sub(r"^'(.*)'$", r"\1", cell))) for cell in cells]
    names = distinct(name or f"{UNNAMED}{i}" for i, name in enumerate(given, 1))
    bare = ("" if _UNIT_LABEL.fullmatch(unit) else unit.strip("[]()-") for unit in units)
    stated = dict(zip(names, bare, strict=False))
    found = {name: unit for name in names if (unit := stated.get(name) or unit_in(name))}
    repeated = [name for name, count in Counter(given).items() if name and count > 1]
    notes = [Note(name, "names several columns", "numbered") for name in repeated]
    return Header(names, found, start, notes)


@lru_cache(maxsize=20_000)
def cell_type(cell: str) -> str:
    """One of "time", "number" and "text", or "" for an empty cell."""
    if cell.casefold() in _EMPTY:
        return ""
    if looks_like_time(cell):
        return "time"
    number = _NUMBER.fullmatch(cell)
    return "number" if number and (not number[1] or is_unit(number[1])) else "text"


def _column_types(body: list[list[str]]) -> list[str]:
    """The commonest type of cell in each column."""
    cells = ([cell for cell in column if cell][-9:] for column in zip(*body, strict=True))
    counts = [Counter(filter(None, map(cell_type, column))) for column in cells]
    return [count.most_common(1)[0][0] if count else "" for count in counts]


def _data_start(rows: Rows, body: list[list[str]], types: list[str], has_header: bool) -> int:
    """The number of the first row like those in `body`. `has_header` says whether `rows` may."""
    top = next((row for row in rows.values() if _filled(row) >= len(types) - 1), None)
    # Words that recur among the numbers, such as "MM" for a missing reading, are data.
    counts = Counter(cell for row in body for cell in set(row))
    usual_words = {cell for cell, count in counts.items() if count > 2}

    def fits(row: list[str]) -> bool:
        pairs = list(zip(types, row, strict=False))
        stamp = next((cell for kind, cell in pairs if kind == "time"), "")
        if cell_type(stamp) == "time":
            return True
        found = Counter(cell_type(c) for t, c in pairs if t == "number" and c not in usual_words)
        if "time" in types:
            # A row of numbers with a malformed time is data too, and is reported later.
            return len(re.findall(r"\d+", stamp)) > 2 and found["number"] > found["text"]
        if has_header and row is top and _is_numbering(row, body):
            return False
        if cell_type(row[0]) == "text" and _names_time(row[0]):
            return False
        numbers = sum(cell_type(cell) == "number" for kind, cell in pairs if kind == "number")
        return 2 * len(row) > len(types) and numbers > found["text"]

    order = list(rows)
    first = next((at for at, i in enumerate(order) if fits(rows[i])), None)
    if first is None:
        return order[0] + has_header
    # A date or a number among the export details can pass for data, but a header follows it.
    for at in range(first + 1, min(first + _HEADER_SEARCH_ROWS, len(order) - 1) * has_header):
        row = rows[order[at]]
        if 2 * len(set(row)) <= _filled(row) or any(cell_type(c) != "text" for c in row if c):
            continue
        fullest = all(_filled(row) >= _filled(rows[i]) + fits(rows[i]) for i in order[:at])
        after_gap = at - first < 3 and order[at] - 1 not in rows and _filled(row) == len(types)
        later = next((i for i in order[at + 1 :] if fits(rows[i])), None)
        if later and (fullest or after_gap) and all(row != rows[i] for i in order[:at]):
            return later
    return order[first]


def _is_numbering(row: list[str], body: list[list[str]]) -> bool:
    """Whether these are channel numbers, or pandas' default column names 0, 1, 2 and so on."""
    cells = [cell for cell in row if cell]
    if len(set(cells)) < max(len(cells), 2) or not all(map(str.isdecimal, cells)):
        return False
    below = [cell for other in body for name, cell in zip(row, other, strict=False) if name]
    fractions = sum(bool(re.search(r"[.,]\d", cell)) for cell in below)
    return fractions > _FRACTIONAL_SHARE * len(below) or cells == list(map(str, range(len(cells))))


def _name_rows(above: Rows, types: list[str]) -> list[int]:
    """The rows that hold the names: none, one, or two if one alone repeats its names."""
    used = _filled(types)
    numeric = [c for c, kind in enumerate(types) if kind == "number" and c] or range(len(types))
    wide = {i: r for i, r in above.items() if 2 * _filled(r) >= used and len(r) >= used - 1}
    if not wide:
        # A header that is too short is still the header, so that the surplus fields are reported.
        last = max(above, default=0)
        cell_types = [cell_type(cell) for cell in above.get(last, []) if cell]
        return [last] if len(cell_types) > 1 and set(cell_types) == {"text"} else []

    def rank(i: int) -> tuple[int, ...]:
        row = wide[i]
        cells = [row[c] for c in numeric if c < len(row) and row[c]]
        texts = {cell for cell in cells if cell_type(cell) != "number"}
        timed = any(map(_names_time, row))
        # "time,kW,rpm" is a row of names, unless there are names right above it.
        upper = wide.get(i - 1, ["none"])
        under_names = not upper[0] and len(set(upper[1:]) - {""}) >= len(cells)
        units = _is_units(row) and (under_names or not timed)
        details = _DETAIL_LABEL.match(row[0]) or _is_types(cells)
        return (
            (timed or 2 * len(texts) >= len(set(cells))) and len(row) >= len(types) - 1,
            not units and (not details or (timed and not row[0].startswith("#"))),
            # R's header lacks the first column, so it reaches one column less.
            len(cells) + (len(row) == len(types) - 1 and timed),
            len(texts) > min(1, len(cells) - 1),
            len(set(cells)),
            timed,
            -_share_of_units(row),  # type: ignore[return-value]
            i,
        )

    best = max(wide, key=rank)
    if not _is_distinct(wide[best]):
        others = (i for i in above if i != best)
        for other in sorted(others, key=lambda i: (above[i][0][:1] == "#", abs(i - best), i)):
            pair = sorted((best, other))
            fits = (other in wide or abs(other - best) == 1) and _filled(above[other][1:])
            joined = _joined(above[pair[0]], above[pair[1]])
            if fits and not _is_units(above[other]) and _is_distinct(joined):
                return pair
    return [best]


def _joined(upper: list[str], lower: list[str]) -> list[str]:
    """Two rows of a header as one.

    A merged cell has its text only at the left, so a name in the upper row applies until the next.
    If the upper row repeats a word, it holds the first halves of names instead.
    """
    pairs = list(zip_longest(upper, lower, fillvalue=""))
    carried, group = [], ""
    for above, name in pairs:
        group = above or group
        carried.append(f"{group} {name}".strip() if name else above)
    plain = [f"{above} {name}".strip() for above, name in pairs]
    joined = plain if not _is_distinct(upper) and _is_distinct(plain) else carried
    times = [next(filter(_is_only_time, pair[::-1]), "") for pair in pairs]
    return [time or name for time, name in zip(times, joined, strict=True)]


def _unit_row(others: Rows, chosen: list[int], width: int) -> int:
    """The number of the row of units, or 0. Right below the names, weaker evidence is enough."""

    def qualifies(i: int) -> bool:
        row = others[i]
        if i == chosen[-1] + 1 and not _is_types(row[1:]):
            return _share_of_units(row) >= 0.5 or any(map(_is_clear_unit, row))
        if i > chosen[-1] and _share_of_units(row) == 1 and not _is_types(row[1:]):
            return True
        return _is_units(row) and (i >= chosen[0] - 1 or len(row) >= width)

    found = filter(qualifies, others if chosen else ())
    return max(found, key=lambda i: _share_of_units(others[i]), default=0)


def _completed(
    names: list[str], above: list[list[str]], body: list[list[str]], types: list[str]
) -> list[str]:
    """The names, with those of the time and of a column of row names added where they lack."""
    names = [names[0].removeprefix("# "), *names[1:]]
    if len(names) == len(types) - 1 and all(row[-1] for row in body):
        # R writes no header for its column of row names.
        is_index = all(row[0].isdigit() or looks_like_time(row[0]) for row in body)
        names = ["", *names] if is_index else [*names, ""]
    for c, name in enumerate(names[: len(types)]):
        if not name and (types[c] == "time" or c == 0):
            names[c] = next((r[c] for r in above[::-1] if r[c:] and _is_only_time(r[c])), "")
    if not names[0] and above[-1][0] and _filled(above[-1]) == 1:
        names[0] = above[-1][0]  # pandas puts the index's name on a row below
    return names


def _names_time(cell: str) -> bool:
    return bool(TIME_WORDS.intersection(words(cell)))


def _is_only_time(cell: str) -> bool:
    """Whether a cell names the time of the row: "Date" or "Time (UTC)", but not "Run time"."""
    return _names_time(cell) and words(cell)[0] in TIME_WORDS and ":" not in cell[-1:]


def _has_no_readings(row: list[str], width: int) -> bool:
    return len(row) == width and not any(cell_type(cell.strip()) for cell in row)


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _is_distinct(row: list[str]) -> bool:
    return len(set(filter(None, row))) == _filled(row)


def _is_types(cells: list[str]) -> bool:
    return any(cells) and all(cell.casefold() in _TYPE_WORDS for cell in cells if cell)


def _share_of_units(row: list[str]) -> float:
    if _UNIT_LABEL.fullmatch(row[0]):
        return 1.0
    cells = [
        c for c in row if c.strip("-") and not re.search("(?i)yy|hh", c) and not _names_time(c)
    ]
    units = [cell for cell in cells if is_unit(cell.strip("[]()")) or re.fullmatch(r"\[.*]", cell)]
    return len(units) / max(len(cells), 1)


def _is_clear_unit(cell: str) -> bool:
    """Single letters, "In" and "Min" are units, but may as well be parts of names."""
    return is_unit(cell.strip("[]()")) and not re.fullmatch(r"(?i)\w|in|min|day", cell)


def _is_units(row: list[str]) -> bool:
    labelled = bool(_UNIT_LABEL.fullmatch(row[0]))
    return labelled or (_share_of_units(row) >= 0.5 and any(map(_is_clear_unit, row)))
