"""`softgauge-edge record`: mapped readings into files that `softgauge train` reads.

Each run and each day (UTC) has a file of its own, so nothing is ever overwritten, and a power cut
can damage only the last line of one. At the cap the recording stops; it never deletes anything.
"""

import csv
import io
import time
from array import array
from collections.abc import Mapping
from contextlib import closing
from itertools import count
from math import isfinite, isnan, nan
from pathlib import Path

import orjson

from edge.bundle import load_bundle
from edge.config.inputs import SensorSettings
from edge.config.settings import Config, load_config
from edge.config.topics import level
from edge.engine.records import UNAVAILABLE
from edge.engine.roles import roles_by_profile
from edge.engine.sources import NO_SENDER, Sender
from edge.errors import InputError
from edge.events import iso_time
from edge.mqtt.lookup import MAX_SENSORS, SensorLookup
from edge.mqtt.sparkplug.sampling import IsVirtual
from edge.mqtt.stats import Stats, log
from edge.mqtt.values import Rejected, brief
from edge.service.admission import Admission
from edge.service.dating import Dating
from edge.service.echoes import EchoDetector, Origin, as_sent
from edge.service.listener import Listener
from edge.service.tuning import DEFAULT_SETTINGS, ServiceSettings

HEADER = b"time,asset,sensor,value\r\n"
# Rows are written at this age or this size: what a power cut can lose, and what memory holds.
FLUSH_SECONDS = 5.0
FLUSH_BYTES = 1 << 16
FORMULA = ("=", "+", "-", "@")  # how a cell starts that a spreadsheet would run
HELD_READINGS = 100  # of one sensor, while they may be echoes; this bounds the memory

Row = tuple[str, str, str, float]  # as in HEADER


class Recorder:
    """Buffers readings as CSV rows, which `flush` appends to the day's file in `folder`.

    It is `full` once the folder's recordings reach `cap` bytes. `names` are the sensors' by column,
    and `assets` is how many assets it admits. `sensors` holds their settings, such as scales.

    Estimates that come back on an input topic are left out. A reading that may be one is held until
    the sensor's later readings show what it is.
    """

    def __init__(
        self,
        folder: Path,
        cap: int,
        names: list[str],
        assets: int,
        sensors: Mapping[str, SensorSettings] | None = None,
        settings: ServiceSettings = DEFAULT_SETTINGS,
    ) -> None:
        self.readings = 0
        self.full = False
        self.unwritten = io.StringIO()
        self.stats = Stats()
        self._folder = folder
        self._names = names
        self._sensors = sensors or {}
        self._asset_limit = assets
        self._admission = Admission(assets, settings)
        self._dating = Dating(self._write, self.stats, settings.clocks)
        self._detector = EchoDetector(settings.echoes)
        self._positions: dict[str, int] = {}  # of the sensors that a gateway has estimated
        self._held: dict[tuple[str, str], list[tuple[Row, Origin]]] = {}  # by asset and sensor
        self._rows = csv.writer(self.unwritten)
        self._day = ""
        self._file: Path | None = None
        folder.mkdir(parents=True, exist_ok=True)
        self._room = cap - sum(file.stat().st_size for file in folder.glob("readings-*.csv"))

    def add(
        self,
        asset: str,
        timestamp: float | None,
        columns: list[int],
        values: list[float],
        sender: Sender = NO_SENDER,
    ) -> None:
        if asset not in self._admission.assets:
            _check_name(asset)
        if replaced := self._admission.hear(asset, columns, time.monotonic()):
            self._dating.finish(replaced)
            self._detector.forget(replaced)
            for name in self._positions:
                self._release(replaced, name)
        self._admission.assets[asset].timed |= timestamp is not None
        if timestamp is None:
            self._write(asset, time.time(), columns, values)
        else:
            self._dating.add(asset, timestamp, columns, values, sender)

    def add_historical(
        self, asset: str, seconds: float, columns: list[int], values: list[float]
    ) -> None:
        """Take readings that are marked as old, and so say nothing about the asset's clock."""
        if asset not in self._admission.assets:
            raise Rejected("historical", f"{brief(asset)} has sent no present reading")
        self._write(asset, seconds, columns, values)

    def _write(self, asset: str, seconds: float, columns: list[int], values: list[float]) -> None:
        when = iso_time(seconds)
        for column, value in zip(columns, values, strict=True):
            if (name := self._names[column]).startswith(FORMULA):
                self.stats.drop("sensor_name", f"{name!r} would be a formula; give it an alias")
            elif name in self._positions and isfinite(value):
                self._add_unless_echo((when, asset, name, value))
            elif not isnan(value):  # with no row, the last value holds in training as it does live
                text = "unavailable" if value == UNAVAILABLE else value
                self._rows.writerow((when, asset, name, text))

    def timed(self, asset: str) -> bool:
        return asset in self._admission.assets and self._admission.assets[asset].timed

    def set_availability(self, asset: str, columns: list[int], values: list[float]) -> None:
        """Only an outage is recorded: training holds the last value by itself."""
        if UNAVAILABLE in values:
            self.add(asset, None, columns, values)

    def hear_frame(self, asset: str, payload: bytes) -> None:
        """Note the estimates in a message that a gateway published on the asset's `readings`."""
        if asset not in self._admission.assets and len(self._detector) >= self._asset_limit:
            return
        try:
            frame = orjson.loads(payload)
            values, bands = frame["values"], frame["bands"]
            for name in bands.keys() - self._positions.keys():
                if len(self._positions) < MAX_SENSORS:
                    self._positions[name] = len(self._positions)
            numbers = (each.get(name) for name in self._positions for each in (values, bands))
            row = array("f", [nan if number is None else number for number in numbers])
        except (ValueError, LookupError, TypeError, AttributeError):
            self.stats.drop("malformed", f"{brief(asset)}: a gateway's readings could not be read")
        else:
            self._detector.published(asset, row)

    def close(self) -> None:
        """Write all that is buffered or held."""
        for asset in self._admission.assets:
            self._dating.finish(asset)
        for asset, name in list(self._held):
            self._release(asset, name)
        self.flush()

    def flush(self) -> None:
        self._dating.expire()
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

    def _add_unless_echo(self, row: Row) -> None:
        _, asset, name, value = row
        position, sent = self._positions[name], as_sent(value, self._sensors.get(name))
        origin = self._detector.origin(asset, position, name, sent)
        held = self._held.setdefault((asset, name), [])
        held.append((row, origin))
        real = origin is Origin.SENSOR and not self._detector.warming_up(asset, position)
        if real or origin is Origin.ECHO or len(held) == HELD_READINGS:
            self._release(asset, name)

    def _release(self, asset: str, name: str) -> None:
        """Write the sensor's held readings, or drop them, as the last of them suggests."""
        held = self._held.pop((asset, name), [])
        if held and held[-1][1] in (Origin.SUSPECTED, Origin.ECHO):
            self.stats.drops["echo"] += len(held)
        else:
            self._rows.writerows(row for row, _ in held)

    def _todays_file(self) -> Path:
        day = iso_time(time.time())[:10]
        if day != self._day or not self._file:
            files = (self._folder / f"readings-{day}-{run:02}.csv" for run in count(1))
            self._day, self._file = day, next(file for file in files if not file.exists())
        return self._file


