"""`softgauge-edge record`: mapped readings into files that `softgauge train` reads.

Each run and each day (UTC) has a file of its own, so nothing is ever overwritten, and a power cut
can damage only the last line of one. At the cap the recording stops; it never deletes anything.
"""

import csv
import io
import time
from contextlib import closing
from itertools import count
from math import isnan
from pathlib import Path

from edge.config.settings import load_config
from edge.config.topics import level
from edge.engine.records import UNAVAILABLE
from edge.errors import InputError
from edge.events import iso_time
from edge.mqtt.lookup import SensorLookup
from edge.mqtt.stats import Stats, log
from edge.mqtt.values import Rejected
from edge.service.listener import Listener

HEADER = b"time,asset,sensor,value\r\n"
# Rows are written at this age or this size: what a power cut can lose, and what memory holds.
FLUSH_SECONDS = 5.0
FLUSH_BYTES = 1 << 16
FORMULA = ("=", "+", "-", "@")  # how a cell starts that a spreadsheet would run


class Recorder:
    """Buffers readings as CSV rows, which `flush` appends to the day's file in `folder`.

    It is `full` once the folder's recordings reach `cap` bytes. `names` are the sensors' by column,
    and `assets` is how many assets it admits.
    """

    def __init__(self, folder: Path, cap: int, names: list[str], assets: int) -> None:
        self.readings = 0
        self.full = False
        self.unwritten = io.StringIO()
        self.stats = Stats()
        self._folder = folder
        self._names = names
        self._asset_limit = assets
        self._assets: dict[str, bool] = {}  # whether each one's payloads have carried a time
        self._rows = csv.writer(self.unwritten)
        self._day = ""
        self._file: Path | None = None
        folder.mkdir(parents=True, exist_ok=True)
        self._room = cap - sum(file.stat().st_size for file in folder.glob("readings-*.csv"))

    def add(
        self, asset: str, timestamp: float | None, columns: list[int], values: list[float]
    ) -> None:
        if asset not in self._assets:
            self._admit(asset)
        self._assets[asset] |= timestamp is not None
        when = iso_time(time.time() if timestamp is None else timestamp)
        for column, value in zip(columns, values, strict=True):
            if (name := self._names[column]).startswith(FORMULA):
                self.stats.drop("sensor_name", f"{name!r} would be a formula; give it an alias")
            elif not isnan(value):  # with no row, the last value holds in training as it does live
                text = "unavailable" if value == UNAVAILABLE else value
                self._rows.writerow((when, asset, name, text))

    def timed(self, asset: str) -> bool:
        return self._assets.get(asset, False)

    def set_availability(self, asset: str, columns: list[int], values: list[float]) -> None:
        """Only an outage is recorded: training holds the last value by itself."""
        if UNAVAILABLE in values:
            self.add(asset, None, columns, values)

    def flush(self) -> None:
        lines = self.unwritten.getvalue().encode()
        self.unwritten.seek(0)
        self.unwritten.truncate()
        room = max(0, self._room - len(HEADER))
        if len(lines) > room:
            self.full = True
            lines = lines[: lines.rfind(b"\n", 0, room) + 1]
        if lines:
            with self._todays_file().open("ab") as stream:
                self._room -= stream.write(lines if stream.tell() else HEADER + lines)
            self.readings += lines.count(b"\n")

    def _admit(self, asset: str) -> None:
        try:
            if level(asset).startswith(FORMULA):
                raise ValueError(f"{asset!r} would be a formula in a spreadsheet")
        except ValueError as problem:
            raise Rejected("asset_name", f"the asset {problem}") from None
        if len(self._assets) == self._asset_limit:
            raise Rejected("asset_limit", f'no room for {asset!r}; see "limits" and "assets"')
        self._assets[asset] = False

    def _todays_file(self) -> Path:
        day = iso_time(time.time())[:10]
        if day != self._day or not self._file:
            files = (self._folder / f"readings-{day}-{run:02}.csv" for run in count(1))
            self._day, self._file = day, next(file for file in files if not file.exists())
        return self._file


def record(file: Path, seconds: float) -> int:
    """Record for `seconds`, or until a signal or the cap stops it. Returns the exit status."""
    config = load_config(file)
    folder = config.record.folder or (config.state_folder or file.parent) / "recording"
    lookup = SensorLookup((), config.sensors, grows=True)
    cap = int(config.record.megabytes * 1e6)
    try:
        recorder = Recorder(folder, cap, lookup.names, config.limits.assets)
    except OSError as error:
        raise InputError(f"{file}: record.folder: {folder}: {error.strerror}") from None
    log.info("recording to %s", folder)
    began = flushed = time.monotonic()
    try:
        with closing(Listener(config, lookup, None, recorder, recorder.stats).run()) as times:
            for now in times:
                if now > flushed + FLUSH_SECONDS or recorder.unwritten.tell() > FLUSH_BYTES:
                    flushed = now
                    recorder.flush()
                if recorder.full or now > began + seconds:
                    break
        recorder.flush()
    except OSError as error:
        log.error("%s: %s; the recording has stopped", folder, error.strerror)
        return 1
    log.info("recorded %d readings of %d sensors", recorder.readings, len(lookup.names))
    if recorder.full:
        log.warning("%s has reached record.megabytes, so the recording has stopped", folder)
    return int(recorder.full or not recorder.stats.counts["connections"])
