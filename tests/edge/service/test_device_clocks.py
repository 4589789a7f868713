"""Misbehaving clocks and broken links, with the real gateway behind a real broker."""

import csv
import json
import time
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from edge.events import iso_time
from testbed.daemon import Daemon
from testbed.mosquitto import Broker, Peer, wait_for
from tests.examples import PERIOD, history_of, pairs
from trainer.export.folder import write_bundle
from trainer.history.options import ReadOptions
from trainer.history.read import read_history
from trainer.replay import replay
from trainer.train import Options, train

INPUTS = [
    {"topic": "plant/{asset}/+", "time": "time"},
    {"topic": "prompt/{asset}/+", "time": "time", "correct_lag": True},
    {"topic": "berlin/{asset}/+", "time": "time", "timezone": "Europe/Berlin"},
    {"topic": "bare/{asset}/+"},
]
STATUS, STATS = "softgauge/shed/status", "softgauge/shed/stats"
DEVICES, HOUR = 4, 3600
LIVE_PERIOD, LIVE_ROUNDS = 0.5, 12


class Plant:
    """Four devices that share the physical sensors of any number of assets."""

    def __init__(self, peer, bundle):
        self.peer = peer
        self.sensors = [[s.name for s in bundle.physical[d::DEVICES]] for d in range(DEVICES)]

    def send(self, asset, row, times=(), devices=range(DEVICES), root="plant", end=""):
        for device in devices:
            body = {name: row[name] for name in self.sensors[device]}
            body["time"] = dict(times).get(device, row["time"])
            self.peer.publish(f"{root}/{asset}/node{device}", json.dumps(body) + end)

    def readings(self, asset, count):
        return self.peer.wait(f"softgauge/shed/{asset}/readings", count)

    def events(self, asset, count=0):
        return self.peer.wait(f"softgauge/shed/{asset}/events", count)

    def drops(self):
        return self.peer.wait(STATS, len(self.peer.heard(STATS)) + 2)[-1]["drops"]


def same(readings, expected):
    assert [each["time"] for each in readings] == [each["time"] for each in expected]
    tables = ([list(each["values"].values()) for each in some] for some in (readings, expected))
    np.testing.assert_allclose(*(np.array(table, float) for table in tables), rtol=1e-4)


def save(bundle, folder):
    (folder / "bundle").mkdir()
    for name, content in bundle.files().items():
        (folder / "bundle" / name).write_bytes(content)
    return folder / "bundle"


def with_period(bundle, period):
    timing = {"interval": period, "stale_after": 2.5 * period}
    physical = tuple(replace(each, **timing) for each in bundle.physical)
    return replace(bundle, period=period, physical=physical)


@pytest.fixture(scope="module")
def plant(tmp_path_factory, bundle, bundle_path):
    """One gateway, to which each test plays a history as an asset of its own."""
    folder = tmp_path_factory.mktemp("clocks")
    with (
        Broker(folder) as broker,
        Peer(broker) as peer,
        Daemon(folder, broker, bundle_path, inputs=INPUTS, stats_every=0.1),
    ):
        peer.wait(STATUS)
        yield Plant(peer, bundle)


@pytest.fixture(scope="module")
def untroubled(plant, rows):
    for row in rows[:130]:
        plant.send("untroubled", row)
    return plant.readings("untroubled", 130)


@pytest.mark.parametrize("old", [range(20, 25), range(120)], ids=["five", "backlog"])
def test_one_devices_old_messages_are_late(plant, rows, untroubled, old):
    asset, before = f"old{len(old)}", plant.drops()
    for turn, row in enumerate(rows[:130]):
        for earlier in old if turn == 120 else ():
            plant.send(asset, rows[earlier], devices=[1])
        plant.send(asset, row)
    same(plant.readings(asset, 130), untroubled)
    after = plant.drops()
    assert sum(after.get(c, 0) - before.get(c, 0) for c in ("late", "repeated")) == len(old)
    assert plant.events(asset) == plant.events("untroubled")


def test_a_backlog_from_each_device_in_turn_gives_the_same_results(plant, rows, untroubled):
    for device in range(DEVICES):
        for row in rows[:130]:
            plant.send("in-turn", row, devices=[device])
    same(plant.readings("in-turn", 130), untroubled)
    assert plant.events("in-turn") == plant.events("untroubled")


def test_a_clock_that_runs_ahead_is_corrected_in_a_backlog_too(plant, rows, untroubled):
    for turn, row in enumerate(rows[:130]):
        plant.send("ahead", row, {2: row["time"] + HOUR * (turn < 100)})
    same(plant.readings("ahead", 130), untroubled)
    assert [each["state"] for each in plant.events("ahead", 2)] == ["start", "end"]


@pytest.mark.parametrize("jump", [540, 10**8])
@pytest.mark.parametrize("devices", [[0], range(DEVICES)], ids=["one", "all"])
def test_a_message_from_the_future_is_dropped(plant, rows, untroubled, jump, devices):
    asset = f"jump{jump}-{len(devices)}"
    for turn, row in enumerate(rows[:40]):
        if turn == 20:
            plant.send(asset, rows[900] | {"time": row["time"] + jump}, devices=devices)
        plant.send(asset, row)
    same(plant.readings(asset, 40), untroubled[:40])
    assert plant.events(asset) == []


