"""Parses dates and times written as text.

A `strptime` pattern is inferred from a sample cell, and Polars applies it to the whole column. That
is repeated on the cells still unread, so a column may mix formats. Where it is unclear whether the
day or the month comes first, the column is read under each order, and `choose_date_order` picks
one.
"""

import calendar
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import nan

import numpy as np
import polars as pl

from trainer.history.parsing.names import word_set
from trainer.history.raw_table import sample

TIME_WORDS = word_set(
    "time timestamp datetime date stamp ts epoch unixtime utc zeit zeitstempel zeitpunkt uhrzeit "
    "datum fecha hora heure horodatage ora tijd tid czas время дата 时间 日期 時刻 日時 "
    "yyyymmdd yyyymmddhh yyyymmddhhmm"
)
_ORDERS = ("dmy", "mdy", "ymd")

# Hours east of UTC.
_ZONES = (
    "Z=0 UT=0 UTC=0 GMT=0 WET=0 WEST=1 CET=1 CEST=2 MET=1 MEST=2 MEZ=1 MESZ=2 EET=2 EEST=3 MSK=3 "
    "WAT=1 CAT=2 SAST=2 EAT=3 IDT=3 PKT=5 ICT=7 WIB=7 WITA=8 WIT=9 HKT=8 SGT=8 MYT=8 PHT=8 JST=9 "
    "KST=9 AWST=8 ACST=9.5 ACDT=10.5 AEST=10 AEDT=11 NZST=12 NZDT=13 BRT=-3 BRST=-2 ART=-3 "
    "CLT=-4 CLST=-3 COT=-5 PET=-5 NST=-3.5 NDT=-2.5 ADT=-3 EST=-5 EDT=-4 CDT=-5 MST=-7 MDT=-6 "
    "PST=-8 PDT=-7 AKST=-9 AKDT=-8 HST=-10 HDT=-9"
)
ZONE_HOURS = {name: float(hours) for name, hours in re.findall(r"(\w+)=(\S+)", _ZONES)}
# Abbreviations that several zones share, with their hours beside each twin from the other season.
SHARED_ZONES = {
    "CST": {"CDT": -6},
    "AST": {"ADT": -4},
    "BST": {"GMT": 1},
    "IST": {"IDT": 2, "GMT": 1},
}
ZONE_NAMES = {**dict.fromkeys(SHARED_ZONES, nan), **ZONE_HOURS}

_MONTHS = {n.lower() for name in calendar.month_name[1:] for n in (name, name[:3])}
_WEEKDAYS = {n.lower() for name in calendar.day_name for n in (name, name[:3])}
# A time of day within a date: 14:30:05; 14.30 or 14-30 after a date.
_CLOCK = re.compile(
    r"(?<![\d+])\d\d?:\d\d?(?::\d\d?(?:[.,:]\d+)?)?"
    r"|(?<=\d[ T_])\d\d?([.-])\d\d(?:\1\d\d(?:[.,]\d+)?)?(?![\d./-])"
)
# Characters around a time that are stripped, such as those of ="2024-03-01" in a spreadsheet.
_WRAPPING = " \t\r\0'\"=\ufeff"
_DATE = r"^(\d+[-/. ]\w+[-/. ]\d+|\d{8})(?:[ T_]|, )+"
_AFTER_CLOCK = r"( ?(?i:[ap]\.? ?m?\.?))?(Z| [A-Z]{3,4}| ?[+-]\d\d:?\d\d)?$"
# Other spellings, each with the usual one, as Polars takes them and then as Python does.
_RESPELLINGS = (
    (r"(\d\d) [-\u2013] \d.*:.*", "${1}"),  # an interval is dated by its start
    (r"(:\d\d(?: ?[AP]M)?) ?[(\[]([A-Z]{3,4})[)\]]$", "${1} ${2}"),  # 10:00 (CET)
    (r"(\d)(?:st|nd|rd|th)\b", "${1}"),  # March 14th
    (r"([A-Za-z]{3}/?\d{2,4}|^\d{8}):(\d\d)", "${1} ${2}"),  # 14/Mar/2026:10:00, 20260314:1000
    (r"(\d) ?[hH時时시] ?(\d\d?) ?(?:min|m|分|분) ?(\d\d?) ?[s秒초]", "${1}:${2}:${3}"),
    (r"(\d) ?[hH時时시] ?(\d\d?)(?: ?(?:min|mn|m|分|분))?", "${1}:${2}"),  # 14h30
    (r"(\d) ?(?:[hH時时시]|hrs?\.?|Uhr)$", "${1}"),  # 14:30 h, 14 Uhr
    (r"(?:上午|午前|오전) ?([\d:]+)", "${1} AM"),
    (r"(?:下午|午後|오후) ?([\d:]+)", "${1} PM"),
    (_DATE + r"(\d\d)(\d\d)(\d\d(?:\.\d+)?)" + _AFTER_CLOCK, "${1} ${2}:${3}:${4}${5}${6}"),
    (_DATE + r"(\d\d?)(\d\d)" + _AFTER_CLOCK, "${1} ${2}:${3}${4}${5}"),
    (_DATE + r"(\d\d?)" + _AFTER_CLOCK, "${1} ${2}:00${3}${4}"),  # an hour without minutes
)
_COMPILED_RESPELLINGS = [
    (re.compile(pattern), usual.replace("${", r"\g<").replace("}", ">"))
    for pattern, usual in _RESPELLINGS
]
_OFFSET = r"([+-])(\d\d?):?(\d\d)?"
_AM_PM = r"[ap](?:\.?\s?m)?\b\.?"
_TOKEN = re.compile(rf"(?i){_AM_PM}|\d+|[a-z]+|.")
TIME_OF_DAY = re.compile(
    rf"(?i)\d\d?(:\d\d?(:\d\d?([.,:]\d+)?)?|\.\d\d(\.\d\d([.,]\d+)?)?)(\s?{_AM_PM})?"
    rf"(\s?({'|'.join(ZONE_NAMES)}|{_OFFSET}))?"
)

