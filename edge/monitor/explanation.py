"""What an event says: which sensors are responsible, what they read, and what was expected."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from edge.events import Detail, iso_time
from edge.monitor.episodes import Description
from edge.monitor.measurement import Measured
from edge.monitor.model import (
    ABSENT,
    INNOVATION,
    LEVEL,
    MEAN_INNOVATION,
    READING,
    SHIFT,
    Gaussian,
    MonitorModel,
    rescaled,
)
from edge.monitor.rules import Cause
from edge.sensor import Sensor

ACCEPTED = "An operator accepted the present behaviour as normal."
ANOMALY_OVER = "The unusual behaviour has stopped."
ANOMALY_SETTLED = "The plant has settled in a new state, which is reported as drift."
ANOMALY_EXPLAINED = "The unusual readings came from a faulty sensor, which is now left out."
DRIFT_OVER = "The sensors agree with one another again, as they did in training."
DRIFT_ADVICE = (
    "Inspect the machine first, for wear, fouling or a leak, and then these sensors. "
    "If all is as it should be, accept the change or retrain with recent history."
)

_FAULTS = {
    Cause.SILENT: ("has stopped reporting", "have stopped reporting"),
    Cause.OUT_OF_RANGE: ("reports impossible values", "report impossible values"),
    Cause.STUCK: ("is stuck at one value", "are each stuck at one value"),
    Cause.DISAGREES: ("disagrees with the other sensors", "disagree with the other sensors"),
}
# An anomaly or drift names the sensors whose contributions are at least this share of the largest.
_NAMED_SHARE, _MOST_NAMED = 0.25, 4


class Explanation:
    """Describes the episodes that start at one frame."""

    def __init__(
        self,
        model: MonitorModel,
        sensors: Sequence[Sensor],
        frames: Measured,
        row: int,
        gaussian: Gaussian,
    ) -> None:
        self._model, self._unscaled, self._gaussian = model, sensors, gaussian
        self._frames, self._row = frames, row

    @cached_property
    def _sensors(self) -> list[Sensor]:
        return rescaled(self._unscaled, self._model.scales)

    def sensor_fault(self, sensor: int, cause: Cause) -> Description:
        """Sensors that failed alike at the same moment, or on the same device, are one episode.

        It is urgent if the other sensors cannot stand in for the first.
        """
        checks, row, device = self._frames.checks, self._row, self._sensors[sensor].device
        alike, duration = checks.causes[row] == cause, np.zeros(len(self._sensors))
        if cause == Cause.SILENT:
            duration = checks.unheard[row]
            alike = (checks.codes[row] == ABSENT) & (duration > 0)
        elif cause == Cause.STUCK:
            alike, duration = checks.frozen[row], checks.rests[row]
        same_device = np.array([bool(device) and each.device == device for each in self._sensors])
        others = alike & (same_device | (np.abs(duration - duration[sensor]) <= 1))
        others[sensor] = False
        members = [sensor, *np.flatnonzero(others).tolist()]
        evidence = self._frames.evidence
        details = self._details(members, evidence.residuals[row])

        several, first = len(members) > 1, details[0]
        text = listed([detail.sensor for detail in details])
        text += f" (on {device})" if several and same_device[members].all() else ""
        text += f" {_FAULTS[cause][several]}"
        text += "" if several or first.value is None else f": it {reads(first)}"
        text += f". {'They are' if several else 'It is'} left out, and estimated if possible."
        urgent = bool(evidence.errors[row, sensor] > self._model.settings.useless_error)
        return Description(members, text, details, members, urgent)

    def anomaly(self) -> Description:
        """It is urgent if the most responsible sensor is outside its trained range."""
        vectors = self._frames.vectors[:, self._row]
        parts = self._contributions(INNOVATION) + self._contributions(MEAN_INNOVATION)
        sensors = self._most_responsible(parts)
        jump, shift = vectors[INNOVATION], vectors[SHIFT]
        details = self._details(sensors, np.where(abs(jump) > abs(shift), jump, shift))
        text = f"The plant is behaving unusually: {details[0].sensor} {reads(details[0])}."
        low, high = self._model.trained_range[:, sensors[0]]
        urgent = not low <= self._frames.checks.scores[self._row, sensors[0]] <= high
        return Description(sensors, text + _see_also(details), details, urgent=urgent)

    def drift(self, since: float) -> Description:
        """`since` is when the drift score was last ordinary."""
        _, of_shift, of_level = self._frames.scores[:, self._row]
        vector = SHIFT if of_shift > of_level else LEVEL
        sensors = self._most_responsible(self._contributions(vector))
        change = self._frames.vectors[vector, self._row]
        residuals, first = self._gaussian.residuals(change, READING), self._sensors[sensors[0]]
        details = self._details(sensors, residuals)
        gap, moved = (each[sensors[0]] * first.deviation for each in (residuals, change))
        text = f"Since {iso_time(since)}, {first.name} reads {_offset(gap, details[0].unit)} "
        text += "what the other sensors expect"
        if abs(moved) > 2 * abs(gap):
            text += f", and {_offset(moved, details[0].unit)} its earlier level"
        return Description(sensors, f"{text}.{_see_also(details)} {DRIFT_ADVICE}", details)

    def _contributions(self, vector: int) -> np.ndarray:
        """Each sensor's reconstruction-based contribution. Two sensors that only check each other
        have equal ones, so up to a quarter is added for how far a sensor has moved."""
        values = self._frames.vectors[vector, self._row]
        whitened, moved = values @ self._gaussian.whitening[vector], np.abs(values)
        parts = self._gaussian.standardised_residuals(whitened[None], vector)[0] ** 2
        return parts * (1 + moved / (4 * moved.max() + 1e-12))

    def _most_responsible(self, parts: np.ndarray) -> list[int]:
        parts = parts * ~self._frames.out[self._row]
        order = np.argsort(-parts, kind="stable")[:_MOST_NAMED]
        return order[parts[order] >= _NAMED_SHARE * parts.max()].tolist()

    def _details(self, sensors: Sequence[int], residuals: np.ndarray) -> tuple[Detail, ...]:
        """`residuals` are how far each sensor's z-score is above what is expected of it."""
        checks, details = self._frames.checks, []
        for column in sensors:
            sensor, value = self._sensors[column], float(checks.readings[self._row, column])
            # The z-score of an unusable reading is 0, which is the sensor's mean.
            base = sensor.mean if checks.unusable[self._row, column] else value
            expected = _rounded(base - residuals[column] * sensor.deviation, 6)
            unit = f"{sensor.unit}/h" if sensor.kind == "counter" else sensor.unit
            details.append(Detail(sensor.name, None if np.isnan(value) else value, expected, unit))
        return tuple(details)


