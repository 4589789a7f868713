"""Names the series from all files, and merges those of the same sensor.

A name is made of the series' column, its tags and, if names clash, its file.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, islice, product

import numpy as np

from edge.engine.records import UNAVAILABLE
from edge.errors import InputError
from trainer.history.columns.roles import SENSOR_TAGS, is_value_name, tag_rank
from trainer.history.parsing.names import name_key, unit_ratio
from trainer.history.sensors.describe import Spacing
from trainer.history.sensors.overlap import are_different_sensors, disagree
from trainer.history.series import Series, map_times, selected_rows, union_times
from trainer.history.table import Note, counted

_MAX_TAGS = 6  # whose subsets are tried against a bundle's names
_RESERVED = ("time", "asset")  # columns of the tables that are written
_ROUNDED_TIMES_SHARE = 0.9  # repeats per distinct time that suggest the times were rounded


def in_time_order(pieces: list[Series], notes: list[Note]) -> list[Series]:
    """Each series sorted by time. Where a table repeats a time, the last reading counts."""
    tables = {id(piece.times): at for at, piece in enumerate(pieces)}.values()
    pieces = _sharing_times(pieces)
    plans = map_times(lambda times: union_times([times]), pieces)
    sizes = [(len(pieces[at].times), len(plans[at][0])) for at in tables]
    if repeats := sum(count - distinct for count, distinct in sizes):
        problem = f"{counted(repeats, 'row')} repeated a time"
        if repeats >= _ROUNDED_TIMES_SHARE * sum(distinct for _, distinct in sizes):
            problem += ", as when a spreadsheet has rounded the times or --name-column is needed"
        notes.append(Note("", problem, "the last one counts"))
    return [
        piece if times is piece.times else _concatenated([piece], times, places)[0]
        for piece, (times, places) in zip(pieces, plans, strict=True)
    ]


def _sharing_times(pieces: list[Series]) -> list[Series]:
    """Gives series with equal times one array, so that later work on it is done once."""
    seen: dict[tuple[float, ...], np.ndarray] = {}

    def shared(times: np.ndarray) -> np.ndarray:
        first = seen.setdefault((len(times), times[0], times[len(times) // 2], times[-1]), times)
        return first if first is times or np.array_equal(first, times) else times

    pairs = zip(pieces, map_times(shared, pieces), strict=True)
    return [replace(piece, times=times) for piece, times in pairs]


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
    if clashing := _clashing(pieces, names):
        problem = "files cover the same time with other readings under the same names"
        notes.append(Note("", problem, "read as different sensors, named after their files"))
        names = _named_after_files(pieces, names, clashing)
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
    spellings: dict[str, dict[tuple[str, ...], set[str]]] = defaultdict(lambda: defaultdict(set))
    for piece, name in zip(pieces, names, strict=True):
        spellings[name.casefold()][piece.source].add(name)
    single = {
        folded: min(min(each) for each in by_file.values())
        for folded, by_file in spellings.items()
        if all(len(each) == 1 for each in by_file.values())
    }
    return [single.get(name.casefold(), name) for name in names]


def _clashing(pieces: list[Series], names: list[str]) -> set[str]:
    """The names under which two files hold different sensors, as with one file per logger.

    If two files differ under one name, all the names that they share clash.
    """
    groups: dict[tuple[str, str], list[Series]] = defaultdict(list)
    for piece, name in zip(pieces, names, strict=True):
        groups[piece.asset, name].append(piece)
    different: set[frozenset[str]] = set()
    for group in groups.values():
        pairs = (pair for pair in _overlapping(group) if are_different_sensors(*pair))
        different |= {frozenset(map(_file_of, pair)) for pair in islice(pairs, 1)}
    files = {key: set(map(_file_of, group)) for key, group in groups.items()}
    return {name for (_, name), own in files.items() if any(pair <= own for pair in different)}


def _overlapping(group: list[Series]) -> Iterator[tuple[Series, Series]]:
    """The pairs of series from different files whose spans of time overlap."""
    earlier: list[Series] = []
    for piece in sorted(group, key=lambda piece: piece.times[0]):
        earlier = [other for other in earlier if other.times[-1] > piece.times[0]]
        yield from ((other, piece) for other in earlier if _file_of(other) != _file_of(piece))
        earlier.append(piece)


def _file_of(piece: Series) -> str:
    return piece.part.extent.origin if piece.part else ""


def _prefixes(piece: Series) -> list[str]:
    """What a series may be named after: its worksheet or file, a folder, both, or its path."""
    source = ("", "", "", *piece.source)
    return [*source[:-4:-1], ".".join(source[-2:]), ".".join(source[-3:]), _file_of(piece)]


def _named_after_files(pieces: list[Series], names: list[str], clashing: set[str]) -> list[str]:
    """Puts before the `clashing` names the first kind of prefix that tells them apart."""
    for prefixes in zip(*map(_prefixes, pieces), strict=True):
        pairs = zip(prefixes, names, strict=True)
        longer = [f"{prefix}.{name}" if name in clashing else name for prefix, name in pairs]
        if not _clashing(pieces, longer):
            break
    return longer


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
    column = piece.part.columns[0] if piece.part else piece.name
    # Whether "value" is part of a name depends on the other columns of the file.
    names = (piece.name, column, "") if tags and is_value_name(column) else (piece.name,)
    for count, name in product(range(len(tags), -1, -1), dict.fromkeys(names)):
        for some in combinations(tags, count):
            dotted = _dotted_name(replace(piece, name=name), some)
            yield from (f"{prefix}.{dotted}" for prefix in _prefixes(piece))
            yield dotted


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
    """One series per asset and name, from pieces that are each in time order.

    A sensor's pieces are converted to one unit. Where they disagree, neither reading is used.
    """
    latest = sorted(pieces, key=lambda piece: (piece.times[-1], piece.source))
    units = {piece.name: piece.unit for piece in latest if piece.unit}
    groups: dict[tuple[str, str], list[Series]] = {(p.asset, p.name): [] for p in pieces}
    for piece in latest:
        groups[piece.asset, piece.name].append(_in_unit(piece, units.get(piece.name, ""), notes))
    plans = {}
    merged, repeats = [], 0
    for group in groups.values():
        if len(group) == 1:
            merged += group
            continue
        key = tuple(id(piece.times) for piece in group)
        if key not in plans:
            plans[key] = union_times([piece.times for piece in group])
            repeats += sum(len(piece.times) for piece in group) - len(plans[key][0])
        series, conflicts = _concatenated(group, *plans[key])
        merged.append(series)
        if conflicts:
            problem = f"files disagree on it at {counted(conflicts, 'time')}"
            notes.append(Note(series.name, problem, "read as missing"))
    if repeats:
        notes.append(
            Note("", f"{counted(repeats, 'row')} repeated a time of another file", "read once")
        )
    return merged


def _in_unit(piece: Series, unit: str, notes: list[Note]) -> Series:
    ratio = unit_ratio(piece.unit or unit, unit)
    if ratio is None:
        raise InputError(
            f'"{piece.name}" is in {piece.unit} in {_file_of(piece)}, but elsewhere in {unit}; '
            "export every file in the same unit"
        )
    if ratio != 1:
        notes.append(Note(piece.name, f"is partly in {piece.unit}", f"converted to {unit}"))
    return replace(piece, unit=unit, values=piece.values if ratio == 1 else piece.values * ratio)


def _concatenated(
    group: list[Series], times: np.ndarray, places: list[np.ndarray | slice]
) -> tuple[Series, int]:
    """One series from several, and the number of times at which they disagree.

    `places` are their positions in `times`.
    """
    values, conflict = np.full(len(times), np.nan), np.zeros(len(times), bool)
    for piece, place in zip(group, places, strict=True):
        read = ~np.isnan(piece.values)
        rows, own = selected_rows(place, read), piece.values[read]
        if (again := np.isfinite(values[rows])).any():
            conflict[rows[again]] |= disagree(values[rows[again]], own[again])
        values[rows] = own
    values[conflict] = UNAVAILABLE
    return replace(group[0], times=times, values=values), int(conflict.sum())
