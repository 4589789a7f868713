"""What the user may say about a history. Everything is inferred where they say nothing."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from edge.errors import InputError
from edge.sensor import Sensor

if TYPE_CHECKING:
    from edge.bundle import Bundle

SECONDS_IN = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True)
class ReadOptions:
    timezone: str | None = None  # of times that name none; by default the workstation's
    period: float | None = None  # seconds
    time_column: str | None = None
    asset_column: str | None = None
    dates: str | None = None  # "dmy", "mdy" or "ymd"
    decimal: str | None = None  # "." or ","
    encoding: str | None = None
    missing: tuple[float, ...] = ()  # codes for "no reading", besides those that are recognised
    infer_missing: bool = True
    exclude: tuple[str, ...] = ()  # periods, as "FROM..TO"
    sheet: Path | None = None

    # A bundle's sensors: the history then has exactly these, constant, empty and absent ones too.
    sensors: tuple[Sensor, ...] | None = None
    physical: int | None = None  # how many of them, from the first, open frames; by default all

    def for_bundle(self, bundle: "Bundle") -> "ReadOptions":
        if self.period not in (None, bundle.period):
            raise InputError(f"--period: the bundle's period is {bundle.period:g} s")
        return replace(
            self,
            timezone=self.timezone or bundle.timezone,
            period=bundle.period,
            sensors=bundle.sensors,
            physical=len(bundle.physical),
        )


def parse_period(text: str) -> float:
    """
    >>> parse_period("90"), parse_period("5 min")
    (90.0, 300.0)
    """
    match = re.fullmatch(rf"(\d*\.?\d+) *({'|'.join(SECONDS_IN)})?", text.strip().lower())
    seconds = float(match[1]) * SECONDS_IN[match[2] or "s"] if match else 0
    if seconds < 0.001:
        raise InputError(f'--period: "{text}" is not a length of time such as 30s, 5min or 1h')
    return seconds
