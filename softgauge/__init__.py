"""Softgauge from Python: what the `softgauge` command does, on files or data frames.

    training = softgauge.train("history.csv", tolerance="25%", keep="flow")
    training.save("bundle")
    results = softgauge.replay(softgauge.load("bundle"), new_readings)

A mistake in an argument or in the data raises `InputError`. The trainer's libraries are imported
only by the functions that need them, so `load` works on a gateway too.
"""

from __future__ import annotations

import os
import sys
import warnings
from contextlib import contextmanager
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeAlias

from edge.errors import InputError, missing_extra, suggestion

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from edge.bundle import Bundle
    from trainer.dataset.options import Globs, Method, Regressor, Tolerances
    from trainer.history.files.load import Source
    from trainer.history.options import ReadOptions
    from trainer.history.table import History
    from trainer.train import Training

    Readings: TypeAlias = "History | Source | Sequence[Source]"
    Trained: TypeAlias = "Bundle | Training | str | os.PathLike[str]"

__all__ = ["InputError", "load", "read_history", "replay", "train"]


@contextmanager
def _needs_trainer() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(missing_extra(error.name, "trainer"), name=error.name) from error


@_needs_trainer()
def read_history(source: Source | Sequence[Source], **reading: Any) -> History:
    """A file, a folder, a pandas or Polars frame, or a list of them, as one table of frames.

    `reading` takes the reading options of the command line: `timezone`, `period`, `header_rows`,
    `time_column`, `time_format`, `name_column`, `value_column`, `unit_column`, `quality_column`,
    `asset_column`, `asset_files`, `dates`, `decimal`, `encoding`, `missing`, `exclude` and `sheet`.
    The result's `notes` say what was left out, changed or guessed.
    """
    return _history(source, reading)


@_needs_trainer()
def train(
    history: Readings,
    *,
    tolerance: Tolerances = None,
    physical: int | str | None = None,
    keep: Globs = None,
    emulate: Globs = None,
    ignore: Globs = None,
    method: Method = "refined",
    regressor: Regressor = "ann",
    previous: Trained | None = None,
    seed: int = 0,
    spares: bool = True,
    scheduler: str | None = None,
    **reading: Any,
) -> Training:
    """Finds the sensors that must stay physical, and fits a model of the others.

    The options are those of `softgauge train`, with `previous` for `--from` and `spares=False` for
    `--no-spares`; `reading` is as for `read_history`. The result has `bundle`, `decisions()` and
    `save(folder)`.
    """
    from trainer import train as pipeline
    from trainer.fleet.workers import workers_at
    from trainer.history.fleet import read_fleet
    from trainer.history.table import History

    old = None if previous is None else _bundle(previous)
    options = pipeline.Options(
        tolerance, physical, keep, emulate, ignore, method, regressor, old, seed, spares=spares
    )
    with workers_at(scheduler) as workers:
        if isinstance(history, History):
            return pipeline.train(_history(history, reading, old), options, workers=workers)
        fleet = read_fleet(history, _read_options(reading, old), workers.map)
        return pipeline.train(fleet, options, workers=workers)


def load(folder: str | os.PathLike[str]) -> Bundle:
    """The bundle that `softgauge train`, or a training's `save`, wrote to `folder`."""
    from edge.bundle import load_bundle

    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"bundle: give a bundle or its folder, not {type(folder).__name__}")
    return load_bundle(os.fspath(folder))


@_needs_trainer()
def replay(
    bundle: Trained,
    readings: Readings,
    *,
    events: bool = False,
    shadow: bool = False,
    **reading: Any,
) -> Any:
    """Runs the gateway's engine over `readings`, and returns the table of `softgauge replay`.

    The table is a pandas frame if `readings` is one, and otherwise a Polars frame. With `events`
    or `shadow` the result is a tuple, in which the table is followed by a list of the events, as
    the gateway would publish them, or by a frame of each asset's errors against true readings.
    `reading` is as for `read_history`. Whatever was wrong with the data is issued as a warning.
    """
    from trainer.export.results import replay_tables
    from trainer.replay import replay_notes

    loaded = _bundle(bundle)
    history = _history(readings, reading, loaded)
    for note in replay_notes(loaded, history):
        warnings.warn(f"{note.subject} {note.problem}; {note.action}".strip(), stacklevel=3)
    fleet = len(history.asset_names) > 1 or bool(reading.get("asset_files"))
    replayed = replay_tables(loaded, history, fleet)
    frames: list[Any] = [replayed.table, replayed.shadow]
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(readings, pandas.DataFrame):
        # Column by column, because Polars' own conversion needs pyarrow.
        frames = [pandas.DataFrame({c.name: c.to_numpy() for c in frame}) for frame in frames]
        if history.timed:
            frames[0]["time"] = frames[0]["time"].dt.tz_localize("UTC")
    more = [replayed.events] * bool(events) + frames[1:] * bool(shadow)
    return (frames[0], *more) if more else frames[0]


def _bundle(given: Any) -> Bundle:
    from edge.bundle import Bundle
    from trainer.train import Training

    if isinstance(given, Training):
        return given.bundle
    return given if isinstance(given, Bundle) else load(given)


def _history(source: Any, reading: dict[str, Any], bundle: Bundle | None = None) -> History:
    """With a bundle, the history has exactly its sensors."""
    from trainer.history import read
    from trainer.history.table import History
    from trainer.replay import with_sensors_of

    if not isinstance(source, History):
        return read.read_history(source, _read_options(reading, bundle))
    if reading:
        _read_options(reading, None)
        raise InputError(f"{min(reading)}: this history is already read; give it to read_history")
    return with_sensors_of(bundle, source) if bundle else source


def _read_options(reading: dict[str, Any], bundle: Bundle | None) -> ReadOptions:
    from trainer.history.options import ReadOptions
    from trainer.train import Options

    internal = {"sensors", "physical", "physical_by_asset"}
    known = {field.name for field in fields(ReadOptions)} - internal
    for name in reading.keys() - known:
        hint = suggestion(name, known | {field.name for field in fields(Options)} - {name})
        raise InputError(f"{name}: no such option{hint}")
    options = ReadOptions(**reading)
    return options.for_bundle(bundle) if bundle else options