DAY = 86400.0
_MIN_RUN = 8  # equal cells in a row, from which finding the runs is faster than parsing all
_MIN_STREAMED = 100_000  # cells, from which several cores are faster than one
_MAX_OFFSETS = 3  # in one column; more endings such as "-10:15" are the ends of intervals
_MAX_FORMATS = 40  # in one column; each combination of zone, AM or PM and spelling is one
_YEAR_1000 = -3.06e10  # an earlier date is a two-digit year that was read as four
_GAP_RATIO = 3  # a date order loses if its largest gap is this many times another's

_MAX_TIME_LENGTH = 80  # characters; a longer cell is not a time
_MONTHLY_GAP = (27 * DAY, 32 * DAY)  # shortest and longest gap between monthly readings


@dataclass(frozen=True)
class Timestamps:
    """Wall-clock times, each with its UTC offset where that is known."""

    wall: np.ndarray  # local time, as seconds since 1970-01-01 00:00; NaN if unreadable
    offset: np.ndarray  # seconds east of UTC, for each or one for all; NaN where no zone is named

    @staticmethod
    def local(wall: np.ndarray, offset: float = np.nan) -> "Timestamps":
        """Wall-clock times that all have one offset, by default unknown."""
        return Timestamps(wall, np.array([offset]))

    def each(self, change: Callable[[np.ndarray], np.ndarray]) -> "Timestamps":
        """Applies a selection or repetition of rows."""
        offset = change(self.offset) if len(self.offset) > 1 else self.offset
        return Timestamps(change(self.wall), offset)

    def with_default(self, offset: float | np.ndarray) -> "Timestamps":
        """These times, with `offset` for those that have none."""
        return Timestamps(self.wall, np.where(np.isnan(self.offset), offset, self.offset))


@dataclass(frozen=True)
class DateFormat:
    """How to parse one way of writing a time.

    The zone and AM or PM are literal text in `pattern`, and are applied after parsing.
    """

    pattern: str
    am_pm: str = ""  # "a" or "p" on a 12-hour clock
    offset: float = nan  # seconds east of UTC, if the time names its zone
    midnight: bool = False  # written as 24:00 of the day before
    by_order: bool = False  # whether it matters that the day or the month comes first


