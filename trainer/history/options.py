"""The options for reading a history, checked once for the command line and for Python.

`softgauge --help` imports this module, so it must not import NumPy or Polars.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta, tzinfo
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from edge.errors import InputError, suggestion
from edge.sensor import Sensor

if TYPE_CHECKING:
    from edge.bundle import Bundle

SECONDS_IN = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_SHORTEST_PERIOD = 0.001  # seconds; times are written to the millisecond


@dataclass(frozen=True, init=False)
class ReadOptions:
    """How to read a history. Whatever is not given is inferred from the data.

    Arguments are converted to the types of the fields. A wrong one raises `InputError`, with a
    message that starts with its name.

    >>> options = ReadOptions(period="5min", missing=-1)
    >>> options.period, options.missing
    (300.0, (-1.0,))
    """

    timezone: str | None  # IANA zone of times that state none; by default this machine's
    period: float | None  # seconds between frames
    header_rows: tuple[int, ...] | None  # their numbers, from 1; empty if there is no header
    time_column: str | None
    time_format: str | None  # as for `strptime`
    # In long form, the columns that hold each reading's sensor name, value, unit and quality.
    name_column: tuple[str, ...]
    value_column: str | None
    unit_column: str | None
    quality_column: str | None
    asset_column: str | None  # the column that names the machine, in a fleet
    asset_files: bool  # whether each file or subfolder is one machine, named after it
    dates: str | None  # the order of day, month and year: "dmy", "mdy" or "ymd"
    decimal: str | None  # the decimal mark: "." or ","
    encoding: str | None  # of text files
    missing: tuple[float, ...]  # numbers that stand for "no reading"
    infer_missing: bool  # whether to recognise codes such as -9999; `missing="none"` turns it off
    exclude: tuple[str, ...]  # spans of time to leave out, each as "FROM..TO" or "ASSET=FROM..TO"
    sheet: Path | None  # the file in which the user describes each sensor

    # Set by `for_bundle`. The history then has exactly these sensors, even if constant or absent.
    sensors: tuple[Sensor, ...] | None
    physical: int | None  # the first so many of them can start a frame; by default all
    # If the bundle is a fleet's: each asset's physical sensors, and under "" any other asset's.
    physical_by_asset: Mapping[str, frozenset[str]] | None

    def __init__(
        self,
        timezone: str | tzinfo | None = None,
        period: str | float | timedelta | None = None,
        time_column: str | int | None = None,
        asset_column: str | int | None = None,
        dates: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        missing: float | str | Iterable[float | str] | None = (),
        infer_missing: bool = True,
        exclude: str | Iterable[str] | None = (),
        sheet: str | os.PathLike[str] | None = None,
        sensors: Sensor | Sequence[Sensor] | None = None,
        physical: int | None = None,
        *,
        header_rows: str | int | Iterable[int] | None = None,
        time_format: str | None = None,
        name_column: str | int | Iterable[str] | None = (),
        value_column: str | int | None = None,
        unit_column: str | int | None = None,
        quality_column: str | int | None = None,
        asset_files: bool = False,
        physical_by_asset: Mapping[str, frozenset[str]] | None = None,
    ) -> None:
        if asset_files not in (True, False):
            raise _invalid("asset_files", asset_files, "True or False")
        if asset_files and asset_column is not None:
            raise InputError("asset_files: a column names the assets too; give only one of the two")
        if time_format is not None and not (isinstance(time_format, str) and "%" in time_format):
            raise _invalid("time_format", time_format, 'a format such as "%d.%m.%Y %H:%M"')
        if dates not in (None, "dmy", "mdy", "ymd"):
            raise _invalid("dates", dates, "dmy (day first), mdy (month first) or ymd")
        if decimal not in (None, ".", ","):
            raise _invalid("decimal", decimal, '"." or ","')
        if infer_missing not in (True, False):
            raise _invalid("infer_missing", infer_missing, "True or False")
        if not (sheet is None or isinstance(sheet, str | os.PathLike)):
            raise _invalid("sheet", sheet, "the path of a CSV file or a workbook")
        known = None if sensors is None else _all_of(Sensor, "sensors", sensors, "a Sensor")
        if physical is not None and physical not in range(len(known or ()) + 1):
            raise _invalid("physical", physical, "a count of the given `sensors`")
        codes = _as_tuple(missing)
        # Written to the instance's dictionary, since the class is frozen.
        vars(self).update(
            timezone=None if timezone is None else _zone_name(timezone),
            period=None if period is None else _period_seconds(period, of_bundle=bool(known)),
            time_column=_column_name("time_column", time_column),
            header_rows=None if header_rows is None else _row_numbers(header_rows),
            time_format=time_format,
            name_column=tuple(_column_name("name_column", n) for n in _as_tuple(name_column)),
            value_column=_column_name("value_column", value_column),
            unit_column=_column_name("unit_column", unit_column),
            quality_column=_column_name("quality_column", quality_column),
            asset_column=_column_name("asset_column", asset_column),
            asset_files=bool(asset_files),
            dates=dates,
            decimal=decimal,
            encoding=None if encoding is None else _text_encoding(encoding),
            missing=tuple(_missing_code(code) for code in codes if str(code) != "none"),
            infer_missing=bool(infer_missing) and "none" not in map(str, codes),
            exclude=_all_of(str, "exclude", exclude, 'text such as "2024-03-01..2024-03-04"'),
            sheet=None if sheet is None else Path(sheet),
            sensors=known,
            physical=physical,
            physical_by_asset=physical_by_asset,
        )

    def for_bundle(self, bundle: "Bundle") -> "ReadOptions":
        """These options with the bundle's sensors and period, and by default its time zone."""
        if self.period not in (None, bundle.period):
            raise InputError(f"--period: the bundle's period is {bundle.period:g} s")
        by_asset = {
            asset: frozenset(sensor.name for sensor in bundle.physical_of(bundle.profile(asset)))
            for asset in (("", *bundle.fleet.names) if bundle.fleet else ())
        }
        return replace(
            self,
            timezone=self.timezone or bundle.timezone,
            period=bundle.period,
            sensors=bundle.inputs,
            physical=len(bundle.physical),
            physical_by_asset=by_asset or None,
        )

    def expected_of(self, asset: str) -> frozenset[str]:
        """The names of the bundle's sensors that are physical in this asset."""
        if by_asset := self.physical_by_asset:
            return by_asset.get(asset, by_asset[""])
        return frozenset(sensor.name for sensor in (self.sensors or ())[: self.physical])


