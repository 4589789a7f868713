"""Sensors with nothing to learn from, and sensors that copy another."""

import numpy as np

from trainer.history.series import Series
from trainer.history.table import Note

_GLANCE = 64  # readings that tell nearly any two sensors apart


def why_dead(parts: list[Series]) -> str | None:
    """`parts` are one sensor's series in each asset."""
    for stride in (max(1, len(parts[0].values) // _GLANCE), 1):
        values = np.concatenate([part.values[::stride] for part in parts])
        values = values[np.isfinite(values)]
        if len(values) and values.min() < values.max():
            return None
    return f"is constant at {values[0]:g}, so possibly dead" if len(values) else "is empty"


def duplicates(names: list[str], readings: np.ndarray) -> list[Note]:
    glances = readings[:: max(1, len(readings) // _GLANCE)]
    seen: dict[bytes, list[int]] = {}
    notes = []
    for column, name in enumerate(names):
        alike = seen.setdefault(np.nan_to_num(glances[:, column]).tobytes(), [])
        for other in alike:
            if np.array_equal(readings[:, other], readings[:, column], equal_nan=True):
                problem = f"is a duplicate of {names[other]}"
                notes.append(Note(name, problem, "kept as a sensor like any other"))
                break
        else:
            alike.append(column)
    return notes
