"""Columns that say whether a reading can be trusted."""

import re

import numpy as np
import polars as pl

from trainer.history.files.raw import sample
from trainer.history.names import vocabulary, words
from trainer.history.numbers import is_whole, plain_numbers

_NAMES = vocabulary(
    "quality qualität validity valid good status statuscode q qc flag flags error questionable "
    "dataintegrity"
)
_FILLERS = vocabulary("is code data opc value string text")
_GOOD = r"^(good|ok|valid|normal|true|yes|gut|g$|a$)"
_BAD = r"^(bad|uncertain|invalid|err|fail|fault|false|no$|not|questionable|suspect|stale|comm)"
_MOST_MARKS = 16
_OPC_GOOD = (192, 255)  # the two top bits of an OPC DA quality byte


def names_quality(name: str) -> bool:
    said = set(words(name)) - _FILLERS
    return bool(said) and said <= _NAMES


def holds_marks(column: pl.Series) -> bool:
    """Q may also be a flow, and "error" a deviation: marks are few, and have no fractions."""
    if not names_quality(column.name) or column.dtype.is_nested():
        return False
    return sample(column, 1000).n_unique() <= _MOST_MARKS and is_whole(column)


def quality_of(name: str, columns: set[str]) -> str | None:
    """The column that a wide table's column of qualities is about.

    >>> quality_of("flow Quality", {"flow"}), quality_of("air quality", {"flow"})
    ('flow', None)
    """
    match = re.fullmatch(r"(.+?)[ ._:(\[-]+([^\W_]+)[)\]]?", name)
    if not match or not names_quality(match[2]):
        return None
    owners = (match[1] + tail for tail in ("", ".Value", " Value", "_value", ".value", "_VALUE"))
    return next((owner for owner in owners if owner in columns), None)


def is_quality_code(column: pl.Series) -> bool:
    """Beside a sensor, "status" may as well be a state that is worth learning."""
    if set(words(column.name)) <= {"quality", "validity", "valid"}:
        return True
    if column.dtype == pl.String and np.isnan(plain_numbers(column.head(100))).all():
        cells = column.str.strip_chars().str.to_lowercase()
        return bool(cells.str.contains(r"^(good|ok|valid|bad|uncertain|invalid)").any())
    return bool((plain_numbers(column) == _OPC_GOOD[0]).any())


def bad_rows(column: pl.Series) -> tuple[np.ndarray, list[str]]:
    """Which rows are marked bad, and the marks that were taken to mean so."""
    marks = column.drop_nulls().alias("mark").value_counts().sort("count", "mark", descending=True)
    text = marks["mark"].cast(pl.String).str.strip_chars().str.to_lowercase()
    codes = plain_numbers(marks["mark"])
    said = set(words(column.name))
    if not len(marks):
        return np.zeros(len(column), bool), []
    if np.isnan(codes).all():
        if said & {"error", "questionable"}:
            bad = ~text.str.contains(r"^(false|no|none|ok|)$")
        elif text.str.contains(_GOOD).any():
            bad = ~text.str.contains(_GOOD) & (text != "")
        else:
            bad = text.str.contains(_BAD)
        rejected = bad.to_numpy()
    elif ((codes >= _OPC_GOOD[0]) & (codes <= _OPC_GOOD[1])).any():
        rejected = (codes < _OPC_GOOD[0]) | (codes > _OPC_GOOD[1])
    elif said & {"valid", "validity", "good"}:
        rejected = codes != 1
    else:
        # Systems disagree on the codes, but most readings are good. An even split is a state.
        usual = "quality" in said or marks["count"][0] > 0.7 * column.count()
        rejected = (codes != codes[0]) & usual
    bad_marks = marks["mark"].filter(rejected)
    rows = column.is_in(bad_marks.implode()).fill_null(False).to_numpy()
    return rows, [mark.removesuffix(".0") for mark in bad_marks.cast(pl.String)]
