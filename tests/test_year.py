"""A year of three pumps at three gateways, as docs/walkthroughs.md tells it.

Real gateways run behind a real broker, and the operator uses only the commands. The devices date
their readings, so a day takes as long as it takes to send.
"""

import gzip
import json
import shutil
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress

import numpy as np
import pytest

from edge.bundle import load_bundle
from edge.events import iso_time
from firmware_sim.plant import simulate
from testbed.daemon import Daemon
from testbed.mosquitto import Broker, Peer, needs_mosquitto, wait_for
from testbed.operator import edge, status_once
from tests.command_line import softgauge

PERIOD, DAY, HISTORY = 1800, 48, 120  # seconds; frames; days
START = 1_704_067_200.0  # 1 January 2024
PUMPS = {"north": "pump-1", "east": "pump-2", "south": "pump-3"}  # by gateway
# From day 150 the motors wear for a month, and then stay as they are. In standard deviations:
WEAR = {"motor_current": 0.6, "winding_temp": 0.6}


def plant(days, seed, start):
    return simulate(days * DAY, seed, sensors=15, period=PERIOD, start=start)


class Site:
    """The pumps, and what a subscriber has heard of them."""

    def __init__(self, broker, peer, daemons):
        self.broker, self.peer, self.daemons, self.day = broker, peer, daemons, 0
        self.file = daemons["north"].file
        self.plants = {name: plant(365, seed, START) for seed, name in enumerate(PUMPS.values(), 1)}
        worn = np.clip((np.arange(365 * DAY) / DAY - 150) / 30, 0, 1)
        for each in self.plants.values():
            for name, size in WEAR.items():
                column = each.values[:, each.names.index(name)]
                column += size * column.std() * worn
        self.unplugged = {name: set() for name in PUMPS.values()}
        self._heard, self._read = defaultdict(list), 0

    def heard(self, pump, topic):
        for message in self.peer.messages[self._read :]:
            self._read += 1
            *_, asset, kind = message.topic.split("/")
            self._heard[asset, kind].append(json.loads(message.payload))
        return self._heard[pump, topic]

    def live_until(self, day, **changes):
        """`changes` are functions from a pump's payload to what is sent instead, by gateway."""
        for row in range(self.day * DAY, day * DAY):
            for gateway, name in PUMPS.items():
                pump, gone = self.plants[name], self.unplugged[name]
                pairs = zip(pump.names, pump.values[row].tolist(), strict=True)
                payload = {"time": pump.times[row]} | {n: v for n, v in pairs if n not in gone}
                self.peer.publish(f"plant/{name}", changes.get(gateway, dict)(payload))
        self.day = day
        for name in PUMPS.values():
            wait_for(lambda name=name: len(self.heard(name, "readings")) >= day * DAY, f"day {day}")

    def refresh(self):
        """A day here is too short for what is sent once a minute, or written once in five."""
        for daemon in self.daemons.values():
            reloads = daemon.log.count("reloaded")
            daemon.reload()
            daemon.says("reloaded", reloads + 1)

    def open_episodes(self, pump):
        events = self.heard(pump, "events")
        ended = {event["episode"] for event in events if event["state"] == "end"}
        return {event["episode"] for event in events} - ended

    def status(self, bundle, condition=lambda pumps: True):
        """By pump, once it agrees with the readings and events, and names the `bundle`."""

        def by_pump(found):
            return {name: found[gateway]["assets"].get(name) for gateway, name in PUMPS.items()}

        def agrees(found):
            pumps = by_pump(found)
            return all(
                pump
                and pump["present"]
                and f"{pump['bundle_date']} {pump['bundle']}" == bundle.label
                and pump["quality"] == self.heard(name, "readings")[-1]["quality"]
                and {each["episode"] for each in pump["episodes"]} == self.open_episodes(name)
                for name, pump in pumps.items()
            ) and condition(pumps)

        return by_pump(status_once(self.file, agrees, f"the status of day {self.day}"))

    def switch(self, until, *command):
        """Runs the command on each gateway in turn, while readings go on arriving."""
        with ThreadPoolExecutor() as pool:
            running = pool.submit(
                lambda: [
                    edge(each.file, *command, "--watch", 0.2) for each in self.daemons.values()
                ]
            )
            for day in range(self.day + 1, until + 1):
                self.live_until(day)
                wait([running], timeout=0.15)  # spreads the days over the time that it takes
            return running.result()

    def shares(self, pump, first, last, sensors):
        """Of these estimates on those days: the share that is good, and good but far off."""
        truth, rows = self.plants[pump], slice(first * DAY, last * DAY)
        good, far = [], []
        for frame, values in zip(
            self.heard(pump, "readings")[rows], truth.values[rows], strict=True
        ):
            for sensor in sensors:
                error = (frame["values"][sensor.name] or 0) - values[truth.names.index(sensor.name)]
                good.append(sensor.name not in frame["qualities"])
                far.append(good[-1] and abs(error) > 3 * sensor.tolerance)
        return np.mean(good), np.mean(far)


