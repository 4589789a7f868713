"""Gives each series its sensor's name, from its column, its tags and, if need be, its file."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np

from trainer.history.form import SENSOR_TAGS, tag_rank
from trainer.history.names import joined
from trainer.history.series import Series
from trainer.history.table import Note

_MOST_TAGS = 6  # whose subsets are tried against a bundle's names
_RESERVED = ("time", "asset")  # columns of the tables that are written


def name_series(pieces: list[Series], wanted: list[str], notes: list[Note]) -> list[Series]:
    """`wanted` are a bundle's names, which a file may spell with more tags or in another case."""
    tags = _needed_tags(pieces)
    names = [_name(piece, tags) for piece in pieces]
    if any(piece.wide and piece.name != name for piece, name in zip(pieces, names, strict=True)):
        hint = f'read as sensors of one plant; for like machines, give --asset-column "{tags[0]}"'
        notes.append(Note(tags[0], "tells several sources apart", hint))
    names = _in_one_case(pieces, names)
    clashing = _clashing(pieces, names)
    if clashing:
        problem = "files cover the same time with other readings under the same names"
        notes.append(Note("", problem, "read as different sensors, named after their files"))
    names = [
        f"{piece.source}.{name}" if name in clashing else name
        for piece, name in zip(pieces, names, strict=True)
    ]
    names = [f"{name} (sensor)" if name in _RESERVED else name for name in names]
    if wanted:
        names = _as_in_bundle(pieces, names, wanted)
    return [replace(piece, name=name) for piece, name in zip(pieces, names, strict=True)]


def _needed_tags(pieces: list[Series]) -> list[str]:
    """The fewest tags that keep apart whatever all of them do."""
    every = sorted(dict.fromkeys(tag for piece in pieces for tag in piece.tags), key=tag_rank)
    identities = {tuple(piece.tags.items()) for piece in pieces if piece.tags}

    def kinds(tags: list[str]) -> int:
        return len({tuple(dict(identity).get(tag) for tag in tags) for identity in identities})

    needed = list(every)
    for tag in every[::-1]:
        without = [other for other in needed if other != tag]
        if kinds(without) == kinds(every):
            needed = without
    return needed


def _name(piece: Series, needed: list[str]) -> str:
    tags = [tag for tag in needed if piece.tags.get(tag)]
    own = min(piece.tags, key=tag_rank, default="")
    if not piece.name and own not in tags:
        telling = joined(own) in SENSOR_TAGS and piece.tags[own].casefold() != "value"
        tags += [own] * (telling or not tags)
    return _spelt(piece, tags)


def _spelt(piece: Series, tags: list[str] | tuple[str, ...]) -> str:
    """From the place to the quantity: "kitchen.temperature"."""
    ordered = sorted(tags, key=lambda tag: (-tag_rank(tag), tag))
    return ".".join(filter(None, [*(piece.tags[tag] for tag in ordered), piece.name])) or "value"


def _in_one_case(pieces: list[Series], names: list[str]) -> list[str]:
    """Names that differ only in case are one sensor, unless one file has both."""
    spellings: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for piece, name in zip(pieces, names, strict=True):
        spellings[name.casefold()][piece.source].add(name)
    single = {
        folded: min(min(each) for each in by_file.values())
        for folded, by_file in spellings.items()
        if all(len(each) == 1 for each in by_file.values())
    }
    return [single.get(name.casefold(), name) for name in names]


def _clashing(pieces: list[Series], names: list[str]) -> set[str]:
    """Names under which two files hold different sensors, as a file per logger does."""
    groups: dict[tuple[str, str], list[Series]] = defaultdict(list)
    for piece, name in zip(pieces, names, strict=True):
        groups[piece.asset, name].append(piece)
    clashing = set()
    for (_, name), group in groups.items():
        if len(group) > 1:
            group.sort(key=lambda piece: min(piece.times[0], piece.times[-1]))
            if any(a.source != b.source and _differ(a, b) for a, b in pairwise(group)):
                clashing.add(name)
    return clashing


def _differ(a: Series, b: Series) -> bool:
    shared = min(a.times.max(), b.times.max()) - max(a.times.min(), b.times.min())
    if shared <= 0.8 * min(np.ptp(a.times), np.ptp(b.times)):
        return False
    known = np.flatnonzero(np.isfinite(a.values))
    known = known[np.argsort(a.times[known])]
    if len(known) < 2:
        return False
    rows = np.isfinite(b.values) & (b.times >= a.times[known[0]]) & (b.times <= a.times[known[-1]])
    apart = np.abs(np.interp(b.times[rows], a.times[known], a.values[known]) - b.values[rows])
    # Two exports of one sensor differ by their rounding at most.
    return len(apart) > 2 and np.mean(apart > 0.05 * a.values[known].std()) > 0.5


def _as_in_bundle(pieces: list[Series], names: list[str], wanted: list[str]) -> list[str]:
    present = set(names)
    absent = {name.casefold(): name for name in wanted if name not in present}
    matches = {
        name: next((absent[n] for n in map(str.casefold, _spellings(p)) if n in absent), name)
        for p, name in zip(pieces, names, strict=True)
        if absent and name not in wanted
    }
    claims = Counter(matches.values())
    return [matches[n] if n in matches and claims[matches[n]] == 1 else n for n in names]


def _spellings(piece: Series) -> Iterator[str]:
    tags = sorted(piece.tags, key=tag_rank)[:_MOST_TAGS]
    for count in range(len(tags), -1, -1):
        for some in combinations(tags, count):
            yield f"{piece.source}.{_spelt(piece, some)}"
            yield _spelt(piece, some)
