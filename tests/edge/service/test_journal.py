import json
import os
import random
import signal
from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace

import pytest

from edge.events import Event, Severity, Subject
from edge.mqtt.stats import Stats
from edge.service.journal import CAPACITY, Journal
from edge.service.reconciler import EpisodeReconciler
from testbed.daemon import Daemon
from testbed.mosquitto import Peer, wait_for

STATUS, EVENTS = "softgauge/shed/status", "softgauge/shed/pump/events"


def entry(time, state="start", sensor=None, severity=Severity.MEDIUM):
    event = Event(0, time, "sensor_fault", state, (sensor or f"s{time}",), "", severity)
    return "pump", event.payload("pump")


class Wire:
    """Stands for a session. Events are delivered at once, and acknowledged by `acknowledge`."""

    def __init__(self, delivered):
        self.delivered, self._receipts = delivered, []

    def publish_with_receipt(self, _topic, payload):
        self.delivered.append(json.loads(payload))
        self._receipts.append(SimpleNamespace(acknowledged=False))
        return self._receipts[-1]

    def acknowledge(self):
        while self._receipts:
            self._receipts.pop().acknowledged = True


def drained(journal, delivered, now=0):
    wire = Wire(delivered)
    while len(journal):
        journal.deliver(wire, "", now := now + 1)
        wire.acknowledge()
    return delivered


def assert_paired(delivered):
    """Each episode has one start and then one end, apart from repeats under the same id."""
    episodes = defaultdict(list)
    for event in {event["id"]: event for event in delivered}.values():
        episodes[event["episode"]].append(event)
    for start, *ends in episodes.values():
        assert [event["state"] for event in (start, *ends)] == ["start", "end"]
        assert all(ends[0][key] == start[key] for key in ("kind", "sensors", "severity"))


def lose_a_sensor(peer, bundle, rows):
    peer.publish("plant/pump", rows[0])
    for row in rows[1:20]:
        short = {key: value for key, value in row.items() if key != bundle.physical[0].name}
        peer.publish("plant/pump", short, qos=1).wait_for_publish()


def test_a_torn_line_costs_no_other_event(tmp_path):
    journal = Journal(tmp_path / "j", Stats())
    for time in (1, 2):
        journal.add([entry(time)])
        journal.deliver(None, "", time)
    (tmp_path / "j").write_bytes((tmp_path / "j").read_bytes()[:-9] + bytes(50))
    journal = Journal(tmp_path / "j", Stats())
    journal.add([entry(3)])
    journal.deliver(None, "", 3)
    assert drained(Journal(tmp_path / "j", Stats()), []) == [entry(1)[1], entry(3)[1]]


def test_an_end_takes_the_episode_of_its_start_and_events_that_fit_none_are_dropped():
    journal = Journal(None, Stats())
    states = ["end", "start", "start", "end", "end"]
    journal.add(
        entry(time, state, "a", Severity(1 + time % 3)) for time, state in enumerate(states)
    )
    start, end = drained(journal, [])
    assert (start, end["time"]) == (entry(1, sensor="a")[1], entry(3)[1]["time"])
    assert (end["episode"], end["severity"]) == (start["episode"], "medium")


def test_a_clock_notice_and_a_fault_of_the_same_sensors_are_two_episodes(tmp_path):
    fault = Event(0, 1, "sensor_fault", "start", ("a",), "")
    notice = replace(fault, severity=Severity.LOW, clock=True)
    journal = Journal(tmp_path / "j", Stats())
    journal.add(("pump", event.payload("pump")) for event in (notice, fault))
    journal.save()
    journal = Journal(tmp_path / "j", Stats())
    journal.add([("pump", replace(notice, time=2, state="end", started=1).payload("pump"))])
    assert list(journal.starts_of("pump")) == [fault.payload("pump")]
    assert len({event["id"] for event in drained(journal, [])}) == 3


def test_a_lone_event_is_synced_at_once_and_none_is_sent_before_it_is(tmp_path, monkeypatch):
    journal, wire, synced = Journal(tmp_path / "j", Stats()), Wire([]), []
    monkeypatch.setattr(os, "fsync", lambda _: synced.append(len(wire.delivered)))
    for now, sent in [(0, 1), (5, 2), (5.1, 2), (5.2, 2)]:
        journal.add([entry(now)])
        journal.deliver(wire, "", now)
        assert len(wire.delivered) == sent
    journal.deliver(wire, "", journal.deadline)
    assert (len(wire.delivered), set(synced)) == (4, {0, 1, 2})


