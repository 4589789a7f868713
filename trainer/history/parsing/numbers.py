"""Converts columns of text to numbers: decimal marks, units, on/off states and status words."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from edge.engine.records import UNAVAILABLE
from edge.errors import InputError
from edge.mqtt.values import MISSING, OUT, SWITCH
from trainer.history.parsing.names import is_unit, unit_ratio, word_set
from trainer.history.raw_table import RawTable, sample
from trainer.history.series import in_parallel

# Words that mean an empty cell. Any other word means that the sensor reported no value.
EMPTY_WORDS = MISSING | word_set("na #n/a <na> nil - -- --- \\n ?")
# States of two values that the gateway knows only through a sensor's `words`.
_MORE_STATES = dict.fromkeys(word_set("occupied occ enabled enable alarm locked started"), 1.0)
_MORE_STATES |= dict.fromkeys(
    word_set("unoccupied unocc vacant disabled disable normal unlocked") | {"not occupied"}, 0.0
)
# Groups: sign, digits, exponent, trailing minus, unit.
_NUMBER = re.compile(r"([-+]?)\s*([.,]?\d[\d.,' ]*?)([eE][-+]?\d+)?(-?)\s*([^\d.,'\s].*)?")
# Typographic and full-width minus signs, point, comma and apostrophe.
_TO_ASCII = str.maketrans("\u2212\u2013\uff0d\uff0e\uff0c\u2019", "---.,'")
_AMBIGUOUS_COMMA = r"^\s*\W?[1-9]\d{0,2},\d{3}\W?\s*$"

_MAX_NUMBER_LENGTH = 80  # characters of a cell that are parsed
_FREE_TEXT_VALUES = 10  # more distinct cells than this, and no number among them, is free text
_MAX_STATUS_WORDS = 3  # with more distinct words than this, and than numbers, a column is text


@dataclass(frozen=True)
class Numbers:
    """A column converted to numbers."""

    values: np.ndarray  # NaN for an empty cell; `UNAVAILABLE` (infinity) for a status word
    unit: str = ""
    words: Counter[str] = field(default_factory=Counter)  # the cells that were no number
    states: dict[str, float] = field(default_factory=dict)  # its words from `_MORE_STATES`

    @property
    def is_text(self) -> bool:
        """Whether it has words but no number. Words such as "unavailable" do not count."""
        return (
            any(word.casefold() not in OUT for word in self.words)
            and not np.isfinite(self.values).any()
        )


def decimal_marks(table: RawTable, given: str | None) -> dict[str, str]:
    """The decimal mark of each text column, unless the user has `given` one.

    A column's own cells decide where they can, and otherwise the rest of the table does. If "1,234"
    stays ambiguous, the table is refused.
    """
    samples = {c.name: sample(c, 2000) for c in table.cells if c.dtype == pl.String}
    if given or not samples:
        return dict.fromkeys(samples, given or ".")
    evidence = {
        name: Counter({m: _count_evidence(s, m) for m in ".,"}) for name, s in samples.items()
    }
    marks = {
        name: counts.most_common(1)[0][0] for name, counts in evidence.items() if counts.total()
    }
    usual = Counter(marks.values()).most_common(1)[0][0] if marks else None
    for name, cells in samples.items():
        ambiguous = cells.filter(cells.str.contains(_AMBIGUOUS_COMMA))
        if name in marks or usual or not len(ambiguous):
            marks.setdefault(name, usual or ".")
        elif any((sample(c, 200) % 1 > 0).any() for c in table.cells if c.dtype.is_float()):
            marks[name] = table.mark
        elif table.separator == ";":
            marks[name] = ","
        else:
            row = table.cells[name].str.contains(_AMBIGUOUS_COMMA).arg_max() or 0
            raise InputError(
                f'{table.where(row)}: the comma of "{table.cells[name][row]}" in column "{name}" '
                'may mark decimals or thousands; say which with --decimal "," or --decimal "."'
            )
    return marks


def read_columns(columns: list[pl.Series], marks: dict[str, str]) -> list[Numbers | None]:
    """Converts columns into one 2-D array, which a wide table's `History` uses without a copy."""
    block = np.empty((len(columns[0]), len(columns)), order="F")
    return in_parallel(
        lambda at: read_numbers(columns[at], marks.get(columns[at].name, "."), block[:, at]),
        range(len(columns)),
        len(block),
    )


