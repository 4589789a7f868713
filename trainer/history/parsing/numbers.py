"""Columns as numbers: decimal marks, states, units and status words."""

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

# These say only that the cell is empty. Any other word says that the sensor had no value.
EMPTY_WORDS = MISSING | word_set("na #n/a <na> nil - -- --- \\n ?")
_NUMBER = re.compile(r"([-+]?)\s*([.,]?\d[\d.,' ]*?)([eE][-+]?\d+)?(-?)\s*([^\d.,'\s].*)?")
_TO_ASCII = str.maketrans("\u2212\u2013\uff0d\uff0e\uff0c\u2019", "---.,'")
_AMBIGUOUS_COMMA = r"^\s*\W?[1-9]\d{0,2},\d{3}\W?\s*$"


@dataclass(frozen=True)
class Numbers:
    values: np.ndarray  # coded as `Frames.readings`
    unit: str = ""
    words: Counter[str] = field(default_factory=Counter)  # the cells that were no number

    @property
    def is_text(self) -> bool:
        """A sensor that was unavailable throughout is still a sensor."""
        return (
            any(word.casefold() not in OUT for word in self.words)
            and not np.isfinite(self.values).any()
        )


def decimal_marks(table: RawTable, given: str | None) -> dict[str, str]:
    """For each column of text: its own cells decide, or else those of the rest of the table."""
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
    """Into one block, which for a plain wide table becomes the history's readings as it is."""
    block = np.empty((len(columns[0]), len(columns)), order="F")
    return in_parallel(
        lambda at: read_numbers(columns[at], marks.get(columns[at].name, "."), block[:, at]),
        range(len(columns)),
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
    if numbers.count() == 0 and _is_free_text(sample(cells, 100), mark):
        return None
    counts = dict(cells.alias("cell").value_counts().rows())
    meanings, unit, unread = _interpret(counts, mark, numbers.drop_nulls().drop_nans())
    if meanings is None:
        return None
    values = _copied(numbers, out)
    values[unparsed.to_numpy()] = cells.replace_strict(meanings, return_dtype=pl.Float64).to_numpy()
    return Numbers(values, unit, unread)


def plain_numbers(column: pl.Series) -> np.ndarray:
    """NaN for whatever is not a number as it stands."""
    if column.dtype == pl.String:
        column = column.str.strip_chars().str.replace(",", ".", literal=True)
    elif not column.dtype.is_numeric():
        return np.full(len(column), np.nan)
    numbers = column.cast(pl.Float64, strict=False).to_numpy()
    return np.where(np.isinf(numbers), np.nan, numbers)


def is_whole(column: pl.Series) -> bool:
    """Whether it has no fractions, as names and codes have none."""
    return not (plain_numbers(sample(column, 1000)) % 1 > 0).any()


def parse_number(text: str, mark: str = ".") -> tuple[float, str] | None:
    """A number as people write it, and the unit after it. `mark` only settles "1,234".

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
    return cells.n_unique() > 10 and not any(parse_number(cell[:80], mark) for cell in cells)


def _interpret(
    counts: dict[str, int], mark: str, plain: pl.Series
) -> tuple[dict[str, float] | None, str, Counter[str]]:
    """What each cell that is not a plain number means; None if the column is text."""
    parsed = {cell: found for cell in counts if (found := parse_number(cell[:80], mark))}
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
        elif binary and word in SWITCH:
            meanings[cell] = SWITCH[word]
        elif word in EMPTY_WORDS:
            meanings[cell] = np.nan
        else:
            meanings[cell] = UNAVAILABLE
            unread[cell] = count
    if not unread:
        return meanings, unit, unread
    different = len({value for value in meanings.values() if np.isfinite(value)})
    different += plain.n_unique()
    # "heat", "cool" and "off" are modes, not a switch with faults.
    modes = binary and different < 2 and any(word.casefold() not in OUT for word in unread)
    is_text = modes or (0 < different < len(unread) and len(unread) > 3)
    return (None if is_text else meanings), unit, unread
