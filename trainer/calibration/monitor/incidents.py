"""The stretches of a history that the monitor took for incidents, described for the user."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from edge.events import iso_time
from trainer.dataset.prepare import Dataset


@dataclass(frozen=True)
class Incident:
    """A stretch of the history that is unlike all the rest, and that the monitor did not learn."""

    asset: str  # empty unless the history has several
    start: float
    end: float
    sensor: str  # the one that was furthest from its level just before
    option: str  # what leaves it out of a training; empty if the history has no dates


def incidents(
    dataset: Dataset, physical: np.ndarray, suspect: np.ndarray, *, named: bool
) -> Iterator[Incident]:
    """One for each run of `suspect` rows. If `named`, each says which asset it belongs to."""
    history, rows = dataset.history, np.flatnonzero(suspect)
    breaks = (np.diff(rows) > 1) | (np.diff(history.assets[rows]) != 0)
    for stretch in np.split(rows, np.flatnonzero(breaks) + 1) if rows.size else ():
        start, end = history.times[stretch[[0, -1]]].tolist()
        scores = np.nan_to_num(dataset.channels[np.ix_(stretch, physical)])
        sensor = history.names[physical[np.abs(scores - scores[0]).max(axis=0).argmax()]]
        asset = history.asset_names[history.assets[stretch[0]]] * named
        span = f"{asset}=" * named + f"{iso_time(start)}..{iso_time(end)}"
        yield Incident(asset, start, end, sensor, f"--exclude {shlex.quote(span)}" * history.timed)