def test_a_time_in_packed_digits_and_a_payload_that_ends_in_nul_are_read(plant, rows, untroubled):
    for row in rows[:5]:
        digits = int(time.strftime("%Y%m%d%H%M%S", time.gmtime(row["time"])))
        plant.send("digits", row | {"time": digits}, end="\0")
    same(plant.readings("digits", 5), untroubled[:5])


def test_the_repeated_hour_of_autumn_gives_what_replay_does(tmp_path, plant, bundle, rows):
    berlin, first = ZoneInfo("Europe/Berlin"), 1792890000 - 90 * 60
    local = [
        row | {"time": f"{datetime.fromtimestamp(first + 60 * turn, berlin):%Y-%m-%d %H:%M:%S}"}
        for turn, row in enumerate(rows[:180])
    ]
    with (tmp_path / "local.csv").open("w") as file:
        writer = csv.DictWriter(file, local[0])
        writer.writeheader()
        writer.writerows(local)
    options = ReadOptions(timezone="Europe/Berlin", period=bundle.period, sensors=bundle.sensors)
    expected = replay(bundle, read_history([tmp_path / "local.csv"], options))
    for row in local:
        plant.send("autumn", row, root="berlin")
    live = plant.readings("autumn", 180)
    assert [each["time"] for each in live] == [iso_time(first + 60 * turn) for turn in range(180)]
    values = [[each["values"][sensor.name] for sensor in bundle.sensors] for each in live]
    np.testing.assert_allclose(values, expected.values, rtol=1e-5)
    assert len(plant.events("autumn")) == len(expected.events)


def test_messages_that_come_twice_leave_a_counters_rate_alone(tmp_path, broker, peer):
    random, times = np.random.default_rng(0), 1.7e9 + 60 * np.arange(1500)
    flow = 50 + 10 * np.sin(np.arange(1500) / 30) + random.normal(0, 0.1, 1500)
    table = np.column_stack((times, 1000 + np.cumsum(flow / 60), flow))
    np.savetxt(tmp_path / "h.csv", table, "%.5f", ",", header="time,total,flow", comments="")
    history = read_history([tmp_path / "h.csv"], ReadOptions(timezone="UTC"))
    assert history.sensors[0].kind == "counter"
    write_bundle(train(history, Options(emulate=("flow",), regressor="lbfr")), tmp_path / "b")
    with Daemon(tmp_path, broker, tmp_path / "b", inputs=INPUTS):
        peer.wait(STATUS)
        for stamp, total, _ in table[:60].tolist():
            for asset, shifts in {"once": [0], "again": [0, 0], "restamped": [0, 1]}.items():
                for shift in shifts:
                    peer.publish(f"plant/{asset}/meter", {"time": stamp + shift, "total": total})
        for total in table[:3, 1].tolist():
            for _ in range(2):
                peer.publish("bare/unstamped/meter", {"total": total})
        stats = wait_for(lambda: [s for s in peer.heard(STATS) if s["messages"] >= 306])[0]
    assert (stats["frames"] + stats["waiting"], stats["drops"]) == (183, {"repeated": 123})
    once, *others = (
        peer.heard(f"softgauge/shed/{a}/readings") for a in ("once", "again", "restamped")
    )
    for readings in others:
        same(readings, once)
    assert once[-1]["values"]["flow"] == pytest.approx(flow[59], abs=2)


# Each asset's topic root, and the offset of each device's clock.
LIVE = {
    "right": ("plant", {}),
    **{f"ahead{offset}": ("plant", {1: offset}) for offset in (3, 70, HOUR)},
    **{f"behind{offset}": ("plant", {1: -offset}) for offset in (3, 70, HOUR)},
    "prompt": ("prompt", {1: -70}),
    "east": ("plant", dict.fromkeys(range(DEVICES), 8 * HOUR)),
    "west": ("plant", dict.fromkeys(range(DEVICES), -8 * HOUR)),
}


@pytest.fixture(scope="module")
def live(tmp_path_factory, bundle, rows):
    """`run` and `record` after hearing all of `LIVE` in real time, and each round's true time."""
    folder = tmp_path_factory.mktemp("live")
    path = save(with_period(bundle, LIVE_PERIOD), folder)
    with (
        Broker(folder) as broker,
        Peer(broker) as peer,
        Daemon(folder, broker, path, inputs=INPUTS),
        Daemon(folder, broker, None, command=["record"], name="record", inputs=INPUTS) as recorder,
    ):
        peer.wait(STATUS)
        recorder.says("connected")
        plant, times = Plant(peer, bundle), time.time() + LIVE_PERIOD * np.arange(LIVE_ROUNDS)
        for stamp, row in zip(times.tolist(), rows, strict=False):
            time.sleep(max(0, stamp - time.time()))
            for asset, (root, offsets) in LIVE.items():
                stamps = {device: stamp + offsets.get(device, 0) for device in range(DEVICES)}
                plant.send(asset, row, stamps, root=root)
        for asset in LIVE:
            topic = f"softgauge/shed/{asset}/readings"
            wait_for(lambda: "unknown" in [r["quality"] for r in peer.heard(topic)[-1:]])  # noqa: B023
        assert recorder.stop() == 0
    (file,) = folder.glob("recording/*")
    plant.recorded, plant.times = list(csv.DictReader(file.read_text().splitlines())), times
    return plant


