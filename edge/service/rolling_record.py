"""`record.rolling`: the running gateway keeps the readings of its recent frames, for retraining.

A frame holds only what was reported, after echoes of estimates have been taken out, so no estimate
or stand-in is ever recorded. Nor is what an asset sends while it is muted. Faulty readings are
recorded as they came: `train --from` finds them again by replaying the bundle.

Rows wait in memory for a few minutes, and a thread then appends them to the day's file. See
`edge.rolling_files` for the files.
"""

import time
from array import array
from math import inf, nan
from threading import Thread

import numpy as np

from edge.config.settings import Config
from edge.engine.agreement import YEAR_1971
from edge.engine.records import Frames
from edge.mqtt.stats import Stats, log
from edge.rolling_files import RollingFiles, Rows
from edge.service.pipeline import Pipeline
from edge.service.tuning import ServiceSettings

CLOCK_STEP = 1.0  # seconds; a smaller change of the wall clock is jitter or slewing


class RollingRecord:
    """Records what `pipeline` takes in, if `config.record` says so."""

    def __init__(
        self, config: Config, pipeline: Pipeline, stats: Stats, settings: ServiceSettings
    ) -> None:
        self._stats, self._settings = stats, settings
        self._thread: Thread | None = None
        self._due = inf  # the arrival time at which the waiting rows are to be written
        self._clear()
        self.follow(config, pipeline)

    def follow(self, config: Config, pipeline: Pipeline) -> None:
        """Changes to another pipeline, and to a new file, since the sensors may be others."""
        self._start_writing()
        record, inputs = config.record, pipeline.bundle.inputs
        if not (record.rolling and record.folder):
            return
        self._pipeline, pipeline.observer = pipeline, self
        self._files = RollingFiles(record.folder, config.name, int(record.megabytes * 1e6))
        self._names = [sensor.name for sensor in inputs]
        self._steady = np.array([not sensor.awaited for sensor in inputs])
        self._steady[len(pipeline.bundle.physical) :] = False
        self._changed_while_muted: dict[str, np.ndarray] = {}  # steady sensors' values, by asset
        log.info("keeping up to %g MB of readings in %s", record.megabytes, record.folder)

    def add_frames(self, frames: Frames) -> None:
        pipeline = self._pipeline
        framer, readings = pipeline.framer, frames.readings
        for row, when, values in zip(
            frames.assets.tolist(), frames.times.tolist(), readings, strict=True
        ):
            asset = pipeline.assets.names[row]
            if pipeline.muted(row):
                held = self._changed_while_muted.get(asset, nan)
                changed = self._steady & ~np.isnan(values)
                self._changed_while_muted[asset] = np.where(changed, values, held)
                continue
            if asset in self._changed_while_muted:  # such a sensor may not report again for days
                values = np.where(np.isnan(values), self._changed_while_muted.pop(asset), values)
            by_gateway = not pipeline.timed(asset)
            if not by_gateway and when < YEAR_1971:  # the device counts from its own start
                age = (framer.present(row, pipeline.now) or when) - when
                when, by_gateway = pipeline.now + framer.wall_ahead - age, True
            self._add(asset, when, values, framer.wall_ahead if by_gateway else nan, late=False)

    def add_late(self, row: int, when: float, column: int, value: float) -> None:
        """Takes a reading that arrived after its frame had gone, as a laboratory's does."""
        if not self._pipeline.muted(row):
            values = np.full(len(self._names), nan)
            values[column] = value
            self._add(self._pipeline.assets.names[row], when, values, nan, late=True)

    def write_if_due(self) -> None:
        if not self._assets or (self._thread and self._thread.is_alive()):
            return
        if self._pipeline.now >= self._due or len(self._values) >= self._settings.record_values:
            self._start_writing()

    def close(self) -> None:
        """Writes what is waiting, and returns once it is on disk."""
        self._start_writing()
        if self._thread:
            self._thread.join()

    def _add(
        self, asset: str, when: float, values: np.ndarray, wall_ahead: float, *, late: bool
    ) -> None:
        """`wall_ahead` is the wall clock's lead over arrival time, if that clock gave `when`."""
        if len(self._values) >= 2 * self._settings.record_values:
            self._stats.drop("record", "the disk is too slow for the rolling record")
            return
        if not self._assets:
            self._due = self._pipeline.now + self._settings.record_interval
        self._assets.append(asset)
        self._stamps.extend((when, wall_ahead, late))
        self._values.frombytes(values.tobytes())

    def _clear(self) -> None:
        self._assets: list[str] = []
        self._stamps, self._values = array("d"), array("d")

    def _start_writing(self) -> None:
        if not self._assets:
            return
        times, wall_ahead, late = np.frombuffer(self._stamps).reshape(-1, 3).T
        # A Pi has no battery for its clock, which is set some time after it boots.
        steps = self._pipeline.framer.wall_ahead - wall_ahead
        times = np.where(np.abs(steps) > CLOCK_STEP, times + steps, times)
        readings = np.frombuffer(self._values).reshape(len(times), -1)
        rows = Rows(self._names, times, self._assets, late > 0, readings)
        self._clear()
        self._thread = Thread(target=self._write, args=[self._thread, self._files, rows])
        self._thread.start()

    def _write(self, previous: Thread | None, files: RollingFiles, rows: Rows) -> None:
        if previous:
            previous.join()
        try:
            files.append(rows, time.time())
        except OSError as error:
            cause = f"{files.folder}: cannot write the rolling record: {error.strerror}"
            self._stats.warn("record_file", cause)
