"""Fills the report's HTML templates and formats their numbers. Every value is HTML-escaped."""

import math
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from trainer.history.summary import duration
from trainer.history.table import counted
from trainer.report.axes import COLUMNS
from trainer.report.traces import HEIGHT


def figure(value: float | None, unit: str = "", digits: int = 3) -> str:
    """
    >>> figure(0.012345, "bar"), figure(12345.6), figure(2.5e-9), figure(None, "bar")
    ('0.0123 bar', '12,346', '2.5e-09', 'not measured')
    """
    if value is None or not math.isfinite(value):
        return "not measured"
    whole = 10 ** (digits - 1) <= abs(value) < 1e12
    return f"{value + 0.0:{',.0f' if whole else f',.{digits}g'}} {unit}".rstrip()


def interval(ends: tuple[float, float]) -> str:
    """Both ends to the same decimal place, so that rounding noise near zero does not show.

    >>> interval((-4.5e-8, 70.0)), interval((101_325.12, 101_327.5))
    ('0 to 70', '101,325.12 to 101,327.5')
    """
    low, high = ends
    places = 3 - math.floor(math.log10(high - low or 1))
    return " to ".join(f"{round(end, places) + 0.0:,.12g}" for end in ends)


def listed(names: Sequence[str], most: int = 6) -> str:
    """
    >>> listed("a"), listed("abc"), listed("abcde", most=3)
    ('a', 'a, b and c', 'a, b and 3 more')
    """
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def fill(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader("trainer.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {f.__name__: f for f in (counted, duration, figure, interval, listed)}
    environment.globals.update(width=COLUMNS - 1, height=HEIGHT)
    return environment.get_template(template).render(values)
