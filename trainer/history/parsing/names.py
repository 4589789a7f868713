"""Parses column names: splits them into words, and recognises units of measurement."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

_WORD = re.compile(r"[A-Z]+(?![^\W\dA-Z_])|[A-Z]?[^\W\dA-Z_]+|\d+")
# Units without a prefix. Symbols are case-sensitive; those in the (?i:) group are not.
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
    """The lower-case words of a name, split at punctuation, digits and camel case.

    >>> words("TimeString"), words("RH_out2"), words("Küche °C")
    (['time', 'string'], ['rh', 'out', '2'], ['küche', 'c'])
    """
    return [word.casefold() for word in _WORD.findall(name)]


def name_key(name: str) -> str:
    """A name without case or punctuation, for look-ups: "Entity_ID" gives "entityid"."""
    return "".join(words(name))


def clean_name(text: str) -> str:
    """Collapses white space and composes accents, so that names that look equal are equal."""
    return unicodedata.normalize("NFC", " ".join(text.replace("\0", "").split()))


def word_set(text: str) -> frozenset[str]:
    """The set of the space-separated words in `text`."""
    return frozenset(text.split())


def is_unit(text: str) -> bool:
    """Whether the text is a known unit, with any prefix, power, product or quotient.

    >>> [is_unit(text) for text in ("kW/m^2", "Deg C", "µg/m³", "GT", "north")]
    [True, True, True, False, False]
    """
    return bool(_UNIT.fullmatch(text))


def unit_in(name: str) -> str:
    """The unit that a column name states, or "".

    >>> [unit_in(n) for n in ("flow [m3/h]", "Temp, °C (S/N: 7)", "T (K)", "CO(GT)", "Pump (A)")]
    ['m3/h', '°C', 'K', '', '']
    """
    for pattern in (r"\[([^][]+)\]", r"\(([^()]+)\)", r", ([^(,]+)", r" (\S{2,}|%)$"):
        for found in re.findall(pattern, name):
            unit = found.strip()
            # "(A)" and "(B)" usually label machines, and "in", "min" and "day" are ordinary words.
            label = unit == "B" or (unit == "A" and not {"current", "i"} & set(words(name)))
            if is_unit(unit) and not label and unit.lower() not in ("in", "min", "day"):
                return unit
    return ""


def unit_ratio(unit: str, target: str) -> float | None:
    """The factor that converts `unit` to `target`, if they differ only in SI prefix or spelling.

    >>> unit_ratio("kW", "W"), unit_ratio("Deg C", "°C"), unit_ratio("°F", "°C")
    (1000.0, 1.0, None)
    """
    if unit == target:
        return 1.0
    for prefix, scale in _SCALES.items():
        for target_prefix, target_scale in _SCALES.items():
            base = unit[len(prefix) :]
            linear = base and not re.search(r"^m\^?[23²³]", base)
            if unit.startswith(prefix) and target == target_prefix + base and linear:
                return scale / target_scale
    plain = {u.lower().replace("deg", "").strip("°º _").replace("³", "3") for u in (unit, target)}
    return 1.0 if len(plain) == 1 else None


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with repeats numbered.

    >>> distinct(["a", "b", "a"])
    ['a', 'b', 'a (2)']
    """
    seen: Counter[str] = Counter()
    result = []
    for name in names:
        # Polars would take "*", or a name between ^ and $, for a pattern.
        unique = name = f"{name}." if re.fullmatch(r"\*|\^.*\$", name) else name
        while unique in seen:
            seen[name] += 1
            unique = f"{name} ({seen[name]})"
        seen[unique] = 1
        result.append(unique)
    return result
