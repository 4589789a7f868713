"""What a column's name says: its words and its unit."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

_WORD = re.compile(r"[A-Z]+(?![^\W\dA-Z_])|[A-Z]?[^\W\dA-Z_]+|\d+")
_BASE = (
    "W|Wh|VA|VAh|[vV][aA][rR]h?|V|A|Ah|J|Pa|bar[ag]?|Hz|g|m|l|L|s|S|N|Nm|Ω|[oO]hms?|mol|B|lx"
    "|(?i:psi[ag]?|rpm|ppm|ppb|lux|db[am]?|volts?|amps?|watts?|mmhg|inhg|mmh2o|inh2o|atm|ntu|btu"
    "|gal|gpm|cfm|lpm|mph|kph|knots?|kt|ft|inch|in|lbs?|sec|seconds?|min|minutes?|hr?|hours?|days?"
    "|percent|celsius|fahrenheit|kelvin|kwh?|mwh?|rad|deg(?:rees?)?[ _]?[cfk]?)"
    "|[°º] ?[CFK]?|℃|℉|C|F|K|t|d|pH|%(?: ?(?i:rh|r\\.?f\\.?|vol))?"
)
_TERM = rf"(?:[GMkhcdmuµμnN]?(?:{_BASE})(?:\^?-?[123]|[²³])?)"
_UNIT = re.compile(rf"(?:1/)?{_TERM}(?:[/·*]{_TERM})*")
_SCALES = {"G": 1e9, "M": 1e6, "k": 1e3, "h": 1e2, "": 1.0, "c": 1e-2, "m": 1e-3, "µ": 1e-6}


def words(name: str) -> list[str]:
    """
    >>> words("TimeString"), words("RH_out2"), words("Küche °C")
    (['time', 'string'], ['rh', 'out', '2'], ['küche', 'c'])
    """
    return [word.casefold() for word in _WORD.findall(name)]


def name_key(name: str) -> str:
    return "".join(words(name))


def clean_name(text: str) -> str:
    """One spelling for names that look alike: single spaces, and accents composed."""
    return unicodedata.normalize("NFC", " ".join(text.replace("\0", "").split()))


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


def is_unit(text: str) -> bool:
    """
    >>> [is_unit(text) for text in ("kW/m^2", "Deg C", "µg/m³", "GT", "north")]
    [True, True, True, False, False]
    """
    return bool(_UNIT.fullmatch(text))


def unit_in(name: str) -> str:
    """
    >>> [unit_in(n) for n in ("flow [m3/h]", "Temp, °C (S/N: 7)", "T (K)", "CO(GT)", "Pump (A)")]
    ['m3/h', '°C', 'K', '', '']
    """
    for pattern in (r"\[([^][]+)\]", r"\(([^()]+)\)", r", ([^(,]+)", r" (\S{2,}|%)$"):
        for found in re.findall(pattern, name):
            unit = found.strip()
            # A lone letter in brackets more often tells two machines apart, and "in" is a place.
            label = unit == "B" or (unit == "A" and not {"current", "i"} & set(words(name)))
            if is_unit(unit) and not label and unit.lower() not in ("in", "min", "day"):
                return unit
    return ""


def unit_ratio(unit: str, target: str) -> float | None:
    """What turns a figure in `unit` into one in `target`, if they differ only by a prefix.

    >>> unit_ratio("kW", "W"), unit_ratio("°F", "°C")
    (1000.0, None)
    """
    for prefix, scale in _SCALES.items():
        for target_prefix, target_scale in _SCALES.items():
            base = unit[len(prefix) :]
            linear = base and not re.search(r"^m\^?[23²³]", base)
            if unit.startswith(prefix) and target == target_prefix + base and linear:
                return scale / target_scale
    return None


def distinct(names: Iterable[str]) -> list[str]:
    """
    >>> distinct(["a", "b", "a"])
    ['a', 'b', 'a (2)']
    """
    seen: Counter[str] = Counter()
    result = []
    for name in names:
        unique = name
        while unique in seen:
            seen[name] += 1
            unique = f"{name} ({seen[name]})"
        seen[unique] = 1
        result.append(unique)
    return result
