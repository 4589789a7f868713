"""Telling the user which long step is under way."""

import sys
import time
from collections.abc import Callable

Progress = Callable[[str], None]


def silent(step: str) -> None:
    """For callers that want no progress."""


def on_terminal() -> Progress:
    """Writes each step to standard error, with the seconds since the start."""
    start = time.monotonic()
    return lambda step: print(f"[{time.monotonic() - start:5.1f} s] {step}", file=sys.stderr)