def read_numbers(
    column: pl.Series, mark: str = ".", out: np.ndarray | None = None
) -> Numbers | None:
    """None for a column of text, times or lists. The values are put in `out`, if given."""
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        return Numbers(_copied(column.cast(pl.Float64), out))
    if column.dtype != pl.String:
        return None
    numbers = _cast(column, mark)
    if numbers.null_count() > column.null_count():
        column = column.str.strip_chars()
        numbers = _cast(column, mark)
    if numbers.null_count() == column.null_count():
        return Numbers(_copied(numbers, out))

    unparsed = numbers.is_null() & column.is_not_null()
    cells = column.filter(unparsed)
    some = sample(cells, 100)
    if (numbers.count() == 0 and _is_free_text(some, mark)) or _holds_lists(column, mark):
        return None
    counts = dict(cells.alias("cell").value_counts().rows())
    meanings, unit, unread = _interpret(counts, mark, numbers.drop_nulls().drop_nans())
    if meanings is None:
        return None
    values = _copied(numbers, out)
    values[unparsed.to_numpy()] = cells.replace_strict(meanings, return_dtype=pl.Float64).to_numpy()
    known = {cell.casefold(): value for cell, value in meanings.items() if np.isfinite(value)}
    return Numbers(values, unit, unread, {w: known[w] for w in _MORE_STATES if w in known})


def plain_numbers(column: pl.Series) -> np.ndarray:
    """A quick conversion that accepts a decimal comma, and gives NaN for anything but a number."""
    if column.dtype == pl.String:
        column = column.str.strip_chars().str.replace(",", ".", literal=True)
    elif not column.dtype.is_numeric():
        return np.full(len(column), np.nan)
    numbers = column.cast(pl.Float64, strict=False).to_numpy()
    return np.where(np.isinf(numbers), np.nan, numbers)


def is_whole(column: pl.Series) -> bool:
    """Whether a sample of the column has no fractions, as is true of labels and codes."""
    return not (plain_numbers(sample(column, 1000)) % 1 > 0).any()


def parse_number(text: str, mark: str = ".") -> tuple[float, str] | None:
    """The value and unit of a written number, or None. `mark` decides only cases like "1,234".

    >>> [parse_number(text) for text in ("1.234,5", "(12)", "7-", "21,5 °C", "1N.50")]
    [(1234.5, ''), (-12.0, ''), (-7.0, ''), (21.5, '°C'), None]
    """
    text = re.sub(r"\s", " ", text.translate(_TO_ASCII)).strip(" '\0")
    text = re.sub(r"^\((.*)\)$", r"-\1", text)
    match = _NUMBER.fullmatch(text)
    if not match or (match[5] and not is_unit(match[5])):
        return None
    sign, digits, exponent, minus, unit = match.groups("")
    for decimal in (mark, "," if mark == "." else "."):
        whole, _, fraction = digits.strip().partition(decimal)
        grouped = re.fullmatch(r"[1-9]\d{0,2}(?:([.,' ])\d{3})(?:\1\d{3})*|\d*", whole)
        if grouped and (fraction.isdecimal() or not fraction):
            plain = re.sub(r"\D", "", whole) + "." + fraction
            return float(f"{sign or minus}{plain}{exponent}"), unit
    return None


