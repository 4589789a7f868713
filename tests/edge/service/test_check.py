from dataclasses import replace

import numpy as np
import pytest

from edge.cli import main
from edge.sensor import Sensor
from edge.service.check import LiveSample, _report
from testbed.daemon import Daemon
from testbed.mosquitto import Peer, wait_for

AIR = Sensor("air", interval=60, mean=21, deviation=2, noise=0.1)


def test_check_shows_what_was_heard_and_what_was_nearly(
    tmp_path, broker, peer, bundle, bundle_path, rows
):
    heard, misspelt, retained, silent = (sensor.name for sensor in bundle.physical[:4])
    peer.publish(f"plant/pump/{retained}", 1, retain=True, qos=1).wait_for_publish()
    with Daemon(tmp_path, broker, bundle_path, command=["check", "--listen", "2"]) as check:

        def finished():
            peer.publish(f"plant/pump/{heard}", rows[0][heard])
            peer.publish(f"plant/pump/{misspelt.upper()}", 1)
            return check.process.poll() is not None

        wait_for(finished)
    assert check.process.returncode == 0
    lines = {line.split()[0]: line for line in check.log.splitlines() if line}
    assert "but every 60 s in the history" in lines[heard]
    assert f'not heard; did you mean "{misspelt.upper()}"' in lines[misspelt]
    assert "retained" in lines[retained]
    assert "not heard" in lines[silent]
    assert "Heard 1 of" in check.log and " ms here" in check.log
    assert [message.topic for message in peer.messages] == ["softgauge/shed/check"]
    with Peer(broker) as later:
        later.publish("softgauge/last", "1")
        assert later.wait("softgauge/#") == ["1"]  # the probe was not retained


@pytest.mark.parametrize(("listen", "status"), [("0", 0), ("5", 1)])
def test_check_needs_the_broker_only_to_listen(tmp_path, broker, bundle_path, listen, status):
    broker.kill()
    file = Daemon(tmp_path, broker, bundle_path).file
    assert main(["check", "-c", str(file), "--listen", listen]) == status


@pytest.mark.parametrize(
    ("level", "noise", "gap", "expected"),
    [
        (23, 0.07, 61, None),
        (70, 0.07, 60, "°F for °C? Try scale: 0.555556, offset: -17.7778"),
        (21_000, 70, 60, "1,000 times smaller? Try scale: 0.001"),
        (21, 1, 60, "times as noisy"),
        (21, 0.07, 1, "reports every 1 s"),
    ],
)
def test_live_readings_are_compared_with_the_history(level, noise, gap, expected):
    sample = LiveSample()
    for step, value in enumerate(np.random.default_rng(0).normal(level, noise, 30)):
        sample.add("a", step * gap, [0], [value])
    found = sample.differences(0, AIR)
    assert [expected in text for text in found] == [True] if expected else found == []


def test_check_lists_a_constant_sensor(bundle):
    bundle = replace(bundle, constant=(Sensor("standby"),))
    lines = _report(bundle, LiveSample(), [sensor.name for sensor in bundle.inputs], set())
    assert ["standby", "constant", "0", "-", "not", "heard"] in [line.split() for line in lines]
