"""Quality columns: which they are, which readings they apply to, and which marks mean "bad"."""

import re

import numpy as np
import polars as pl

from trainer.history.parsing.names import name_key, word_set, words
from trainer.history.parsing.numbers import is_whole, plain_numbers
from trainer.history.raw_table import sample

# Words that can only mean a reading's quality, and words that may also name a state of the plant.
_CLEAR_WORDS = word_set(
    "quality qualität qualité calidad qual qualifier qualifiers validity valid qc qa qf qaqc "
    "qflag qcflag qccode questionable dataintegrity"
)
_WORDS = _CLEAR_WORDS | word_set("good status statuscode q flag flags error")
_FILLERS = word_set("is code cd data opc value string text control id")
_GOOD = r"^(good|ok|valid|normal|true|yes|gut|pass|approved|verified)"
_GOOD_LETTER = r"^[gav]$"  # good, approved, valid; unless most rows have no mark
_BAD = r"^(bad|uncertain|invalid|err|fail|fault|false|no$|not|questionable|suspect|stale|comm)"
_MAX_MARKS = 16  # distinct values in a quality column
_OPC_GOOD = (192, 219)  # the values of an OPC DA quality byte that mean "good"
_USUAL_SHARE = 0.7  # of the rows, for the commonest status code to be taken as "good"


def may_be_quality(column: pl.Series) -> bool:
    """Whether it is named like a quality and has few values, none fractional.

    The name is not enough: "Q" may be a flow, and "error" a control deviation.
    """
    return _is_quality_name(column.name) and _has_few_marks(column)


def is_quality(column: pl.Series, of_whole_row: bool = False) -> bool:
    """Whether the column is certainly a quality. A "status" may instead be a state to be learnt.

    More is asked of a column that would apply to the `whole_row` of several sensors.
    """
    if column.dtype.is_nested():
        return False
    name_words = set(words(column.name))
    clear = bool(name_words & _CLEAR_WORDS) and _has_few_marks(column)
    marks = _plain(column.drop_nulls().unique())
    known = marks.str.contains(r"^(good|ok|valid|bad|uncertain|invalid|192(\.0)?$)").any()
    if of_whole_row:  # a product's "quality" may be a grade, of which none is the usual one
        commonest = (column.unique_counts().to_numpy().max()) / len(column)
        return clear and (known or commonest > _USUAL_SHARE)
    return known or clear or (bool(name_words & {"flag", "flags"}) and _has_few_marks(column))


def quality_owners(names: list[str]) -> dict[str, str]:
    """For each column that is named as the quality of another, that other column.

    >>> quality_owners(["flow [l/s]", "flow QC code", "air quality", "Q_T", "T"])
    {'flow QC code': 'flow [l/s]', 'Q_T': 'T'}
    >>> quality_owners(["a", "Quality", "b", "Quality (2)"])
    {'Quality': 'a', 'Quality (2)': 'b'}
    """
    by_key: dict[str, str] = {}
    for name in names:
        bare = re.sub(r"(?i)\s*[(\[].*[)\]]$|[ ._]value$", "", name)
        by_key |= {name_key(bare): name} | {name_key(name): name}
    owners = {}
    for before, name in zip(["", *names], names, strict=False):
        parts = words(name)
        if not _WORDS.intersection(parts):
            continue
        if _is_quality_name(name):
            if before and (name.endswith(")") or f"{name} (2)" in names):
                owners[name] = before
            continue
        cuts = [(parts[:at], parts[at:]) for at in range(len(parts) - 1, 0, -1)]
        for own, mark in (*cuts, *(cut[::-1] for cut in cuts)):
            owner = by_key.get("".join(own), name)
            if owner != name and _is_quality_name(" ".join(mark)):
                owners.setdefault(name, owner)
    return owners


def bad_rows(column: pl.Series, certain: bool) -> tuple[np.ndarray, list[str]]:
    """A mask of the rows that a quality column marks as bad, and the marks taken to mean bad.

    Unless the column is `certain` to be a quality, unknown codes count only if one is the usual.
    """
    marks = column.drop_nulls().alias("mark").value_counts().sort("count", "mark", descending=True)
    text = _plain(marks["mark"])
    codes = plain_numbers(marks["mark"])
    name_words = set(words(column.name))
    if not len(marks):
        return np.zeros(len(column), bool), []
    unmarked = column.null_count() + marks["count"].filter(text == "").sum()
    good = _GOOD if 2 * unmarked > len(column) else f"{_GOOD}|{_GOOD_LETTER}"
    worded = np.isnan(codes).all()
    if worded and name_words & {"error", "questionable"}:
        rejected = ~text.str.contains(r"^(false|no|none|ok)$").to_numpy()
    elif worded and text.str.contains(good).any():
        rejected = ~text.str.contains(good).to_numpy()
    elif worded and (text.str.contains(_BAD).any() or not certain):
        rejected = text.str.contains(_BAD).to_numpy()
    elif ((codes >= _OPC_GOOD[0]) & (codes <= _OPC_GOOD[1])).any():
        rejected = ~((codes >= _OPC_GOOD[0]) & (codes <= _OPC_GOOD[1]))
    elif not worded and name_words & {"valid", "validity", "good"}:
        rejected = codes != 1
    else:
        # Codes differ between systems, so the commonest is taken as good. That may be no mark.
        commonest = max(unmarked, marks["count"][0])
        rejected = np.arange(len(marks)) >= (marks["count"][0] > unmarked)
        rejected &= (codes != 0) | (marks["count"][0] > unmarked)
        rejected &= certain or commonest > _USUAL_SHARE * len(column)
    bad_marks = marks["mark"].filter(rejected & (text != "").to_numpy())
    rows = column.is_in(bad_marks.implode()).fill_null(False).to_numpy()
    return rows, [mark.removesuffix(".0") for mark in bad_marks.cast(pl.String)]


def _plain(marks: pl.Series) -> pl.Series:
    """The marks in lower case, without the braces of Niagara's "{ok}"."""
    text = marks.cast(pl.String).str.normalize("NFKC")
    return text.str.strip_chars(" \t\r{}").str.to_lowercase()


def _is_quality_name(name: str) -> bool:
    name_words = set(words(re.sub(r" \(\d+\)$", "", name))) - _FILLERS
    return bool(name_words) and name_words <= _WORDS


def _has_few_marks(column: pl.Series) -> bool:
    if column.dtype.is_nested():
        return False
    return sample(column, 1000).n_unique() <= _MAX_MARKS and is_whole(column)