def sensor_fault_over(names: Sequence[str]) -> str:
    """The message of a `sensor_fault` that ends."""
    return f"{listed(names)} {'are' if len(names) > 1 else 'is'} sound again, and back in use."


def reads(detail: Detail) -> str:
    """
    >>> reads(Detail("flow", 12.0, 9.512345, "l/s"))
    'reads 12 l/s where 9.5123 l/s is expected'
    """
    value, expected = (
        _amount(each or 0.0, detail.unit, 5) for each in (detail.value, detail.expected)
    )
    return f"reads {value} where {expected} is expected"


def listed(names: Sequence[str], most: int = 6) -> str:
    """
    >>> listed(["flow"]), listed("abc"), listed("abcde", most=3)
    ('flow', 'a, b and c', 'a, b and 3 more')
    """
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]


def _offset(size: float, unit: str) -> str:
    return f"{_amount(abs(size), unit, 3)} {'above' if size > 0 else 'below'}"


def _amount(number: float, unit: str, digits: int) -> str:
    return f"{_rounded(number, digits):.12g} {unit}".rstrip()


def _rounded(number: float, digits: int) -> float:
    return float(f"{number:.{digits}g}")


def _see_also(details: Sequence[Detail]) -> str:
    return f" See also {listed([each.sensor for each in details[1:]])}." if details[1:] else ""
