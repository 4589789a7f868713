import gzip
import shutil
from dataclasses import replace
from math import inf, nan
from types import SimpleNamespace

import numpy as np
import pytest

from edge import rolling_files
from edge.config.settings import Config, Limits, Recording
from edge.engine.sources import Sender
from edge.mqtt.stats import Stats
from edge.rolling_files import RollingFiles, Rows
from edge.service.pipeline import Pipeline
from edge.service.record import Recorder
from edge.service.rolling_record import RollingRecord
from edge.service.tuning import DEFAULT_SETTINGS
from testbed.daemon import Daemon
from tests.examples import names
from trainer.history.options import ReadOptions
from trainer.history.read import read_history

START, PERIOD = 1.8e9, 60.0
READINGS = "softgauge/shed/pump/readings"


def read(*paths, bundle=None):
    options = ReadOptions(timezone="UTC")
    return read_history(list(paths), options.for_bundle(bundle) if bundle else options)


def some_rows(first, count, sensors=("air", "flow"), asset="pump"):
    readings = np.random.default_rng(first).normal(20, 1, (count, len(sensors))).round(3)
    times = START + PERIOD * np.arange(first, first + count)
    return Rows(list(sensors), times, [asset] * count, np.zeros(count, bool), readings)


class Site:
    """A pipeline with a rolling record, and one asset that sends a frame each period."""

    def __init__(self, folder, bundle, rows, wall=START):
        self.pipeline, self.rows, self.sent = Pipeline(bundle, Limits(), 0.0), rows, 0
        self.pipeline.set_wall_clock(wall)
        self.config = Config((), record=Recording(folder, rolling=True))
        self.record = RollingRecord(self.config, self.pipeline, Stats(), DEFAULT_SETTINGS)

    def send(self, count, stamps_from=None):
        pipeline = self.pipeline
        for index in range(self.sent, self.sent + count):
            pipeline.now = index * PERIOD
            values = [self.rows[index][sensor.name] for sensor in pipeline.bundle.physical]
            stamp = None if stamps_from is None else stamps_from + pipeline.now
            pipeline.add("pump", stamp, list(range(len(values))), values, Sender("plant"))
            while pipeline.framer:
                pipeline.step()
        self.sent += count


def test_it_holds_the_true_readings_alone_through_a_new_bundle_and_a_restart(
    tmp_path, broker, peer, bundle, bundle_path, other_bundle_path, rows
):
    first, echoed = bundle.physical[0].name, bundle.virtual[-1].name
    sent = [dict(row) for row in rows[:90]]
    sent[20][first] = "unavailable"

    def send(start, stop):
        for index in range(start, stop):
            earlier = peer.heard(READINGS)
            echo = {echoed: earlier[-1]["values"][echoed]} if start < index < 30 else {}
            peer.publish("plant/pump", sent[index] | echo)
            peer.wait(READINGS, index + 1)

    with Daemon(tmp_path, broker, bundle_path, record={"rolling": True}) as daemon:
        peer.wait("softgauge/shed/status")
        send(0, 30)
        daemon.reload(bundle=str(other_bundle_path))
        daemon.says("reloaded /")
        send(30, 60)
        assert daemon.stop() == 0
        daemon.start()
        peer.wait("softgauge/shed/status", 3)
        send(60, 90)
        assert daemon.stop() == 0
    expected = np.array([[row[name] for name in names(bundle.physical)] for row in rows[:90]])
    expected[20, 0] = inf
    history = read(*tmp_path.glob("recording/*"), bundle=bundle)
    assert history.asset_names == ("pump",)
    assert history.times.tolist() == [row["time"] for row in sent]
    np.testing.assert_array_equal(history.readings[:, : len(bundle.physical)], expected)
    assert np.isnan(history.readings[:, len(bundle.physical) :]).all()
    assert read(tmp_path / "recording").names == names(bundle.physical)


def test_nothing_is_recorded_unless_asked(tmp_path, broker, peer, bundle_path, rows):
    with Daemon(tmp_path, broker, bundle_path) as daemon:
        peer.wait("softgauge/shed/status")
        peer.publish("plant/pump", rows[0])
        peer.wait(READINGS)
        assert daemon.stop() == 0
    assert not (tmp_path / "recording").exists()


