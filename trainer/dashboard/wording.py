"""How the dashboard's templates write numbers, times and states."""

import math
import time

from edge.mqtt.overview import Attention

# The style sheet's class for each state, which gives it a shape and a colour.
TONES = {
    Attention.FINE: "fine",
    Attention.MUTED: "muted",
    Attention.NOTICE: "low",
    Attention.DEGRADED: "low",
    Attention.IN_DOUBT: "low",
    Attention.NO_DATA: "absent",
    Attention.OFFLINE: "absent",
    Attention.ALARM: "medium",
    Attention.HIGH_ALARM: "high",
}


def amount(value: float | None, unit: str = "", digits: int = 4) -> str:
    """
    >>> amount(12.07314, "l/s"), amount(101325.4), amount(0.41273, digits=2), amount(None, "bar")
    ('12.07 l/s', '101,325', '0.41', 'no value')
    """
    if value is None or not math.isfinite(value):
        return "no value"
    whole = 10 ** (digits - 1) <= abs(value) < 1e12
    return f"{value + 0.0:{',.0f' if whole else f',.{digits}g'}} {unit}".rstrip()


def compared(value: float | None, other: float | None, unit: str = "") -> str:
    """`value`, with enough digits to tell it from `other`.

    >>> compared(50.0012, 50.0031, "Hz"), compared(18.4, 12.07314), compared(3.0, None)
    ('50.0012 Hz', '18.4', '3')
    """
    if not value or other is None or not 0 < abs(value - other) < abs(value):
        return amount(value, unit)
    digits = 2 + math.floor(math.log10(abs(value))) - math.floor(math.log10(abs(value - other)))
    return amount(value, unit, max(digits, 4))


def score(value: float | None) -> str:
    """
    >>> score(0.031), score(1234.5), score(None)
    ('0.03', '1,234.50', '')
    """
    return "" if value is None or not math.isfinite(value) else f"{value:,.2f}"


def moment(seconds: float | None) -> str:
    """In this machine's time zone, and with the year unless it is the present one."""
    if seconds is None:
        return "none yet"
    local = time.localtime(seconds)
    year = "" if local.tm_year == time.localtime().tm_year else f" {local.tm_year}"
    return f"{local.tm_mday} {time.strftime('%b', local)}{year}, {time.strftime('%H:%M', local)}"


def tone(attention: Attention) -> str:
    return TONES[attention]