def test_an_acknowledged_event_is_not_sent_again_after_a_kill(tmp_path):
    journal = Journal(tmp_path / "j", Stats())
    journal.add([entry(1)])
    drained(journal, [])
    assert len(Journal(tmp_path / "j", Stats())) == 0


def test_the_waiting_events_of_format_1_are_paired(tmp_path):
    def old(time, state):
        event = entry(time, state, "a")[1]
        return ["pump", {key: event[key] for key in ("id", "time", "kind", "state", "sensors")}]

    waiting = [old(1, "end"), old(2, "start"), old(3, "end"), old(4, "start"), old(5, "end")]
    lines = [{"format": 1, "open": [waiting[3]]}, *waiting]
    (tmp_path / "j").write_text("\n".join(map(json.dumps, lines)))
    journal = Journal(tmp_path / "j", Stats())
    first, *others = drained(journal, [])
    assert_paired(others)
    assert first["episode"] not in {event["episode"] for event in others}
    assert journal.open == {}


@pytest.mark.parametrize("seed", range(25))
def test_every_delivered_start_gets_exactly_one_end(tmp_path, monkeypatch, seed):
    """A model of the engine raises events, amid reloads, kills, power cuts and overflow."""
    chance, file, delivered = random.Random(seed), tmp_path / "j", []
    conditions = [("anomaly", ("a",)), ("anomaly", ("b", "a")), ("sensor_fault", ("a", "c"))]
    conditions = [*(Subject(*each) for each in conditions), Subject(*conditions[-1], clock=True)]
    engine, saved, on_disk = {}, {}, [None]  # the engine's open episodes, by asset and condition

    def sync(descriptor):
        synced = os.fstat(descriptor)
        written = (each for each in tmp_path.iterdir() if os.path.samestat(each.stat(), synced))
        on_disk.extend(each.read_bytes() for each in written)

    def compare(now):
        episodes.compare("xyz", now + 20)

    def episodes_of(asset):
        return {
            Subject(*key[1:]): start.severity for key, start in engine.items() if key[0] == asset
        }

    monkeypatch.setattr("edge.service.journal.CAPACITY", 20)
    monkeypatch.setattr(os, "fsync", sync)
    journal, wire = Journal(file, Stats()), None
    episodes = EpisodeReconciler(journal, episodes_of)
    for step in range(1500):
        now, asset, trouble = step / 4, chance.choice("xyz"), chance.random()
        episodes.before_frames([(asset, now)])
        key = (asset, *chance.choice(conditions))
        if start := engine.pop(key, None):
            event = replace(start, time=now, state="end", started=chance.choice([start.time, 0]))
        else:
            severity = chance.choice(list(Severity))
            event = engine[key] = Event(0, now, key[1], "start", key[2], "", severity, clock=key[3])
        journal.add([(asset, event.payload(asset))])
        journal.add(episodes.after_frames([asset], [now + 0.05]))
        episodes.end_overdue(now, now + 0.1)
        journal.deliver(wire, "", now)
        if wire and chance.random() < 0.5:
            wire.acknowledge()
        if trouble < 0.01:  # a reload, perhaps with a new bundle
            engine = chance.choice([engine, {}])
            compare(now)
        elif trouble < 0.02:  # a kill or a power cut, with the state outdated or lost
            if on_disk[-1] and chance.random() < 0.5:
                file.write_bytes(on_disk[-1])
            journal, engine = Journal(file, Stats()), dict(chance.choice([saved, {}]))
            episodes = EpisodeReconciler(journal, episodes_of)
            compare(now)
        elif trouble < 0.04:
            wire = chance.choice([None, Wire(delivered)])
        elif trouble < 0.06:
            saved = dict(engine)
        elif trouble < 0.065:
            episodes.retire(asset, now + 0.2)
            engine = {key: start for key, start in engine.items() if key[0] != asset}
    engine = {}
    compare(now)
    episodes.end_overdue(now + 20, now + 20)
    assert_paired(drained(journal, delivered, now))
    assert len(delivered) > 50 and journal.open == {}


@pytest.mark.parametrize("content", [b"", bytes(99), b'{"format": 2}', b"[]"])
def test_an_unreadable_journal_is_set_aside(tmp_path, content):
    (tmp_path / "j").write_bytes(content)
    assert len(Journal(tmp_path / "j", Stats())) == 0
    assert (tmp_path / "j.unused").read_bytes() == content


