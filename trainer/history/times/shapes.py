"""The shape of one written time, as a format by which Polars can read a whole column."""

import calendar
import re
from collections.abc import Mapping
from dataclasses import dataclass
from math import nan

from trainer.history.names import vocabulary

TIME_WORDS = vocabulary(
    "time timestamp datetime date stamp ts epoch unixtime utc zeit zeitstempel zeitpunkt uhrzeit "
    "datum fecha hora heure horodatage ora tijd tid czas время дата 时间 日期 時刻 日時"
)
ORDERS = ("dmy", "mdy", "ymd")

# Hours east of Greenwich. Abbreviations that several zones share (CST, IST, BST) are not here.
_ZONES = (
    "Z=0 UTC=0 GMT=0 WET=0 WEST=1 CET=1 CEST=2 MEZ=1 MESZ=2 EET=2 EEST=3 MSK=3 JST=9 KST=9 AEST=10 "
    "AEDT=11 NZST=12 NZDT=13 EST=-5 EDT=-4 CDT=-5 MST=-7 MDT=-6 PST=-8 PDT=-7"
)
ZONE_HOURS = {name: float(hours) for name, hours in re.findall(r"(\w+)=(\S+)", _ZONES)}

_MONTHS = {n.lower() for name in calendar.month_name[1:] for n in (name, name[:3])}
_WEEKDAYS = {n.lower() for name in calendar.day_name for n in (name, name[:3])}
_CLOCK = re.compile(
    r"(?<![\d+])\d\d?:\d\d?(?::\d\d?(?:[.,:]\d+)?)?"
    r"|(?<=\d[ T_])\d\d?([.-])\d\d(?:\1\d\d(?:[.,]\d+)?)?(?![\d./-])"
    r"|(?<=\d{8}[ T_])\d{4}(?:\d\d(?:\.\d+)?)?"
)
WRAPPING = " \t\r\0'\"=\ufeff"
INTERVAL_END = r"(:\d\d) - \d.*"
_OFFSET = r"([+-])(\d\d?):?(\d\d)?"
_TOKEN = re.compile(r"(?i)[ap]\.?\s?m\b\.?|\d+|[a-z]+|.")
TIME_OF_DAY = re.compile(
    rf"(?i)\d\d?([:.])\d\d(\1\d\d([.,:]\d+)?)?(\s?[ap]\.?\s?m\.?)?(\s?(Z|UTC|{_OFFSET}))?"
)


@dataclass(frozen=True)
class Shape:
    """Zones and halves of the day are literal text in the format, and are applied afterwards."""

    format: str
    half: str = ""  # "a" or "p" on a 12-hour clock
    offset: float = nan  # seconds east of Greenwich, if the time names its zone
    midnight: bool = False  # written as 24:00 of the day before
    by_order: bool = False  # whether it matters that the day or the month comes first


def shape_of(text: str, order: str, zones: Mapping[str, float] = ZONE_HOURS) -> Shape | None:
    """
    >>> shape_of("06/21/16 1:50:13 PM", "mdy").format
    '%m/%d/%y %H:%M:%S PM'
    >>> shape_of("2024-03-01T10:00+05:30", "dmy").offset
    19800.0
    """
    clock = _CLOCK.search(text)
    before, after = (text[: clock.start()], text[clock.end() :]) if clock else (text, "")
    zone = re.match(rf"((?:\s?[AP]M)?\s?)((?:GMT|UTC|Z)?{_OFFSET}(?:\s[A-Z]+|\s?[(\[].*)?)$", after)
    offset = _seconds(*zone.groups()[2:]) if zone else nan
    midnight = bool(clock and re.fullmatch(r"24[:.0]+", clock[0]))
    tokens = [*_TOKEN.findall(before), "", *_TOKEN.findall(zone[1] if zone else after)]

    half, fields = "", []
    for at, token in enumerate(tokens):
        word = token.lower()
        if token.isdecimal() or word in _MONTHS:
            fields.append(at)
        elif word in _WEEKDAYS:
            tokens[at] = "%A"
        elif re.fullmatch(r"[ap]\.?\s?m\.?", word):
            half = word[0]
        elif token.upper() in zones:
            offset = 3600.0 * zones[token.upper()]
        elif not token and clock:
            tokens[at] = clock[0] if midnight else _clock_format(clock[0])
        elif word not in ("t", "at", "uhr") and not re.fullmatch(r"[-/.,_:@\s年月日]?", token):
            return None
    date = _date_format([tokens[at] for at in fields], order)
    if date is None or (len(fields) == 1 and not clock):
        return None
    by_order = date != _date_format(
        [tokens[at] for at in fields], "mdy" if order == "dmy" else "dmy"
    )
    for at, code in zip(fields, date, strict=True):
        tokens[at] = code
    suffix = zone[2].replace("%", "%%") if zone else ""
    return Shape("".join(tokens) + suffix, half, offset, midnight, by_order)


def bare(text: str) -> str:
    """Without the quotes that keep a time text in a spreadsheet, or the end of an interval.

    >>> bare('="2024-03-01 10:00"'), bare("01.03.2024 10:00 - 01.03.2024 10:15")
    ('2024-03-01 10:00', '01.03.2024 10:00')
    """
    return re.sub(INTERVAL_END, r"\1", text.strip(WRAPPING))


def looks_like_time(text: str) -> bool:
    text = bare(text)
    if len(text) > 80 or not re.search(r"[-/:\sT年]|\..*\.", text[1:]):
        return False
    if re.fullmatch(r"-?\d{1,3}([.\s]\d{3})+(,\d+)?", text):
        return False  # a number with its thousands parted
    return bool(TIME_OF_DAY.fullmatch(text) or shape_of(text, "dmy"))


def offset_in(name: str) -> float:
    """The zone that a column's name states, in seconds east of Greenwich.

    >>> offset_in("Date Time, GMT-04:00"), offset_in("time_utc"), offset_in("time")
    (-14400.0, 0.0, nan)
    """
    match = re.search(rf"(?i)(?<![a-z])(?:GMT|UTC)(?![a-z])(?: ?{_OFFSET})?", name)
    if not match:
        return nan
    return _seconds(*match.groups()) if match[1] else 0.0


def _seconds(sign: str, hours: str, minutes: str | None) -> float:
    return float(f"{sign}1") * (3600 * int(hours) + 60 * int(minutes or 0))


def _clock_format(clock: str) -> str:
    if not re.match(r"\d\d?\D", clock):
        return "%H%M" if len(clock) == 4 else "%H%M%S%.f"
    parts = re.split(r"(\D)", clock)
    codes = ["%H", parts[1], "%M", *([parts[3], "%S"] if parts[3:] else [])]
    if parts[5:]:
        digits = min(9, -(-len(parts[6]) // 3) * 3)
        codes.append("%.f" if parts[5] == "." else f"{parts[5]}%{digits}f")
    return "".join(codes)


def _date_format(fields: list[str], order: str) -> list[str] | None:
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
