"""Each sensor's tolerance, from the options and the sheet."""

import re

import numpy as np

from edge.errors import InputError
from edge.sensor import Sensor
from trainer.columns import named
from trainer.dataset.options import Options
from trainer.examples import Examples
from trainer.history.table import History

DEFAULT = "30%"


def tolerances(examples: Examples, options: Options) -> np.ndarray:
    """[N] in each sensor's unit. Where none is asked for, a retraining keeps the old one."""
    old = options.previous.virtual if options.previous else ()
    limits = {sensor.name: repr(sensor.tolerance) for sensor in old if sensor.tolerance}
    limits |= asked_limits(examples.history, options)
    pairs = zip(examples.history.names, examples.spreads, strict=True)
    return np.array([_in_unit(limits.get(name, DEFAULT), spread) for name, spread in pairs])


def asked_limits(history: History, options: Options) -> dict[str, str]:
    """From weakest to strongest: one for all sensors, the sheet's, one for a glob."""
    old = options.previous.virtual if options.previous else ()
    names = [*history.names, *(sensor.name for sensor in old)]
    given = [text.rpartition("=") for text in options.tolerance]
    limits = {name: limit for glob, _, limit in given if not glob for name in names}
    limits |= {name: c.tolerance for name, c in history.choices.items() if c.tolerance}
    for glob, _, limit in given:
        _in_unit(limit, 1.0)  # a mistake is told even if a stronger limit hides it
        if glob:
            limits |= dict.fromkeys(named(history, [glob], "--tolerance", names), limit)
    return limits


def carried_tolerance(sensor: Sensor, limit: str | None) -> float | None:
    """Without true readings there is no spread, so a limit in percent changes nothing."""
    return sensor.tolerance if limit is None or "%" in limit else _in_unit(limit, 1.0)


def _in_unit(limit: str, spread: float) -> float:
    """
    >>> _in_unit("0.5", 4.0), _in_unit("25 %", 4.0)
    (0.5, 1.0)
    """
    found = re.fullmatch(r"\s*(\d*\.?\d+(?:[eE][-+]?\d{1,2})?)\s*(%?)\s*", limit)
    if not found or not float(found[1]):
        raise InputError(f'--tolerance "{limit}": give a number above 0, such as "0.5" or "30%"')
    return float(found[1]) * (float(spread) / 100 if found[2] else 1)