def test_beyond_its_capacity_whole_episodes_are_dropped_and_the_broker_gets_pairs(
    tmp_path, broker, peer, bundle_path
):
    stats, delivered = Stats(), []
    journal = Journal(tmp_path / "state/shed.events.jsonl", stats)
    journal.add([entry(0, sensor="a")])
    drained(journal, delivered)
    journal.add([entry(1, "end", "a"), entry(2, sensor="b")])
    journal.add(entry(time, ("start", "end")[time % 2], "c") for time in range(4, CAPACITY + 8))
    journal.add([entry(2 * CAPACITY, "end", "b")])
    assert (len(journal), stats.drops) == (CAPACITY - 1, {"event_limit": 8})
    with Daemon(tmp_path, broker, bundle_path, state="state"):
        delivered += peer.wait(EVENTS, CAPACITY - 1)
    assert_paired(delivered)
    assert [event["sensors"] for event in delivered[:3]] == [["a"], ["a"], ["b"]]


def test_a_new_bundle_ends_each_of_two_open_faults_once_before_they_are_raised_again(
    tmp_path, broker, peer, bundle, bundle_path, other_bundle_path, rows
):
    def faults(state):
        events = peer.heard(EVENTS)
        return [e["sensors"] for e in events if (e["kind"], e["state"]) == ("sensor_fault", state)]

    first, second = (sensor.name for sensor in bundle.physical[:2])
    with Daemon(tmp_path, broker, bundle_path) as daemon:
        peer.wait(STATUS)
        peer.publish("plant/pump", rows[0])
        for number, row in enumerate(rows[1:40]):
            lost = {first: None, second: None} if number > 20 else {first: None}
            peer.publish("plant/pump", row | lost)
        wait_for(lambda: faults("start") == [[first], [second]])
        assert peer.wait("softgauge/shed/pump/readings", 40)[-1]["severity"] in ("medium", "high")
        daemon.reload(bundle=str(other_bundle_path))
        daemon.says("reloaded")
        for number, row in enumerate(rows[40:200]):
            peer.publish("plant/pump", row | {first: "unavailable"} if number < 20 else row)
        wait_for(lambda: faults("end") == [[first], [second], [first]])
        assert daemon.stop() == 0
    peer.wait(STATUS, 2)
    assert_paired(peer.heard(EVENTS))
    assert faults("start") == [[first], [second], [first]]


def test_a_forgotten_episode_ends_even_if_its_asset_never_reports_again(
    tmp_path, broker, peer, quick_bundle_path
):
    journal = Journal(tmp_path / "state/shed.events.jsonl", Stats())
    journal.add([entry(1)])
    journal.save()
    with Daemon(tmp_path, broker, quick_bundle_path, state="state"):
        assert_paired(peer.wait(EVENTS, 2))


def test_events_raised_with_no_broker_arrive_in_order_after_a_kill_and_no_alarm_is_left_on(
    tmp_path, broker, bundle, bundle_path, rows
):
    journal = tmp_path / "state/shed.events.jsonl"
    with Daemon(tmp_path, broker, bundle_path, state="state") as daemon:
        with Peer(broker) as peer:
            peer.wait(STATUS)
            # The readings wait in the gateway's socket until the broker has stopped answering.
            daemon.process.send_signal(signal.SIGSTOP)
            lose_a_sensor(peer, bundle, rows)
            broker.freeze()
            daemon.process.send_signal(signal.SIGCONT)
            wait_for(lambda: journal.exists() and b"sensor_fault" in journal.read_bytes())
            daemon.kill()
            broker.kill()
        raised = list(Journal(journal, Stats()).open["pump"].values())
        (tmp_path / "state/shed.state.npz").unlink(missing_ok=True)
        with broker, Peer(broker) as peer:
            daemon.start()
            assert peer.wait(EVENTS, len(raised)) == raised
            peer.publish("plant/pump", rows[20])
            ends = peer.wait(EVENTS, 2 * len(raised))[len(raised) : 2 * len(raised)]
            assert [(e["state"], e["sensors"]) for e in ends] == [
                ("end", start["sensors"]) for start in raised
            ]
            assert daemon.stop() == 0
    assert len(Journal(journal, Stats())) == 0


def test_a_disk_that_cannot_be_written_stops_neither_readings_nor_events(
    tmp_path, broker, peer, bundle, bundle_path, rows
):
    (tmp_path / "file").touch()
    with Daemon(tmp_path, broker, bundle_path, state="file/state") as daemon:
        peer.wait(STATUS)
        lose_a_sensor(peer, bundle, rows)
        peer.wait(EVENTS)
        peer.wait("softgauge/shed/pump/readings", 20)
        assert daemon.stop() == 0
    assert "cannot keep events" in daemon.log and "cannot save the state" in daemon.log
