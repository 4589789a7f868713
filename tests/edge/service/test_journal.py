import signal

import pytest

from edge.events import Event
from edge.mqtt.stats import Stats
from edge.service.journal import CAPACITY, Journal
from testbed.daemon import Daemon
from testbed.mosquitto import Peer, wait_for

STATUS, EVENTS = "softgauge/shed/status", "softgauge/shed/pump/events"


def entry(time, state="start"):
    return "pump", Event(0, time, "sensor_fault", state, (f"s{time}",), "").payload("pump")


def lose_a_sensor(peer, bundle, rows):
    peer.publish("plant/pump", rows[0])
    for row in rows[1:20]:
        short = {key: value for key, value in row.items() if key != bundle.physical[0].name}
        peer.publish("plant/pump", short, qos=1).wait_for_publish()


def test_a_torn_line_costs_no_other_event(tmp_path):
    for time in (1, 2):
        Journal(tmp_path / "j", Stats()).add([entry(time)])
    (tmp_path / "j").write_bytes((tmp_path / "j").read_bytes()[:-9] + bytes(50))
    Journal(tmp_path / "j", Stats()).add([entry(3)])
    assert list(Journal(tmp_path / "j", Stats()).open["pump"].values()) == [
        entry(1)[1],
        entry(3)[1],
    ]


@pytest.mark.parametrize("content", [b"", bytes(99), b'{"format": 2}', b"[]"])
def test_an_unreadable_journal_is_set_aside(tmp_path, content):
    (tmp_path / "j").write_bytes(content)
    assert len(Journal(tmp_path / "j", Stats())) == 0
    assert (tmp_path / "j.unused").read_bytes() == content


def test_beyond_its_capacity_the_oldest_events_are_dropped_and_counted():
    stats = Stats()
    journal = Journal(None, stats)
    journal.add(entry(time, "end") for time in range(CAPACITY + 3))
    assert (len(journal), stats.drops) == (CAPACITY, {"event_limit": 3})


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