def test_frames_are_written_after_five_minutes(tmp_path, bundle, rows):
    site = Site(tmp_path, bundle, rows)
    site.send(5)
    site.record.write_if_due()
    site.send(1)
    assert not list(tmp_path.iterdir())
    site.record.write_if_due()
    site.record._thread.join()
    assert len(read(tmp_path).times) == 6


def test_a_late_value_is_read_under_its_own_time(tmp_path, bundle, rows):
    site, column = Site(tmp_path, bundle, rows), len(bundle.physical)
    site.send(100, START)
    site.record.follow(site.config, site.pipeline)
    for when in (START + 600, START + 600, START + 1230):
        site.pipeline.add("pump", when, [column], [bundle.virtual[0].mean], Sender("lab"))
    site.send(100, START)
    site.record.close()
    history = read(tmp_path, bundle=bundle)
    sampled = np.isfinite(history.readings[:, column])
    assert (history.times[sampled] - START).tolist() == [600, 1230]
    assert np.isfinite(history.readings[:, 0]).sum() == 200


def test_what_a_muted_asset_sends_is_left_out(tmp_path, bundle, rows):
    site = Site(tmp_path, bundle, rows)
    site.send(10, START)
    site.pipeline.muted_assets = {"pump"}
    site.send(10, START)
    site.pipeline.add("pump", START, [len(bundle.physical)], [1.0], Sender("lab"))
    site.pipeline.muted_assets = set()
    site.send(10, START)
    site.record.close()
    history = read(tmp_path, bundle=bundle)
    assert ((history.times - START) / PERIOD).tolist() == [*range(10), *range(20, 30)]
    assert np.isnan(history.readings[:, len(bundle.physical) :]).all()


def test_a_set_point_that_changed_during_a_mute_has_its_new_value_afterwards(tmp_path, bundle):
    first, second = bundle.physical[:2]
    physical = (replace(first, awaited=False, stale_after=1e6), *bundle.physical[1:])
    site = Site(tmp_path, replace(bundle, physical=physical), [])
    pipeline, others = site.pipeline, list(range(1, len(physical)))
    for index, set_point in enumerate([[first.mean], [first.mean + 1], []]):
        pipeline.muted_assets = {"pump"} if index == 1 else set()
        pipeline.now, values = index * PERIOD, [second.mean + index] * len(others)
        pipeline.add("pump", None, [0] * len(set_point) + others, set_point + values)
        pipeline.step()
    site.record.close()
    assert read(tmp_path, bundle=bundle).readings[:, 0].tolist() == [first.mean, first.mean + 1]


@pytest.mark.parametrize("stamps_from", [None, 5.0])
def test_frames_are_dated_again_when_the_clock_is_set_after_a_boot(
    tmp_path, bundle, rows, stamps_from
):
    site = Site(tmp_path, bundle, rows, wall=START - 86_400)
    site.send(3, stamps_from)
    site.pipeline.set_wall_clock(START + site.pipeline.now)
    site.send(7, stamps_from)
    site.record.close()
    assert read(tmp_path).times == pytest.approx(START + PERIOD * np.arange(10), abs=0.01, rel=0)


def test_a_clock_that_went_back_for_good_mixes_no_rows(tmp_path):
    first, second = some_rows(0, 200), some_rows(150, 100)
    RollingFiles(tmp_path, "shed", 10**6).append(first, START)
    RollingFiles(tmp_path, "shed", 10**6).append(second._replace(times=second.times + 7), 0)
    history = read(tmp_path)
    assert history.names == ["air", "flow"]
    np.testing.assert_array_equal(history.readings, [*first.readings, *second.readings[49:]])