@pytest.fixture
def site(tmp_path):
    plant(HISTORY, 0, START - HISTORY * 86_400).write_csv(tmp_path / "history.csv")
    assert softgauge("train", tmp_path / "history.csv", "-o", tmp_path / "first").status == 0
    with ExitStack() as stack:
        broker = stack.enter_context(Broker(tmp_path))
        peer = stack.enter_context(Peer(broker, ["softgauge/+/+/readings", "softgauge/+/+/events"]))
        daemons = {}
        for name, pump in PUMPS.items():
            (folder := tmp_path / name).mkdir()
            shutil.copytree(tmp_path / "first", folder / "bundle")
            settings = {
                "name": name,
                "assets": [pump],
                "state": "state",
                "record": {"rolling": True},
            }
            settings["commands"] = ["accept", "mute", "verify"]
            daemons[name] = stack.enter_context(Daemon(folder, broker, "bundle", **settings))
        site = Site(broker, peer, daemons)
        status_once(site.file, lambda found: sum(g["online"] for g in found.values()) == 3, "all")
        yield site


def recorded_rows(folder):
    with suppress(EOFError):  # a file is being written
        return sum(gzip.decompress(f.read_bytes()).count(b"\n") - 1 for f in folder.glob("*.gz"))


def kinds(pump):
    return [episode["kind"] for episode in pump["episodes"]]


