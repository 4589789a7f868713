"""Replay: runs the gateway's engine over recorded readings (a history), as if they were live.

The engine applies a bundle, the models that training wrote, and gives estimates and alarms.
"""

from collections.abc import Iterator
from dataclasses import fields, replace

import numpy as np

from edge.bundle import Bundle
from edge.engine.engine import Engine
from edge.engine.records import Frames, Results
from edge.errors import InputError
from edge.sensor import Sensor
from trainer.dataset.allocator import reuse_freed_memory
from trainer.dataset.threads import one_blas_thread
from trainer.history.table import History, Note

# Enough rows to spread the overhead of a call, and few enough for its arrays to stay in the cache.
BATCH_ROWS = 512


def replay_batches(
    bundle: Bundle, history: History, engine: Engine | None = None
) -> Iterator[Results]:
    """The results in the history's row order. Sensors are matched by name."""
    reuse_freed_memory()
    engine = engine or engine_for(bundle, history)
    for start in range(0, len(history.times), BATCH_ROWS):
        rows = slice(start, start + BATCH_ROWS)
        times = history.times[rows]
        readings = readings_of(bundle.inputs, history, rows)
        yield engine.step(Frames(history.assets[rows], times, times, readings))


def engine_for(bundle: Bundle, history: History) -> Engine:
    """A new engine. A history read with `--missing none` keeps its well-known codes as readings."""
    literal = {sensor.name for sensor in history.sensors if not sensor.infer_missing}
    physical, virtual = (
        tuple(replace(s, infer_missing=False) if s.name in literal else s for s in sensors)
        for sensors in (bundle.physical, bundle.virtual)
    )
    engine = Engine(replace(bundle, physical=physical, virtual=virtual), len(history.asset_names))
    for asset, name in enumerate(history.asset_names):
        engine.assign(asset, name)
    return engine


@one_blas_thread()
def replay(bundle: Bundle, history: History) -> Results:
    """One row per row of the history, with the columns of `bundle.sensors`."""
    return join(list(replay_batches(bundle, history)))


def replay_notes(bundle: Bundle, history: History) -> tuple[Note, ...]:
    """The history's data warnings, and one more if it lacks the dates that the bundle needs."""
    if history.timed or not any(len(estimator.harmonics) for estimator in bundle.estimators):
        return history.notes
    problem = "the bundle uses the time of day, but these readings have no dates"
    action = "taken to start at midnight UTC, so estimates may be off"
    return (*history.notes, Note("", problem, action))


def with_sensors_of(bundle: Bundle, history: History) -> History:
    """The history with exactly the bundle's sensors as columns; a missing one is all NaN."""
    if not 0.8 < history.period / bundle.period < 1.25:
        raise InputError(
            f"the history's period is {history.period:g} s and the bundle's is "
            f"{bundle.period:g} s; give the files or the data frame themselves"
        )
    present = {*history.names, *(sensor.name for sensor in history.constant)}
    absent = [sensor.name for sensor in bundle.physical if sensor.name not in present]
    notes = (Note(name, "is in the bundle but not here", "taken as silent") for name in absent)
    return replace(
        history,
        sensors=bundle.inputs,
        readings=readings_of(bundle.inputs, history, slice(None)),
        period=bundle.period,
        constant=(),
        notes=(*history.notes, *notes),
    )


def join(batches: list[Results]) -> Results:
    """Consecutive batches as one."""
    arrays = {
        field.name: np.concatenate([getattr(batch, field.name) for batch in batches])
        for field in fields(Results)
        if field.name != "events" and getattr(batches[0], field.name) is not None
    }
    return Results(**arrays, events=[event for batch in batches for event in batch.events])


def readings_of(sensors: tuple[Sensor, ...], history: History, rows: slice) -> np.ndarray:
    """[rows, len(sensors)], with NaN for a sensor that the history lacks."""
    column_of = {name: column for column, name in enumerate(history.names)}
    present = [i for i, sensor in enumerate(sensors) if sensor.name in column_of]
    given = history.readings[rows]
    readings = np.full((len(given), len(sensors)), np.nan)
    readings[:, present] = given[:, [column_of[sensors[i].name] for i in present]]
    constants = {sensor.name: sensor.mean for sensor in history.constant}
    for column, sensor in enumerate(sensors):
        if sensor.name in constants:
            readings[:, column] = constants[sensor.name]
    return readings
