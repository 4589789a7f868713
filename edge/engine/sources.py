"""The devices that send an asset's readings, each of which has a clock of its own."""

from typing import NamedTuple


class Sender(NamedTuple):
    """Where a message came from."""

    topic: str = ""
    correct_lag: bool = False  # whether its input says that a lag is a slow clock, and no delay


NO_SENDER = Sender()
