"""The error for mistakes in a user's input, and parts of its messages."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """A mistake in the user's input. Commands print the message alone and exit with status 2."""


class UnansweredError(InputError):
    """The broker or a gateway cannot be reached. Commands then exit with status 1."""


def missing_extra(module: str | None, extra: str) -> str:
    """The message for a library that comes with one of the package's optional extras."""
    return f'{module} is missing: pip install ".[{extra}]"'


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message that offers the nearest valid choice, if one is near.

    >>> "unknown key" + suggestion("topik", ["topic", "time"])
    'unknown key; did you mean "topic"?'
    """
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = get_close_matches(word.casefold(), by_folded, n=1)
    return f'; did you mean "{by_folded[nearest[0]]}"?' if nearest else ""