@pytest.mark.parametrize("at_once", [10, 3000])
def test_its_own_oldest_files_make_room_whatever_their_dates(tmp_path, at_once):
    others = ["readings-2020-01-01-01.csv", "rolling-barn-000001-2020-01-01.csv.gz", "notes.txt"]
    others += ["rolling-shed-000001-2020-01-01.csv.gz.keep", "rolling-shed-old.csv.gz"]
    for name in others:
        (tmp_path / name).write_bytes(bytes(50_000))
    for first in range(0, 6000, at_once):
        if first % 1500 == 0:
            files = RollingFiles(tmp_path, "shed", 20_000)
        files.append(some_rows(first, at_once), START - 100 * first)
        own = [file for file in tmp_path.iterdir() if file.name not in others]
        assert sum(file.stat().st_size for file in own) <= 20_000
    assert all((tmp_path / name).exists() for name in others)
    assert sum(file.stat().st_size for file in own) > 18_000
    times = read(*own).times
    assert times[-1] == START + 5999 * PERIOD and (np.diff(times) == PERIOD).all()


def test_a_file_that_is_cut_off_anywhere_loses_only_its_last_write(tmp_path):
    files = RollingFiles(tmp_path, "shed", 10**6)
    files.append(some_rows(0, 20), START)
    files.append(some_rows(20, 5), START + 86_400)
    last = max(tmp_path.iterdir())
    whole = last.stat().st_size
    files.append(some_rows(25, 5), START + 86_400)
    content = last.read_bytes()
    for size in (0, 1, 30, whole - 1, whole, whole + 1, len(content) - 1):
        for padding in (b"", bytes(4096)):
            last.write_bytes(content[:size] + padding)
            # A member ends with the length of its text, whose last bytes are zeros anyway.
            kept = size + 2 * bool(padding)
            assert len(read(tmp_path).times) == 20 + 5 * (kept >= whole) + 5 * (kept > len(content))


def test_on_a_full_disk_it_goes_on_rolling_at_the_size_that_it_has(tmp_path, monkeypatch):
    files = RollingFiles(tmp_path, "shed", 10**6)
    for day in range(5):
        files.append(some_rows(100 * day, 100), START + 86_400 * day)
    size = sum(file.stat().st_size for file in tmp_path.iterdir())
    usage = SimpleNamespace(free=rolling_files.RESERVE / 2)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    files.append(some_rows(500, 100), START + 86_400 * 5)
    assert size / 2 < sum(file.stat().st_size for file in tmp_path.iterdir()) <= size
    assert read(tmp_path).times[-1] == START + 599 * PERIOD


def test_a_folder_that_cannot_be_written_is_logged_and_stops_nothing(
    tmp_path, bundle, rows, caplog
):
    (tmp_path / "taken").touch()
    site = Site(tmp_path / "taken", bundle, rows)
    site.send(3)
    site.record.close()
    assert "cannot write the rolling record" in caplog.text
    (tmp_path / "taken").unlink()
    site.send(3)
    site.record.close()
    assert len(read(tmp_path).times) == 3


def test_names_stay_text_in_a_spreadsheet_and_are_read_back(tmp_path):
    rows = some_rows(0, 20, ("=1+1", 'a, "null"'), asset="@pump")
    rows.readings[3] = nan, inf
    RollingFiles(tmp_path, "shed", 10**6).append(rows, START)
    lines = gzip.decompress(next(tmp_path.iterdir()).read_bytes()).decode().splitlines()
    assert lines[0].endswith(''','=1+1,"a, ""null"""''')
    assert lines[4].endswith(",'@pump,,,unavailable")
    history = read(tmp_path)
    assert (history.names, history.asset_names) == (rows.names, ("@pump",))
    np.testing.assert_array_equal(history.readings, rows.readings)


def test_it_is_read_together_with_an_earlier_recording(tmp_path):
    earlier, later = some_rows(0, 50), some_rows(50, 50)
    recorder = Recorder(tmp_path, 10**6, earlier.names, assets=1)
    for when, values in zip(earlier.times.tolist(), earlier.readings.tolist(), strict=True):
        recorder.add("pump", when, [0, 1], values)
    recorder.close()
    RollingFiles(tmp_path, "shed", 10**6).append(later, START)
    history = read(tmp_path)
    assert history.names == earlier.names
    np.testing.assert_array_equal(history.readings, [*earlier.readings, *later.readings])
