"""How the daemon's loop shares its time between reading messages and stepping the engine.

    light load     each frame is processed as soon as it is complete
    busy           a pause follows each step, since a step costs much the same for dozens of frames
    overloaded     reading comes first, with no pauses. The framer sheds and counts the frames that
                   cannot be processed. Left at the broker, they could be lost uncounted
    flooded        even reading falls behind. The broker's queue is given up, since its readings
                   would be ever older, and those without a time would be dated as present

The load is the frame rate times a step's duration: the share of the time that steps would take if
each frame had its own. So the same rules fit a machine of any speed.
"""

from math import exp, inf

from edge.engine.framer import QUIET
from edge.service.tuning import ServiceSettings


class Pacing:
    """Has no clock: every call is told the time."""

    def __init__(self, settings: ServiceSettings, now: float) -> None:
        self.pause_until = -inf
        self._settings = settings
        self._stepped_at = self._reading_until = now
        self._load = 0.0  # over about the last second
        self._behind_since = inf  # infinite while no message waits unread

    def may_step(self, now: float, behind: bool) -> bool:
        """Call after each spell of reading. It is `behind` if that left messages unread."""
        if not behind:
            self._behind_since = inf
            return True
        self._behind_since = min(self._behind_since, now)
        return now >= self._reading_until

    def flooded(self, now: float, period: float) -> bool:
        """Whether reading has been behind for too long.

        It is allowed at least a period, since a site's devices may all send at once.
        """
        return now - self._behind_since > max(self._settings.longest_lag, period)

    def stepped(self, frames: int, began: float, ended: float, period: float) -> None:
        """Call after each step, with the number of its frames."""
        settings, since = self._settings, began - self._stepped_at + 1e-6
        load = frames / since * (ended - began)
        self._stepped_at, self._load = began, load + (self._load - load) * exp(-since)
        self._reading_until = began + (ended - began) / settings.overloaded_step_share
        # The latest load counts too, so that the pauses end as soon as a burst is over.
        excess = min(self._load, load) / settings.batching_load - 1
        if excess > 0 and self._behind_since == inf:
            # A pause blurs arrival times, so it takes at most half of the framer's room for jitter.
            pause = min(settings.longest_pause * min(excess, 1), (1 - QUIET) / 2 * period)
            self.pause_until = began + pause
