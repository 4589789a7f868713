"""The counts that the stats topic publishes, and a log that a flood of bad messages cannot fill."""

import logging
import time
from collections import Counter
from dataclasses import dataclass

log = logging.getLogger("softgauge")

COUNTS = ("messages", "ignored", "frames", "events", "connections", "reloads", "reloads_refused")

# Seconds between log lines of one kind, as the manual states. The gap doubles while they recur.
SHORTEST_GAP = 60.0
LONGEST_GAP = 3600.0


@dataclass
class _RateLimit:
    until: float
    gap: float
    skipped: int = 0


class Stats:
    """`counts` of what has been done, `drops` by their cause, and rate-limited logging."""

    def __init__(self) -> None:
        self.counts = Counter(dict.fromkeys(COUNTS, 0))
        self.drops: Counter[str] = Counter()
        self._logged_drops: Counter[str] = Counter()
        self._limits: dict[str, _RateLimit] = {}

    def drop(self, cause: str, detail: str, count: int = 1) -> None:
        """Count and log something that was dropped."""
        self.drops[cause] += count
        self.warn(cause, f"dropped ({cause}): {detail}")

    def log_new_drops(self, drops: Counter[str]) -> None:
        """For drops that are counted elsewhere: log each cause that has risen since last time."""
        for cause in drops - self._logged_drops:
            self.warn(cause, f"dropped ({cause}): {drops[cause]:,} so far")
        self._logged_drops = drops.copy()

    def warn(self, kind: str, text: str, level: int = logging.WARNING) -> None:
        """Log `text`, unless a line of this `kind` was logged recently.

        Kinds are stored for ever, so `kind` must be a constant and never text from a message.
        """
        now = time.monotonic()
        limit = self._limits.get(kind)
        if limit and now < limit.until:
            limit.skipped += 1
            return
        gap = SHORTEST_GAP
        if limit and limit.skipped:
            gap = min(2 * limit.gap, LONGEST_GAP)
            text += f" (and {limit.skipped:,} more since the last such line)"
        self._limits[kind] = _RateLimit(now + gap, gap)
        log.log(level, "%s", text)
