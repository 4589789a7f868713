"""Each firmware setting, as a subscriber sees it through a real broker."""

import json
from collections import Counter

import numpy as np
import pytest

from firmware_sim.device import Device, Firmware
from firmware_sim.incidents import build_asset
from firmware_sim.network import Address, Message, Network
from firmware_sim.troubles import Trouble
from testbed.mosquitto import Broker

FRAMES = 200


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("broker")) as broker:
        yield broker


@pytest.fixture
def play(broker, plant, sensors):
    """The reports of one device, with `frame` for its timestamp, and its statuses."""

    def reports(number=0, seed=0, troubles=(), **firmware):
        received = []
        with Network(Address("127.0.0.1", broker.port)) as network:
            listener = network.listen("listener", ["sim/#"], received.append)
            assert network.wait_for(lambda: listener.ready, 60)
            asset = build_asset("a", plant, sensors, [])
            device = Device(
                network, asset, sensors, Firmware(**firmware), number, seed, troubles, lambda _: 7.5
            )

            def settled():
                return network.connected and sum("json" in m.topic for m in received) == device.sent

            for row in range(FRAMES):
                assert network.wait_for(settled, 60)
                device.play_frame(row, device.delay())
            assert network.wait_for(settled, 60)
            listener.send(Message("sim/end", b""))
            assert network.wait_for(lambda: Message("sim/end", b"") in received, 60)
        bodies = [
            json.loads(each.payload.rstrip(b"\0")) for each in received if "json" in each.topic
        ]
        for body in bodies:
            body["frame"] = (body.pop("time") - plant.times[0]) / plant.period
        return bodies, Counter(each.payload for each in received if "status" in each.topic)

    return reports


def frames(bodies):
    return np.array([body["frame"] for body in bodies])


def test_a_flawless_device_sends_every_physical_reading_once(play, plant):
    bodies, statuses = play()
    assert [list(body.values())[:-1] for body in bodies] == plant.values[:FRAMES, :12].tolist()
    assert frames(bodies).tolist() == list(range(FRAMES))
    assert statuses == {b"online": 1}


def test_devices_divide_the_sensors_and_keep_their_own_periods(play, plant):
    bodies, _ = play(number=1, devices=3, every=(1, 5))
    assert list(bodies[0]) == [*plant.names[1:12:3], "frame"]
    assert frames(bodies).tolist() == list(range(0, FRAMES, 5))


def test_jitter_varies_from_report_to_report_and_skew_does_not(play):
    jitter = frames(play(jitter=0.1)[0]) - np.arange(FRAMES)
    skew = frames(play(skew=0.1)[0]) - np.arange(FRAMES)
    assert 0 <= jitter.min() < 0.01 < 0.09 < jitter.max() <= 0.1
    assert np.ptp(skew) < 1e-6 < abs(skew[0]) <= 0.1


def test_a_converter_reads_in_steps(play, sensors):
    steps = np.array([body["flow"] for body in play(adc_bits=6)[0]]) / (
        sensors.standard_deviations[6] / 4
    )
    assert np.allclose(steps, steps.round())


def test_a_steady_reading_is_repeated_only_at_the_heartbeat(play):
    bodies, _ = play(deadband=0.5, heartbeat=20)
    gaps = np.diff(frames(body for body in bodies if "flow" in body))
    assert gaps.min() < gaps.max() == 20


def test_messages_are_lost_repeated_and_reordered(play):
    assert 120 < len(play(loss=0.25)[0]) < 180
    assert set(np.diff(frames(play(repeat=0.25)[0]))) == {0, 1}
    overtaken = frames(play(reorder=0.25)[0])
    assert (np.diff(overtaken) < 0).any()
    assert len(overtaken) == len(set(overtaken)) >= FRAMES - 1


def test_a_reboot_sends_the_will_and_then_a_timestamp_from_1970(play):
    bodies, statuses = play(reboot=0.02)
    assert statuses[b"offline"] == statuses[b"online"] - 1 == (frames(bodies) < 0).sum() > 0


def test_a_sleeping_device_leaves_gaps_and_no_will(play):
    bodies, statuses = play(sleep=0.02)
    assert np.diff(frames(bodies)).max() > 5
    assert statuses[b"online"] > 1
    assert not statuses[b"offline"]


def test_a_seed_makes_a_run_repeatable(play):
    firmware = {"jitter": 0.1, "loss": 0.1, "repeat": 0.1, "reorder": 0.1}
    assert play(**firmware) == play(**firmware) != play(seed=1, **firmware)


@pytest.mark.parametrize(
    ("trouble", "frames"),
    [
        (Trouble("resend", 10, size=8), [9, 2, 3, 4, 5, 6, 10]),
        (Trouble("backlog", 10, 3), [9, 10, 11, 12, 13]),
        (Trouble("clock", 10, 2, size=-5), [9, 5, 6, 12]),
        (Trouble("leap", 10), [9, 19, 11]),
        (Trouble("double", 10, 1), [9, 10, 10, 11]),
    ],
)
def test_troubles_of_time_change_the_stamps(play, trouble, frames):
    bodies, _ = play(troubles=[trouble])
    assert [round(each["frame"]) for each in bodies[9 : 9 + len(frames)]] == frames


def test_troubles_of_values_replace_or_add_a_reading(play, plant, sensors):
    kinds = ("code", "zero", "dead", "spot", "echo")
    bodies, _ = play(troubles=[Trouble(kind, 10 * n, 3) for n, kind in enumerate(kinds)])
    assert [bodies[row][sensors.physical[0]] for row in (2, 12)] == [-200, 0]
    column = sensors.physical_count
    truth, sigma = plant.values[:, column], sensors.standard_deviations[column]
    virtual = [bodies[row].get(sensors.virtual[0]) for row in (22, 23, 30, 31, 40)]
    assert virtual == [truth[20], None, truth[30] + 4 * sigma, None, 7.5]
