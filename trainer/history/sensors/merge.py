"""Names the series from all files, and merges those of the same sensor.

A name is made of the series' column, its tags and, if names clash, its file.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np

from edge.errors import InputError
from trainer.history.columns.roles import SENSOR_TAGS, tag_rank
from trainer.history.parsing.names import name_key, unit_ratio
from trainer.history.sensors.describe import Spacing
from trainer.history.series import Series, map_times, union_times
from trainer.history.table import Note, counted

_MAX_TAGS = 6  # whose subsets are tried against a bundle's names
_RESERVED = ("time", "asset")  # columns of the tables that are written

# Two files hold different sensors under one name if they overlap for this share of the shorter
# one, and most readings differ by more than rounding, here a fraction of a standard deviation.
_MIN_OVERLAP = 0.8
_ROUNDING_TOLERANCE = 0.05
_ROUNDED_TIMES_SHARE = 0.9  # repeats per distinct time that suggest the times were rounded


def name_series(pieces: list[Series], wanted: list[str], notes: list[Note]) -> list[Series]:
    """The series under their sensors' names.

    `wanted` are a bundle's names, which are also matched in another case or with other tags.
    """
    tags = _needed_tags(pieces)
    names = [_name(piece, tags) for piece in pieces]
    if any(piece.wide and piece.name != name for piece, name in zip(pieces, names, strict=True)):
        hint = f'read as sensors of one plant; for like machines, give --asset-column "{tags[0]}"'
        notes.append(Note(tags[0], "tells several sources apart", hint))
    names = _with_case_unified(pieces, names)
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
        names = _matched_to_bundle(pieces, names, wanted)
    return [replace(piece, name=name) for piece, name in zip(pieces, names, strict=True)]


def _needed_tags(pieces: list[Series]) -> list[str]:
    """A minimal set of tags that distinguishes the series as well as all the tags do."""
    every = sorted(dict.fromkeys(tag for piece in pieces for tag in piece.tags), key=tag_rank)
    identities = {tuple(piece.tags.items()) for piece in pieces if piece.tags}

    def distinct_count(tags: list[str]) -> int:
        return len({tuple(dict(identity).get(tag) for tag in tags) for identity in identities})

    needed = list(every)
    for tag in every[::-1]:
        without = [other for other in needed if other != tag]
        if distinct_count(without) == distinct_count(every):
            needed = without
    return needed


def _name(piece: Series, needed: list[str]) -> str:
    """A series' name from the `needed` tags, and from its sensor tag if it has no column name."""
    tags = [tag for tag in needed if piece.tags.get(tag)]
    own = min(piece.tags, key=tag_rank, default="")
    if not piece.name and own not in tags:
        names_sensor = name_key(own) in SENSOR_TAGS and piece.tags[own].casefold() != "value"
        tags += [own] * (names_sensor or not tags)
    return _dotted_name(piece, tags)


def _dotted_name(piece: Series, tags: list[str] | tuple[str, ...]) -> str:
    """Joins tags and column name, from the place to the quantity: "kitchen.temperature"."""
    ordered = sorted(tags, key=lambda tag: (-tag_rank(tag), tag))
    return ".".join(filter(None, [*(piece.tags[tag] for tag in ordered), piece.name])) or "value"


def _with_case_unified(pieces: list[Series], names: list[str]) -> list[str]:
    """Gives names that differ only in case one spelling, unless one file has both."""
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
    """The names under which two files hold different sensors, as with one file per logger."""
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
    """Whether two series cover the same time with different readings."""
    shared = min(a.times.max(), b.times.max()) - max(a.times.min(), b.times.min())
    if shared <= _MIN_OVERLAP * min(np.ptp(a.times), np.ptp(b.times)):
        return False
    known = np.flatnonzero(np.isfinite(a.values))
    known = known[np.argsort(a.times[known])]
    if len(known) < 2:
        return False
    rows = np.isfinite(b.values) & (b.times >= a.times[known[0]]) & (b.times <= a.times[known[-1]])
    apart = np.abs(np.interp(b.times[rows], a.times[known], a.values[known]) - b.values[rows])
    return len(apart) > 2 and np.mean(apart > _ROUNDING_TOLERANCE * a.values[known].std()) > 0.5


def _matched_to_bundle(pieces: list[Series], names: list[str], wanted: list[str]) -> list[str]:
    """Renames a series to a bundle's name if it is the only one that can be spelt that way."""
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
    """Every name that a series could have, with and without its file, longest first."""
    tags = sorted(piece.tags, key=tag_rank)[:_MAX_TAGS]
    for count in range(len(tags), -1, -1):
        for some in combinations(tags, count):
            yield f"{piece.source}.{_dotted_name(piece, some)}"
            yield _dotted_name(piece, some)


def appended_after(
    pieces: list[Series], earlier: list[Series], period: float | None
) -> list[Series]:
    """Shifts the times of a table without dates, so that it follows the `earlier` series."""
    shifted = {id(piece.times): piece.times for piece in pieces}
    ends = {piece.asset: piece.times for piece in earlier}
    for piece in {id(piece.times): piece for piece in pieces}.values():
        before = ends.get(piece.asset)
        if before is not None and piece.times.min() <= before.max():
            step = period or Spacing(np.diff(np.unique(before))).interval or 1.0
            shifted[id(piece.times)] = piece.times - piece.times.min() + before.max() + step
    return [replace(piece, times=shifted[id(piece.times)]) for piece in pieces]


def merge(pieces: list[Series], notes: list[Note]) -> list[Series]:
    """One series per asset and name, in time order. Where a time repeats, the last reading wins."""
    groups: dict[tuple[str, str], list[Series]] = {}
    for piece in pieces:
        groups.setdefault((piece.asset, piece.name), []).append(piece)
    last = dict(zip(pieces, map_times(np.max, pieces), strict=True))
    plans = {}
    merged, repeats = [], 0
    for group in groups.values():
        group.sort(key=lambda piece: (last[piece], piece.source))
        key = tuple(id(piece.times) for piece in group)
        if key not in plans:
            plans[key] = union_times([piece.times for piece in group])
            repeats += sum(len(piece.times) for piece in group) - len(plans[key][0])
        merged.append(_concatenated(group, *plans[key]))
    if repeats:
        problem = f"{counted(repeats, 'row')} repeated a time"
        if repeats >= _ROUNDED_TIMES_SHARE * sum(len(times) for times, _ in plans.values()):
            problem += ", as when a spreadsheet has rounded the times"
        notes.append(Note("", problem, "the last one counts"))
    return merged


def _concatenated(
    group: list[Series], times: np.ndarray, places: list[np.ndarray | slice]
) -> Series:
    """One series from several, in the last one's unit. `places` are their positions in `times`."""
    if len(group) == 1 and times is group[0].times:
        return group[0]
    unit = next((piece.unit for piece in group[::-1] if piece.unit), "")
    values = np.full(len(times), np.nan)
    for piece, rows in zip(group, places, strict=True):
        ratio = 1 if _same_unit(piece.unit or unit, unit) else unit_ratio(piece.unit, unit)
        if ratio is None:
            raise InputError(
                f'"{piece.name}" is in {piece.unit} in {piece.source}, but elsewhere in {unit}; '
                "export every file in the same unit"
            )
        read = ~np.isnan(piece.values)
        values[read if isinstance(rows, slice) else rows[read]] = piece.values[read] * ratio
    return replace(group[0], times=times, values=values, unit=unit)


def _same_unit(*units: str) -> bool:
    plain = {unit.lower().replace("deg", "").strip("°º _").replace("³", "3") for unit in units}
    return len(plain) == 1
