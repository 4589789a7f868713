"""Keeps names from being run as formulas when a CSV file is opened in a spreadsheet."""

import re

# A spreadsheet runs a cell that starts like this. An apostrophe in front keeps it text.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def guard(text: str) -> str:
    """Escapes text that a spreadsheet would run as a formula (CSV injection).

    >>> guard("=1+1"), guard("flow"), unguard(guard("'=x"))
    ("'=1+1", 'flow', "'=x")
    """
    return f"'{text}" if _FORMULA.match(text) else text


def unguard(text: str) -> str:
    """The inverse of `guard`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
