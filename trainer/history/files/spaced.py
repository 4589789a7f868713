"""Converts text whose columns are separated or aligned by spaces to tab-separated text.

A line with as many words as the table has columns is split at its spaces. In an aligned table any
other line, such as a header of several words or a row with an empty cell, is split by position.
"""

import re
from collections import Counter

import numpy as np

from trainer.history.files.header import cell_type
from trainer.history.parsing.dates import ZONE_NAMES

_CLOCK = r"\d\d?:\d[^ \t]*"
_AM_PM = r" (?i:[ap]\.?(?:m\.?)?)(?!\S)"
_ZONE = rf"(?: (?:{'|'.join(ZONE_NAMES)})(?!\S))?"
_NAME_WITH_UNIT = re.compile(r'^# +\S+|"[^"]*"|\S+(?: [(\[][^)\]]*[)\]])?')

_Span = tuple[int, int]


def is_spaced(body: list[str]) -> bool:
    """Whether most of these data lines are several words, of which one at least is a number."""

    word = _word_pattern(body, with_date=True)

    def spaced(line: str) -> bool:
        found = word.findall(line)
        is_value = "number" in map(cell_type, found[1:]) or cell_type(found[0]) == "time"
        # One number may have a space before its unit or between its thousands.
        single = re.fullmatch(r"\s*-?\d{1,3}( \d{3})+,\d+\s*", line) or (
            cell_type(line.strip()) and cell_type(found[-1]) == "text" and len(found) == 2
        )
        return len(found) > 1 and is_value and not single and cell_type(line.strip()) != "time"

    return 2 * sum(map(spaced, body)) > len(body)


def with_tabs(text: str, head: list[str], body: list[str]) -> str:
    """`head` are the first lines of `text`, and `body` some of them that are data."""
    body = [line.rstrip() for line in body]
    # A date and the time after it are one column, unless the header has a name for each.
    word = _word_pattern(body, with_date=False)
    apart = max(len(word.findall(line)) for line in body)
    titles = [_NAME_WITH_UNIT.findall(line) for line in head if not _is_data(word.findall(line))]
    word = _word_pattern(body, with_date=all(len(names) != apart for names in titles))
    columns = _aligned_columns(body, word)
    width = len(columns) or Counter(len(word.findall(line)) for line in body).most_common(1)[0][0]

    def cells(line: str) -> list[str]:
        found = word.findall(line)
        if len(found) == width or not found:
            return found
        is_data = _is_data(found)
        if not is_data and len(names := _NAME_WITH_UNIT.findall(line)) == width:
            return names
        return (columns and _by_position(line, word, columns, is_data)) or found

    return "\n".join("\t".join(cells(line.rstrip())) for line in text.split("\n"))


def _word_pattern(body: list[str], with_date: bool) -> re.Pattern[str]:
    """Matches one cell. A time keeps its zone, and its AM or PM if every time has one."""
    timed = [line for line in body if re.search(_CLOCK, line)]
    clock = _CLOCK + _AM_PM * all(re.search(_CLOCK + _AM_PM, line) for line in timed) + _ZONE
    date = r"(?:\d+[-/.]\w+[-/.]\d+ +)?" * with_date
    return re.compile(rf'^# +\S+|"[^"]*"|{date}{clock}|\S+')


def _is_data(found: list[str]) -> bool:
    types = Counter(map(cell_type, found))
    return bool(types["time"]) or types["number"] > types["text"]


def _aligned_columns(body: list[str], word: re.Pattern[str]) -> list[_Span]:
    """The start and end of each column, or nothing if the lines are not aligned."""
    used = np.zeros(max(map(len, body)) + 2, bool)
    lines = [line for line in body if _is_data(word.findall(line))]
    for line in lines:
        for match in word.finditer(line):
            used[match.start() + 1 : match.end() + 1] = True
    spans = [(a, b) for a, b in np.flatnonzero(np.diff(used)).reshape(-1, 2).tolist()]
    # Words of equal length line up by chance, so there must also be padding.
    padded = any("  " in line for line in lines)
    return spans if padded and len(spans) >= max(len(word.findall(x)) for x in lines) else []


def _by_position(line: str, word: re.Pattern[str], columns: list[_Span], data: bool) -> list[str]:
    """Puts each word in the nearest column. Nothing is returned for `data` that do not line up."""
    cells = [""] * len(columns)
    for match in word.finditer(line):
        overlaps = [min(match.end(), b) - max(match.start(), a) for a, b in columns]
        at = overlaps.index(max(overlaps))
        if data and (cells[at] or sum(overlap > 0 for overlap in overlaps) != 1):
            return []
        cells[at] = f"{cells[at]} {match[0]}".strip()
    return [] if re.fullmatch(r"[-=_ ]+", line) else cells
