"""What events say."""

from collections.abc import Sequence

from edge.monitor.symptoms import Cause

_FAULTS = {
    Cause.SILENT: "has stopped reporting",
    Cause.ABSURD: "reports impossible values",
    Cause.STUCK: "is stuck at one value",
    Cause.BIASED: "disagrees with the other sensors",
    Cause.NOISY: "has become noisy",
}
DRIFT_OVER = "The plant is back within what the model was trained on."
ACCEPTED = "An operator accepted the present behaviour as normal."


def sensor_fault(name: str, cause: Cause) -> str:
    if cause == Cause.NONE:
        return f"{name} reads soundly again and is back in use."
    return f"{name} {_FAULTS[cause]}. It is left out, and estimated if the others allow."


def anomaly(sensors: Sequence[str], jolted: bool) -> str:
    what = "changing faster than in training" if jolted else "out of line with training"
    return f"The plant is behaving unusually: {_subject(sensors)} {what}."


def anomaly_over(blamed: bool, settled: bool) -> str:
    if blamed:
        return "The unusual readings came from a faulty sensor, which is now left out."
    if settled:
        return "The unusual behaviour has stopped, but the plant is still outside its training."
    return "The unusual behaviour has stopped."


def drift(sensors: Sequence[str], strayed: bool) -> str:
    if strayed:
        what = f"True readings show that {_subject(sensors)} estimated out of tolerance"
    else:
        what = f"The plant has settled outside its training: {_subject(sensors)} most changed"
    return f"{what}. Retrain with recent history."


def _subject(names: Sequence[str]) -> str:
    """
    >>> _subject(["flow"]), _subject(["flow", "level", "speed"])
    ('flow is', 'flow, level and speed are')
    """
    *others, last = names
    return f"{', '.join(others)} and {last} are" if others else f"{last} is"