@needs_mosquitto
def test_a_year(site, tmp_path):
    first = load_bundle(tmp_path / "first")

    # A shadow run. Two days are too few to unplug anything.
    site.live_until(2)
    site.refresh()
    verdicts = site.status(first, lambda pumps: pumps["pump-1"]["unplug"])["pump-1"]["unplug"]
    assert {each["verdict"] for each in verdicts.values()} == {"wait"}
    site.live_until(21)
    site.refresh()
    pumps = site.status(
        first,
        lambda pumps: all(
            any(each["verdict"] == "ready" for each in pump["unplug"].values())
            for pump in pumps.values()
        ),
    )

    # Unplugging.
    for name, pump in pumps.items():
        site.unplugged[name] = {
            d for d, each in pump["unplug"].items() if each["verdict"] == "ready"
        }
    gone = [sensor for sensor in first.virtual if sensor.name in site.unplugged["pump-3"]]
    site.live_until(60)
    site.status(first)
    good, far = site.shares("pump-3", 21, 60, gone)
    assert len(gone) >= 3 and good > 0.9 and far < 0.01

    # A sensor fails for three days, and is replaced.
    failed = "motor_power"
    site.live_until(63, north=lambda payload: payload | {failed: "unavailable"})
    pump = site.status(first)["pump-1"]
    assert pump["attention"] == "alarm" and pump["episodes"][0]["sensors"] == [failed]
    assert edge(site.file, "status").stdout.startswith("north: online")
    site.live_until(100)
    assert "sensor_fault" not in kinds(site.status(first)["pump-1"])

    # Maintenance: the second pump's sensors are taken out for two days.
    before, names = len(site.heard("pump-2", "events")), [each.name for each in first.physical[-3:]]
    assert edge(site.file, "mute", "pump-2", "--hours", 48).stdout.startswith("east: pump-2: muted")
    site.live_until(102, east=lambda payload: payload | dict.fromkeys(names, 0))
    pump = site.status(first)["pump-2"]
    assert pump["attention"] == "muted" and pump["quality"] != "good"
    site.live_until(103)
    assert edge(site.file, "unmute", "pump-2").returncode == 0
    assert edge(site.file, "verify", "pump-2").returncode == 0
    assert len(site.heard("pump-2", "events")) == before
    site.live_until(150)
    assert site.status(first)["pump-2"]["muted_until"] is None

    # Wear. A month after it has settled, the drift is still there for a new subscriber to see.
    site.live_until(210)
    site.refresh()
    for pump in site.status(first).values():
        assert (
            max(each["age"] for each in pump["episodes"] if each["kind"] == "drift") > 30 * 86_400
        )
    assert site.shares("pump-3", 180, 210, gone)[1] < 0.02

    # The virtual sensors are plugged in again for a while, and the record is trained on.
    unplugged, site.unplugged = site.unplugged, {name: set() for name in PUMPS.values()}
    site.live_until(250)
    site.unplugged = unplugged
    site.refresh()
    record = tmp_path / "south" / "state" / "recording"
    wait_for(lambda: recorded_rows(record) == 250 * DAY, "the record to be written")
    ran = softgauge("train", record, "--from", tmp_path / "first", "-o", tmp_path / "second")
    assert ran.status == 0 and "better" in ran.out and "worse" not in ran.out, ran.err
    second = load_bundle(tmp_path / "second")
    assert second.date > first.date

    # The rollout.
    assert [each.returncode for each in site.switch(270, "activate", tmp_path / "second")] == [
        0
    ] * 3
    site.live_until(300)
    assert not any("drift" in kinds(pump) for pump in site.status(second).values())
    good, far = site.shares("pump-3", 270, 300, gone)
    assert good > 0.85 and far < 0.01

    # A bundle that was damaged on its way is refused.
    shutil.copytree(tmp_path / "second", tmp_path / "damaged")
    (tmp_path / "damaged" / "model.tflite").write_bytes(b"\0" * 1000)
    assert [each.returncode for each in site.switch(305, "activate", tmp_path / "damaged")] == [
        2
    ] * 3
    site.status(second)

    # The outdated bundle is rolled out by mistake, sees drift, and is rolled back.
    assert [each.returncode for each in site.switch(325, "activate", tmp_path / "first")] == [0] * 3
    site.live_until(335)
    assert all("drift" in kinds(pump) for pump in site.status(first).values())
    assert [each.returncode for each in site.switch(355, "rollback")] == [0] * 3
    site.live_until(365)
    assert not any("drift" in kinds(pump) for pump in site.status(second).values())

    # No frame and no event was lost.
    for gateway, name in PUMPS.items():
        times = [frame["time"] for frame in site.heard(name, "readings")]
        assert times == [iso_time(time) for time in site.plants[name].times]
        events, started = site.heard(name, "events"), set()
        for event in events:
            assert (event["episode"] in started) == (event["state"] == "end")
            started ^= {event["episode"]}
        with Peer(site.broker, [f"softgauge/{gateway}/stats"]) as listener:
            stats = listener.wait("#")[-1]
        # A virtual sensor's first reading is taken for an echo if it happens to equal its estimate.
        assert stats["events"] == len(events) and stats["drops"].keys() <= {"echo"}
        assert "Traceback" not in site.daemons[gateway].log
