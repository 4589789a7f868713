"""The output `ASSET/readings`: one JSON object for each frame."""

from collections.abc import Collection, Iterator, Sequence
from itertools import compress
from math import nan
from typing import Any, get_args

import numpy as np
import orjson

from edge.bundle import Bundle
from edge.engine.records import Quality, Results
from edge.events import EventKind, Severity, iso_time
from edge.fleet import Role
from edge.mqtt.session import Session

DIGITS = 7  # all that the model's 32-bit arithmetic holds
QUALITY_NAMES = [quality.name.lower() for quality in Quality]
_SEVERITY_NAMES = [None, *(severity.name.lower() for severity in Severity)]
# The list of open episode kinds, indexed by a bit mask of anomaly, drift and sensor fault.
_ALARMS = [list(compress(get_args(EventKind), (n & 1, n & 2, n & 4))) for n in range(8)]
_POWERS = 10.0 ** np.arange(23)  # those that a float holds exactly, so the decimals come out short
# The numbers at which the first digit moves, and the power for each range that they bound.
_DECADES = np.concatenate((-(10.0**DIGITS) / _POWERS[1:], 10.0**DIGITS / _POWERS[:0:-1]))
_SCALES = np.concatenate((_POWERS, _POWERS[-2::-1]))


class ReadingsOutput:
    """Publishes each frame's object as JSON."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    def publish(self, session: Session, asset: str, frame: dict[str, Any]) -> None:
        session.publish(f"{self._prefix}/{asset}/readings", orjson.dumps(frame))


def rounded(numbers: np.ndarray) -> np.ndarray:
    """To `DIGITS` significant digits; digits before the point are always kept.

    >>> rounded(np.array([21.123456789, -0.000123456789, 123456789.4, 0, np.nan])).tolist()
    [21.12346, -0.0001234568, 123456789.0, 0.0, nan]
    """
    scale = _SCALES[_DECADES.searchsorted(numbers)]
    return np.rint(numbers * scale) / scale


def frame_objects(results: Results, names: Sequence[str]) -> Iterator[dict[str, Any]]:
    """One object per frame, of its asset's own sensors. The encoder writes NaN as null."""
    # With few frames the cost is the number of NumPy calls, so all are rounded in one.
    parts = (results.values, results.bands, results.score[:, None], results.drift_score[:, None])
    short, count = rounded(np.concatenate(parts, axis=1)), len(names)
    unbanded = np.isnan(results.bands)
    np.copyto(short[:, :count], results.values, where=unbanded)
    qualities, present = results.qualities, None
    if results.roles is not None:
        present = results.roles != Role.ABSENT
        qualities = qualities * present
    all_good, banded = not np.count_nonzero(qualities), (~unbanded).tobytes()
    rows = zip(
        results.times.tolist(),
        results.quality.tolist(),
        results.severity.tolist(),
        results.anomaly.tolist(),
        results.drift.tolist(),
        results.fault.tolist(),
        strict=True,
    )
    for row, (time, quality, severity, anomaly, drift, fault) in enumerate(rows):
        numbers = short[row].tolist()
        values, bands = zip(names, numbers), zip(names, numbers[count:])  # noqa: B905
        frame = {
            "time": iso_time(time),
            "quality": QUALITY_NAMES[quality],
            "score": numbers[-2],
            "drift_score": numbers[-1],
            "values": dict(values if present is None else compress(values, present[row].tolist())),
            "bands": dict(compress(bands, banded[row * count : (row + 1) * count])),
            "substituted": [],
            "qualities": {},
            "alarms": _ALARMS[anomaly + 2 * drift + 4 * fault],
            "severity": _SEVERITY_NAMES[severity],
        }
        if not all_good and any(codes := qualities[row].tolist()):
            words = zip(names, codes, strict=True)
            frame["qualities"] = {name: QUALITY_NAMES[code] for name, code in words if code}
            frame["substituted"] = list(compress(names, results.substituted[row].tolist()))
        yield frame


def sensor_names(bundle: Bundle, asset: str) -> tuple[list[str], list[str]]:
    """The names of all the asset's sensors, and of its physical ones."""
    names, roles = [each.name for each in bundle.sensors], bundle.roles(bundle.profile(asset))
    return list(compress(names, roles != Role.ABSENT)), list(
        compress(names, roles == Role.PHYSICAL)
    )


def silent_frame_object(
    time: float, names: list[str], physical: list[str], starts: Collection[dict[str, Any]]
) -> dict[str, Any]:
    """The object for an asset whose inputs have all fallen silent.

    `starts` are the start events of its open episodes.
    """
    return {
        "time": iso_time(time),
        "quality": "unknown",
        "score": 0.0,
        "drift_score": 0.0,
        "values": dict.fromkeys(names, nan),
        "bands": {},
        "substituted": physical,
        "qualities": dict.fromkeys(names, "unknown"),
        "alarms": sorted({start["kind"] for start in starts}),
        "severity": highest_severity(starts),
    }


def highest_severity(starts: Collection[dict[str, Any]]) -> str | None:
    """Of these start events; None if there are none."""
    return max((start["severity"] for start in starts), key=_SEVERITY_NAMES.index, default=None)
