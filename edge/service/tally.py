"""Counts for the stats topic, and a log that a flood of bad messages cannot fill."""

import logging
import time
from collections import Counter
from dataclasses import dataclass

log = logging.getLogger("softgauge")

COUNTS = ("messages", "ignored", "frames", "events", "connections", "reloads", "reloads_refused")

# The gap between lines of one kind doubles while they keep coming.
SHORTEST_GAP = 60.0
LONGEST_GAP = 3600.0


@dataclass
class _Muted:
    until: float
    gap: float
    skipped: int = 0


class Tally:
    def __init__(self) -> None:
        self.counts = Counter(dict.fromkeys(COUNTS, 0))
        self.drops: Counter[str] = Counter()
        self._mentioned: Counter[str] = Counter()
        self._muted: dict[str, _Muted] = {}

    def drop(self, cause: str, detail: str, count: int = 1) -> None:
        self.drops[cause] += count
        self.warn(cause, f"dropped ({cause}): {detail}")

    def mention(self, drops: Counter[str]) -> None:
        """Log the rise in counts that are kept elsewhere."""
        for cause in drops - self._mentioned:
            self.warn(cause, f"dropped ({cause}): {drops[cause]:,} so far")
        self._mentioned = drops.copy()

    def warn(self, kind: str, text: str, level: int = logging.WARNING) -> None:
        """`kind` must come from the code and not from a message, as each is remembered."""
        now = time.monotonic()
        muted = self._muted.get(kind)
        if muted and now < muted.until:
            muted.skipped += 1
            return
        gap = SHORTEST_GAP
        if muted and muted.skipped:
            gap = min(2 * muted.gap, LONGEST_GAP)
            text += f" (and {muted.skipped:,} more since the last such line)"
        self._muted[kind] = _Muted(now + gap, gap)
        log.log(level, "%s", text)