def last_frame(live, asset):
    """The one before the asset fell silent."""
    return live.readings(asset, 2)[-2]


def seconds(entry):
    return datetime.fromisoformat(entry["time"]).timestamp()


@pytest.mark.parametrize("asset", [name for name in LIVE if list(LIVE[name][1]) == [1]])
def test_one_wrong_clock_is_one_notice_and_the_others_carry_on(live, asset, rows):
    (notice,) = [each for each in live.events(asset, 1) if each["kind"] == "sensor_fault"]
    assert (notice["severity"], notice["sensors"]) == ("low", live.sensors[1])
    offset = LIVE[asset][1][1]
    topic, _, rest = notice["message"].partition(" is ")
    size, unit, side = rest.split()[:3]
    assert f"{asset}/node1" in topic and side == ("ahead" if offset > 0 else "behind")
    assert float(size) * {"s": 1, "min": 60}[unit] == pytest.approx(abs(offset), abs=0.3)

    frame, corrected = last_frame(live, asset), not asset.startswith("behind")
    assert seconds(frame) == pytest.approx(live.times[-1], abs=LIVE_PERIOD / 2)
    assert frame["substituted"] == ([] if corrected else live.sensors[1])
    for name in rows[0].keys() - {"time", *frame["substituted"]}:
        assert frame["values"][name] == rows[LIVE_ROUNDS - 1][name]


@pytest.mark.parametrize("asset", ["east", "west"])
def test_a_whole_asset_that_is_hours_off_is_a_notice(live, asset):
    (notice,) = [each for each in live.events(asset, 1) if each["kind"] == "sensor_fault"]
    assert notice["severity"] == "low" and "8 h" in notice["message"]
    assert "sensor_fault" not in [each["kind"] for each in live.events("right")]


def test_what_depends_on_the_time_of_day_is_not_good_on_a_doubtful_clock(tmp_path, broker, peer):
    columns = pairs(8000)
    daily = np.sin(2 * np.pi * PERIOD * np.arange(8000) / 86400) + 0.05 * columns["lone"]
    history = history_of({"a": columns["a"], "a2": columns["a2"], "daily": daily})
    options = Options(keep=("a",), emulate=("a2", "daily"), tolerance=("50%",))
    period, offsets = 1.5, {"right": 0, "east": 8 * HOUR, "west": -8 * HOUR}
    path = save(with_period(train(history, options).bundle, period), tmp_path)
    with Daemon(tmp_path, broker, path, inputs=INPUTS):
        peer.wait(STATUS)
        times = (time.time() + period * np.arange(4)).tolist()
        rounds = list(zip(times, columns["a"].tolist(), strict=False))
        for stamp, value in rounds:
            peer.publish("plant/backlog/node", {"time": stamp - 8 * HOUR, "a": value})
        for stamp, value in rounds:
            time.sleep(max(0, stamp - time.time()))
            for asset, offset in offsets.items():
                peer.publish(f"plant/{asset}/node", {"time": stamp + offset, "a": value})
        qualities = {
            asset: [r["qualities"] for r in peer.wait(f"softgauge/shed/{asset}/readings", 4)[:4]]
            for asset in (*offsets, "backlog")
        }
    assert qualities["right"] == qualities["backlog"] == [{}] * 4
    assert qualities["east"] == [{"daily": "degraded"}] * 4
    assert qualities["west"][1:] == [{"daily": "degraded"}] * 3  # a backlog begins the same way


@pytest.mark.parametrize("asset", ["right", "ahead3", "ahead3600", "prompt", "east"])
def test_record_dates_readings_as_run_does(live, asset):
    own = [r for r in live.recorded if (r["asset"], r["sensor"]) == (asset, live.sensors[1][0])]
    expected = live.times[-6:] + (8 * HOUR if asset == "east" else 0)
    assert [seconds(each) for each in own[-6:]] == pytest.approx(expected, abs=LIVE_PERIOD / 2)


def test_record_reads_packed_digits_and_drops_a_wild_stamp(tmp_path, broker, peer):
    inputs = [INPUTS[0] | {"timezone": "UTC"}]
    with Daemon(tmp_path, broker, None, command=["record"], inputs=inputs) as recorder:
        recorder.says("connected")
        for digits in (20260304081502, 20260304081602, 20290304081602, 20260304081702):
            peer.publish("plant/pump/node", {"time": digits, "air": 1.5})
        peer.publish("plant/pump/node", "")
        recorder.says("dropped (empty)")
        assert recorder.stop() == 0
    (file,) = tmp_path.glob("recording/*")
    times = [row["time"] for row in csv.DictReader(file.read_text().splitlines())]
    assert times == [f"2026-03-04T08:{minute}:02Z" for minute in (15, 16, 17)]