def infer_format(
    text: str, order: str, zones: Mapping[str, float] = ZONE_NAMES
) -> DateFormat | None:
    """The format of one cell, or None if it is not a date.

    `order` is "dmy", "mdy" or "ymd". `zones` gives the hours east of UTC for each abbreviation.

    >>> infer_format("06/21/16 1:50:13 PM", "mdy").pattern
    '%m/%d/%y %H:%M:%S PM'
    >>> infer_format("2024-03-01T10:00+05:30", "dmy").offset
    19800.0
    """
    clock = _CLOCK.search(text)
    before, after = (text[: clock.start()], text[clock.end() :]) if clock else (text, "")
    zone = re.match(rf"((?:\s?[AP]M)?\s?)((?:GMT|UTC|Z)?{_OFFSET}(?:\s[A-Z]+|\s?[(\[].*)?)$", after)
    offset = _offset_seconds(*zone.groups()[2:]) if zone else nan
    midnight = bool(clock and re.fullmatch(r"24[:.0]+", clock[0]))
    tokens = [*_TOKEN.findall(before), "", *_TOKEN.findall(zone[1] if zone else after)]

    am_pm, fields = "", []
    for at, token in enumerate(tokens):
        word = token.lower()
        if token.isdecimal() or word in _MONTHS:
            fields.append(at)
        elif word in _WEEKDAYS:
            tokens[at] = "%A"
        elif clock and re.fullmatch(_AM_PM, word):
            am_pm = word[0]
        elif token.upper() in zones:
            offset = 3600.0 * zones[token.upper()]
        elif not token and clock:
            tokens[at] = clock[0] if midnight else _clock_format(clock[0])
        elif word not in ("t", "at", "uhr") and not re.fullmatch(
            r"[-/.,_:@\s年月日년월일]?", token
        ):
            return None
    date = _date_codes([tokens[at] for at in fields], order)
    if date is None or (len(fields) == 1 and not clock):
        return None
    by_order = date != _date_codes(
        [tokens[at] for at in fields], "mdy" if order == "dmy" else "dmy"
    )
    for at, code in zip(fields, date, strict=True):
        tokens[at] = code
    suffix = zone[2].replace("%", "%%") if zone else ""
    return DateFormat("".join(tokens) + suffix, am_pm, offset, midnight, by_order)


def strip_time_text(text: str) -> str:
    """Removes a spreadsheet's quoting, and gives the time its usual spelling.

    >>> strip_time_text('="2024-03-01 10h30"'), strip_time_text("01.03.2024 7 PM")
    ('2024-03-01 10:30', '01.03.2024 7:00 PM')
    >>> strip_time_text("01.03.2024 10:00 - 01.03.2024 10:15")
    '01.03.2024 10:00'
    """
    text = text.strip(_WRAPPING)
    for pattern, usual in _COMPILED_RESPELLINGS:
        text = pattern.sub(usual, text)
    return text


def looks_like_time(text: str) -> bool:
    """Whether one cell is a date or a time of day."""
    if len(text) > _MAX_TIME_LENGTH or not re.search(r"[-/:\sTh年]|\..*\.", text.strip()[1:]):
        return False
    text = strip_time_text(text)
    if re.fullmatch(r"[\d.]{,5}", text):
        return False  # a duration, such as "2.50 h"
    if re.fullmatch(r"-?\d{1,3}([.\s]\d{3})+(,\d+)?", text):
        return False  # a number with thousands separators
    return bool(TIME_OF_DAY.fullmatch(text) or infer_format(text, "dmy"))


def offset_in(name: str) -> float:
    """The zone that a column's name states, in seconds east of UTC.

    >>> offset_in("Date Time, GMT-04:00"), offset_in("time_utc"), offset_in("time")
    (-14400.0, 0.0, nan)
    """
    match = re.search(rf"(?i)(?<![a-z])(?:GMT|UTC)(?![a-z])(?: ?{_OFFSET})?", name)
    if not match:
        return nan
    return _offset_seconds(*match.groups()) if match[1] else 0.0


def _offset_seconds(sign: str, hours: str, minutes: str | None) -> float:
    return float(f"{sign}1") * (3600 * int(hours) + 60 * int(minutes or 0))