def _count_evidence(cells: pl.Series, mark: str) -> int:
    """How many cells can only be read with `mark` as the decimal mark."""
    other = "," if mark == "." else "."
    # In order: not three digits after the mark; three, but after digits that cannot be a group of
    # thousands; the other mark used twice, which only a thousands separator can be.
    forms = (
        rf"[\d{other}'\s]*[{mark}](\d{{1,2}}|\d{{4,}}|\d+[eE][-+]?\d+)",
        rf"(0|\d{{4,}}|\d{{1,3}}([{other}'\s]\d{{3}})+)[{mark}]\d{{3}}",
        rf"\d{{1,3}}([{other}]\d{{3}}){{2,}}",
    )
    return int(cells.str.contains(rf"^\W?({'|'.join(forms)})([^\d.,:/].*)?$").sum())


def _copied(numbers: pl.Series, out: np.ndarray | None) -> np.ndarray:
    out = np.empty(len(numbers)) if out is None else out
    out[:] = numbers.to_numpy()
    return out


def _cast(column: pl.Series, mark: str) -> pl.Series:
    if mark == ",":
        column = column.str.replace_many([",", "."], [".", "_"])
    return column.cast(pl.Float64, strict=False)


def _is_free_text(cells: pl.Series, mark: str) -> bool:
    return cells.n_unique() > _FREE_TEXT_VALUES and not any(
        parse_number(cell[:_MAX_NUMBER_LENGTH], mark) for cell in cells
    )


def _holds_lists(column: pl.Series, mark: str) -> bool:
    """Whether cells such as "110,118,112" are lists, and not numbers with thousands separators.

    If a number changes in its leading group, its last group is spread from 000 to 999, unless it
    is rounded. The last items of a list stay close together, or do not all have three digits.
    """
    cells = sample(column, 100)
    between = f"[{',' if mark == '.' else '.'} ]"
    lists = cells.filter(cells.str.contains(rf"^\d+({between}\d+)+$"))
    if 2 * len(lists) <= len(cells):
        return False
    if 4 * sum(parse_number(cell, mark) is None for cell in lists) > len(lists):
        return True
    first, last = (lists.str.extract(p).cast(pl.Float64).to_numpy() for p in (r"^(\d+)", r"(\d+)$"))
    return bool(
        len(set(first)) > 3 and last.min() >= 100 and (last % 50).any() and np.ptp(last) < 250
    )


def _interpret(
    counts: dict[str, int], mark: str, plain: pl.Series
) -> tuple[dict[str, float] | None, str, Counter[str]]:
    """The value of each cell that is not a plain number, the commonest unit, and the other words.

    `counts` says how often each such cell occurs, and `plain` holds the column's plain numbers. The
    values are None if the column is text.
    """
    parsed = {
        cell: found for cell in counts if (found := parse_number(cell[:_MAX_NUMBER_LENGTH], mark))
    }
    units: Counter[str] = Counter()
    for cell, (_, unit) in parsed.items():
        units[unit] += counts[cell] * bool(unit)
    unit = max(sorted(units), key=units.__getitem__, default="")
    binary = not parsed and plain.is_in([0.0, 1.0]).all()

    meanings, unread = {}, Counter[str]()
    for cell, count in counts.items():
        word = cell.casefold().strip("\0")
        number, own_unit = parsed.get(cell, (None, ""))
        ratio = unit_ratio(own_unit, unit) if own_unit not in ("", unit) else 1
        if number is not None and ratio:
            meanings[cell] = number * ratio
        elif binary and (word in SWITCH or word in _MORE_STATES):
            meanings[cell] = (SWITCH | _MORE_STATES)[word]
        elif word in EMPTY_WORDS:
            meanings[cell] = np.nan
        else:
            meanings[cell] = UNAVAILABLE
            unread[cell] = count
    if not unread:
        return meanings, unit, unread
    different = len({value for value in meanings.values() if np.isfinite(value)})
    different += plain.n_unique()
    # A column of "heat", "cool" and "off" holds modes; it is not a switch with status words.
    modes = binary and different < 2 and any(word.casefold() not in OUT for word in unread)
    is_text = modes or (0 < different < len(unread) and len(unread) > _MAX_STATUS_WORDS)
    return (None if is_text else meanings), unit, unread
