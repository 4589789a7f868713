"""What the user may say about a history. Everything is inferred where they say nothing."""

from dataclasses import dataclass

from edge.sensor import Sensor


@dataclass(frozen=True)
class ReadOptions:
    timezone: str | None = None  # of times that name none; by default the workstation's
    period: float | None = None  # seconds
    # A bundle's sensors: the history then has exactly these, constant, empty and absent ones too.
    sensors: tuple[Sensor, ...] | None = None