def checked_options(options: object) -> ReadOptions:
    """The `options` argument of a function that reads, with None standing for the defaults."""
    if not (options is None or isinstance(options, ReadOptions)):
        raise InputError(
            f"options: a {type(options).__name__} is not a ReadOptions; "
            "to read several sources, give them as one list"
        )
    return options or ReadOptions()


def _invalid(argument: str, value: object, accepted: str) -> InputError:
    shown = f'"{value}"' if isinstance(value, str) else repr(value)
    return InputError(f"{argument}: {shown} is not {accepted}")


def _as_tuple(value: object) -> tuple[Any, ...]:
    """Several values, one value, or None for none."""
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return tuple(value)
    return () if value is None else (value,)


def _all_of(kind: type, argument: str, value: object, accepted: str) -> tuple[Any, ...]:
    items = _as_tuple(value)
    for item in items:
        if not isinstance(item, kind):
            raise _invalid(argument, item, accepted)
    return items


def _number(value: object) -> float | None:
    """Converted through text, which accepts NumPy's numbers but not True or a timedelta64."""
    try:
        return float(str(value))
    except ValueError:
        return None


def _missing_code(value: object) -> float:
    if (code := _number(value)) is None:
        raise _invalid("missing", value, 'a number or "none"')
    return code


def _period_seconds(value: object, of_bundle: bool) -> float:
    """A bundle's period was inferred from data, so it may be shorter than a user may ask for."""
    seconds: float | None
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, str):
        match = re.fullmatch(rf"(\d*\.?\d+) *({'|'.join(SECONDS_IN)})?", value.strip().lower())
        seconds = float(match[1]) * SECONDS_IN[match[2] or "s"] if match else None
    else:
        seconds = _number(value)
    if not seconds or not (0 if of_bundle else _SHORTEST_PERIOD) <= seconds < inf:
        raise _invalid("period", value, "a length of time such as 30s, 5min or 1h, from 1ms up")
    return seconds


def _row_numbers(value: object) -> tuple[int, ...]:
    """
    >>> _row_numbers("2-4,7"), _row_numbers(3), _row_numbers("none")
    ((2, 3, 4, 7), (3,), ())
    """
    rows: set[int] = set()
    for item in re.findall(r"[^,\s]+", ",".join(map(str, _as_tuple(value)))):
        match = re.fullmatch(r"([1-9]\d{0,4})(?:-([1-9]\d{0,4}))?", item)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else ()
        if not span and value != "none":
            raise _invalid("header_rows", value, 'a row from 1 up, rows such as 2-4, or "none"')
        rows.update(span)
    return tuple(sorted(rows))


def _zone_name(value: object) -> str:
    try:
        return ZoneInfo(str(value)).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        hint = suggestion(str(value), available_timezones()) or "; give a name such as Europe/Rome"
        raise _invalid("timezone", value, f"a time zone{hint}") from None


def _text_encoding(value: str) -> str:
    try:
        "a".encode(value)
    except (LookupError, TypeError, ValueError):
        raise _invalid("encoding", value, "a text encoding such as utf-8 or cp1252") from None
    return value


def _column_name(argument: str, value: object) -> str | None:
    """A pandas column may be named by a number, which is read as text."""
    if value is not None and type(value) is not int and not isinstance(value, str):
        raise _invalid(argument, value, "the name of one column")
    return None if value is None else str(value)