def _check_name(name: str) -> None:
    try:
        if level(name).startswith(FORMULA):
            raise ValueError(f"{name!r} would be a formula in a spreadsheet")
    except ValueError as problem:
        raise Rejected("asset_name", f"the asset {problem}") from None


def _virtual_sensors(config: Config, names: list[str]) -> IsVirtual | None:
    """Those of the configured bundle, whose values in a Sparkplug birth are not measurements."""
    if not (config.sparkplug_inputs and config.bundle):
        return None
    try:
        bundle = load_bundle(config.bundle)
    except InputError as error:  # the recording may be for the first bundle
        log.warning("%s; so no sensor is known to be virtual", error)
        return None
    columns = {sensor.name: column for column, sensor in enumerate(bundle.inputs)}
    roles = roles_by_profile(bundle)
    return lambda asset, column: columns.get(names[column]) in roles[bundle.profile(asset)].virtual


def record(file: Path, seconds: float) -> int:
    """Record for `seconds`, or until a signal or the cap stops it. Returns the exit status."""
    config = load_config(file)
    folder = config.record.folder
    assert folder
    lookup = SensorLookup((), config.sensors, grows=True)
    cap = int(config.record.megabytes * 1e6)
    try:
        recorder = Recorder(folder, cap, lookup.names, config.limits.assets, config.sensors)
    except OSError as error:
        raise InputError(f"{file}: record.folder: {folder}: {error.strerror}") from None
    log.info("recording to %s", folder)
    began = flushed = time.monotonic()
    try:
        listener = Listener(
            config,
            lookup,
            None,
            recorder,
            recorder.stats,
            recorder.hear_frame,
            recorder.add_historical,
            may_ask=True,
            is_virtual=_virtual_sensors(config, lookup.names),
        )
        with closing(listener.run()) as times:
            for now in times:
                if now > flushed + FLUSH_SECONDS or recorder.unwritten.tell() > FLUSH_BYTES:
                    flushed = now
                    recorder.flush()
                if recorder.full or now > began + seconds:
                    break
        recorder.close()
    except OSError as error:
        log.error("%s: %s; the recording has stopped", folder, error.strerror)
        return 1
    if echoes := recorder.stats.drops["echo"]:
        log.info("left out %d readings that were a gateway's estimates", echoes)
    log.info("recorded %d readings of %d sensors", recorder.readings, len(lookup.names))
    if recorder.full:
        log.warning("%s has reached record.megabytes, so the recording has stopped", folder)
    return int(recorder.full or not recorder.stats.counts["connections"])