def _clock_format(clock: str) -> str:
    """The `strptime` pattern of a time of day."""
    parts = re.split(r"(\D)", clock)
    codes = ["%H", parts[1], "%M", *([parts[3], "%S"] if parts[3:] else [])]
    if parts[5:]:
        digits = min(9, -(-len(parts[6]) // 3) * 3)
        codes.append("%.f" if parts[5] == "." else f"{parts[5]}%{digits}f")
    return "".join(codes)


def _date_codes(fields: list[str], order: str) -> list[str] | None:
    """The `strptime` code of each of a date's fields, or None if they do not make a date."""
    if len(fields) == 1 and len(fields[0]) == 8 and fields[0].isdecimal():
        return ["%Y%m%d"]
    if len(fields) != 3 or any(f.isdecimal() and len(f) not in (1, 2, 4) for f in fields):
        return None
    named = [not field.isdecimal() for field in fields]
    if len(fields[0]) == 4 and not named[0]:
        order = "ymd"
    elif any(named):
        order = "mdy" if named[0] else "dmy"
    elif order == "ymd" and len(fields[2]) == 4:
        order = "dmy"
    year = fields[order.index("y")]
    if not year.isdecimal() or len(year) == 1:
        return None
    codes = {"d": "%d", "m": "%B" if any(named) else "%m", "y": "%Y" if len(year) == 4 else "%y"}
    return [codes[letter] for letter in order]


def read_dates(
    text: pl.Series, order: str | None, zones: Mapping[str, float]
) -> dict[str, Timestamps]:
    """Parses a column under each date order ("dmy", "mdy", "ymd") that reads the most cells.

    The result is keyed by order. Its only key is "" if `order` is given or makes no difference.
    """
    # In long form, each run of equal cells is parsed once.
    if _MIN_RUN * text.head(100).n_unique() < 100 < len(text):
        starts = _streamed(text, pl.first().ne_missing(pl.first().shift(fill_value="\0")))
        lengths: np.ndarray = np.diff(
            starts.arg_true().to_numpy().astype(np.intp), append=len(text)
        )
        found = _read_orders(text.gather(starts.arg_true()), order, zones)
        return {key: each.each(lambda a: a.repeat(lengths)) for key, each in found.items()}
    return _read_orders(text, order, zones)


def _streamed(column: pl.Series, expression: pl.Expr) -> pl.Series:
    """Evaluates on every core, which the methods of a Series do not."""
    if len(column) < _MIN_STREAMED:
        return column.to_frame().select(expression).to_series()
    return column.to_frame().lazy().select(expression).collect(engine="streaming").to_series()


def _respelt(text: pl.Series) -> pl.Series:
    """`strip_time_text` for a column. Only the spellings of a sample are looked for."""
    text = text.str.strip_chars(_WRAPPING)
    some = sample(text, 200)
    if some.str.extract(r":\d\d([-\u2013]\d\d?:\d\d)$").drop_nulls().n_unique() > _MAX_OFFSETS:
        text, some = (each.str.replace(r"[-\u2013]\d\d?:\d\d$", "") for each in (text, some))
    for pattern, usual in _RESPELLINGS:
        if some.str.contains(pattern).any():
            text, some = (each.str.replace(pattern, usual) for each in (text, some))
    return text


def _read_orders(
    text: pl.Series, order: str | None, zones: Mapping[str, float]
) -> dict[str, Timestamps]:
    stamps, by_order = _read_in_order(text, order or "dmy", zones)
    if order or not by_order:
        return {"": stamps}
    first = strip_time_text(next(iter(sample(text, 20)), ""))
    others = _ORDERS[1:2] if re.search(r"\d{4}", first) else _ORDERS[1:]
    candidates = {"dmy": stamps} | {
        other: _read_in_order(text, other, zones)[0] for other in others
    }
    unread = {key: np.isnan(value.wall).sum() for key, value in candidates.items()}
    candidates = {
        key: value for key, value in candidates.items() if unread[key] == min(unread.values())
    }
    if "dmy" in candidates and re.match(r"\d\d?\. ?\d\d?\.", first):
        candidates.pop("mdy", None)  # dates with dots have the day first
    return candidates


def read_with_format(text: pl.Series, pattern: str) -> Timestamps:
    """Parses a column with the user's `strptime` format, or raises `PolarsError`."""
    text = text.str.strip_chars(_WRAPPING)
    midnight = text.str.contains(r"(^|[ T])24:00").fill_null(False).to_numpy()
    text = text.str.replace(r"(^|[ T])24:00", "${1}00:00")
    pattern = pattern.replace(".%f", "%.f").replace(",%f", ",%3f")  # as Polars writes fractions
    # Polars needs every part from the year to the minute. 1972 is a leap year.
    for code, default, given_by in (
        ("%Y", 1972, "YyFD"),
        ("%m", 1, "mbBjFD"),
        ("%d", 1, "dejFD"),
        ("%H", 0, "HIklTRX"),
        ("%M", 0, "MTRX"),
    ):
        if not re.search(f"%-?[{given_by}sc+]", pattern):
            text, pattern = text + f" {default}", f"{pattern} {code}"
    parsed = text.str.to_datetime(pattern, time_unit="us", strict=False)
    wall = parsed.dt.epoch("us").to_numpy() / 1e6 + DAY * midnight
    wall[wall < _YEAR_1000] = np.nan
    return Timestamps.local(wall, 0.0 if re.search("%:?[zs+]", pattern) else nan)


def choose_date_order(candidates: Mapping[str, np.ndarray]) -> str | None:
    """The date order whose largest gap between times is clearly the smallest, or None.

    Swapping day and month scatters consecutive days over the year, which leaves large gaps. If the
    gaps do not decide, or the data may be monthly, the only order that keeps the rows sorted wins.
    """
    times = {order: np.unique(wall[~np.isnan(wall)]) for order, wall in candidates.items()}
    gaps = {order: np.diff(wall) if len(wall) > 1 else np.ones(1) for order, wall in times.items()}
    widest = {order: gap.max() for order, gap in gaps.items()}
    usual = min(gap for order, gap in widest.items() if order != "ymd")
    if "ymd" in widest and _GAP_RATIO * widest["ymd"] > usual:
        del widest["ymd"]  # rare with a two-digit year, so it must win clearly
    best, *others = sorted(widest, key=widest.__getitem__)
    for other in others:
        if np.array_equal(candidates[best], candidates[other], equal_nan=True):
            continue
        monthly = gaps[other].min() >= _MONTHLY_GAP[0] and widest[other] <= _MONTHLY_GAP[1]
        if monthly or widest[other] < _GAP_RATIO * widest[best]:
            rising = [o for o in (best, other) if not (np.diff(candidates[o]) < 0).any()]
            return rising[0] if len(rising) == 1 else None
    return best


def apply_am_pm(wall: np.ndarray, afternoon: np.ndarray | bool) -> np.ndarray:
    """Converts times that were read from a 12-hour clock to a 24-hour clock."""
    return wall + DAY / 2 * (afternoon - (wall % DAY >= DAY / 2).astype(int))


def _read_in_order(
    text: pl.Series, order: str, zones: Mapping[str, float]
) -> tuple[Timestamps, bool]:
    """The parsed column, and whether the date order affected it."""
    tried: list[DateFormat] = []
    some = sample(text, 200)
    # Most columns have one format and need no respelling, so that is tried first.
    is_usual = len(some) and _respelt(some).equals(some)
    usual = infer_format(some[0][:_MAX_TIME_LENGTH], order, zones) if is_usual else None
    wall = _parse_with(usual, text) if usual else np.full(len(text), np.nan)
    if usual and not np.isnan(wall.min()):
        return Timestamps.local(wall, usual.offset), usual.by_order
    stamps = Timestamps(wall, np.full(len(text), usual.offset if usual else np.nan))
    rows = np.flatnonzero(np.isnan(wall))
    text = _respelt(text.gather(rows))
    while len(rows) and len(tried) < _MAX_FORMATS:
        formats = (
            infer_format(cell[:_MAX_TIME_LENGTH], order, zones) for cell in sample(text, 200)
        )
        date_format = next(
            (date_format for date_format in formats if date_format and date_format not in tried),
            None,
        )
        if date_format is None:
            break
        tried.append(date_format)
        wall = _parse_with(date_format, text)
        unread = np.isnan(wall)
        stamps.wall[rows] = wall
        stamps.offset[rows] = date_format.offset
        rows, text = rows[unread], text.filter(unread)
    return stamps, any(each and each.by_order for each in (usual, *tried))


def _parse_with(date_format: DateFormat, text: pl.Series) -> np.ndarray:
    parsed = pl.first().str.to_datetime(
        date_format.pattern, time_unit="us", strict=False, cache=False
    )
    try:
        micros = parsed.dt.epoch("us").cast(pl.Float64).fill_null(nan)
        chunks = _streamed(text, micros).get_chunks()
    except pl.exceptions.ComputeError:  # the cell only resembled a time
        return np.full(len(text), np.nan)
    wall = np.concatenate([chunk.to_numpy() for chunk in chunks])
    wall /= 1e6
    wall[wall < _YEAR_1000] = np.nan
    if date_format.am_pm:
        wall = apply_am_pm(wall, date_format.am_pm == "p")
    return wall + DAY if date_format.midnight else wall
