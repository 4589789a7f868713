from math import inf, nan

import numpy as np
import pytest

from edge.mqtt.values import Rejected
from edge.service.record import Recorder
from testbed.daemon import Daemon
from trainer.history.options import ReadOptions
from trainer.history.read import read_history


def test_the_trainer_reads_back_what_was_recorded_with_no_bundle(tmp_path, broker, peer, rows):
    with Daemon(tmp_path, broker, None, command=["record"]) as recorder:
        recorder.says("connected")
        for row in rows[:300]:
            for asset in ("north", "south"):
                peer.publish(f"plant/{asset}", {**row, "firmware": "v2"})
        peer.publish("plant/north", "")
        recorder.says("dropped (empty)")
        assert recorder.stop() == 0
    history = read_history(list(tmp_path.glob("recording/*")), ReadOptions(timezone="UTC"))
    assert history.asset_names == ("north", "south")
    assert {"time", *history.names} == set(rows[0])
    sent = [[row[name] for name in ("time", *history.names)] for row in rows[:300]]
    np.testing.assert_array_equal(np.column_stack((history.times, history.readings)), 2 * sent)


def test_the_cap_holds_over_several_runs_and_nothing_is_deleted(tmp_path):
    full = []
    for _ in range(4):
        recorder = Recorder(tmp_path, 1000, ["air"], assets=1)
        for timestamp in range(10):
            recorder.add("pump", timestamp, [0], [inf])
        recorder.flush()
        full.append(recorder.full)
    files = [file.read_bytes() for file in tmp_path.iterdir()]
    assert full == [False, False, True, True]
    assert len(files) == 3 and 950 < sum(map(len, files)) <= 1000
    assert all(content.endswith(b",pump,air,unavailable\r\n") for content in files)


def test_a_name_that_a_spreadsheet_would_run_is_not_written(tmp_path):
    recorder = Recorder(tmp_path, 1000, ["=1+1"], assets=5)
    recorder.add("pump", 0, [0], [1.0])
    with pytest.raises(Rejected):
        recorder.add("@cmd", 0, [0], [1.0])
    recorder.flush()
    assert list(tmp_path.iterdir()) == []


def test_a_missing_reading_is_recorded_as_missing_and_not_as_an_outage(tmp_path):
    recorder = Recorder(tmp_path, 10_000, ["air", "flow"], assets=1)
    for minute in range(50):
        air = {20: nan, 30: inf}.get(minute, minute % 7.5)
        recorder.add("pump", 1_800_000_000 + 60 * minute, [0, 1], [air, minute % 3.5])
    recorder.flush()
    air = read_history(list(tmp_path.iterdir()), ReadOptions(timezone="UTC")).readings[:, 0]
    assert air[20] != inf and air[30] == inf


def test_a_recording_that_never_reached_the_broker_has_failed(tmp_path, broker):
    broker.kill()
    with Daemon(tmp_path, broker, None, command=["record", "--seconds", "0.3"]) as recorder:
        assert recorder.process.wait(60) == 1


def test_a_real_asset_is_recorded_after_a_flood_of_stray_names(tmp_path, broker, peer, rows):
    with Daemon(tmp_path, broker, None, command=["record"]) as recorder:
        recorder.says("connected")
        for number in range(1200):
            peer.publish(f"plant/stray{number}/air", 1)
        for row in rows[:20]:
            peer.publish("plant/pump", row)
        peer.publish("plant/pump", "")
        recorder.says("dropped (empty)")
        assert recorder.stop() == 0
    lines = next(tmp_path.glob("recording/*")).read_text().splitlines()
    assert len({line.split(",")[0] for line in lines if ",pump," in line}) == 19
    assert sum(",stray" in line for line in lines) == 1000


@pytest.mark.parametrize(
    "payload",
    [
        b"{",
        b"[]",
        b'{"values": 1, "bands": {"air": 1}}',
        b'{"values": {}, "bands": {"air": 1e300}}',
    ],
)
def test_a_frame_that_is_not_a_gateways_costs_no_reading(tmp_path, payload):
    recorder = Recorder(tmp_path, 10_000, ["air"], assets=1)
    recorder.hear_frame("pump", payload)
    recorder.add("pump", 0, [0], [1.0])
    recorder.close()
    assert recorder.readings == 1


def test_assets_that_report_keep_their_places(tmp_path):
    recorder = Recorder(tmp_path, 10_000, ["air", "flow"], assets=2)
    for timestamp in range(5):
        for column in (0, 1):
            recorder.add("north", timestamp, [column], [1.0])
            recorder.add("south", timestamp, [column], [1.0])
            with pytest.raises(Rejected, match="no room"):
                recorder.add("late", timestamp, [column], [1.0])
