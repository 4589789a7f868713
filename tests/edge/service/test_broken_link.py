"""A damper that reports only changes, and a gateway whose link to the broker breaks."""

import signal
from contextlib import contextmanager
from itertools import count

import numpy as np
import pytest
from paho.mqtt.publish import single

from testbed.daemon import Daemon
from testbed.mosquitto import needs_mosquitto, wait_for
from trainer.export.folder import write_bundle
from trainer.history.options import ReadOptions
from trainer.history.read import read_history
from trainer.train import Options, train

STATUS = "softgauge/shed/status"
ROWS, START = 3000, 1.7e9


@pytest.fixture(scope="module")
def duct(tmp_path_factory):
    """A bundle in which the flow is half the damper's position, plus the fan's speed."""
    folder, random = tmp_path_factory.mktemp("duct"), np.random.default_rng(0)
    damper = random.choice([20.5, 40.5, 60.5, 80.5], ROWS // 20).repeat(20)
    fan = 8 + np.sin(np.arange(ROWS) / 9) + random.normal(0, 0.05, ROWS)
    flow = damper / 2 + fan + random.normal(0, 0.1, ROWS)
    table = np.column_stack((START + 60 * np.arange(ROWS), damper, fan, flow))
    np.savetxt(folder / "h.csv", table, "%.3f", ",", header="time,damper,fan,flow", comments="")
    history = read_history([folder / "h.csv"], ReadOptions(timezone="UTC"))
    write_bundle(train(history, Options(emulate=("flow",), regressor="lbfr")), folder / "bundle")
    return folder / "bundle", fan


@contextmanager
def link_broken(daemon, broker):
    """The broker drops the gateway's connection when another client takes its id."""
    daemon.process.send_signal(signal.SIGSTOP)
    single("spare", hostname="127.0.0.1", port=broker.port, client_id="softgauge-shed")
    yield
    daemon.process.send_signal(signal.SIGCONT)


@needs_mosquitto
@pytest.mark.parametrize(
    ("retained_before", "in_the_break", "expected"),
    [
        (20.5, (80.5, True), 80.5),
        (20.5, None, 20.5),
        (None, (80.5, False), None),
        (60.5, (80.5, False), None),
    ],
    ids=["retained change", "retained, no change", "nothing retained", "an old retained value"],
)
def test_after_a_break_a_steady_value_is_good_only_if_something_shows_it(
    tmp_path, broker, peer, duct, retained_before, in_the_break, expected
):
    path, fan = duct
    turns = count()

    def play(rounds):
        for _, turn in zip(range(rounds), turns, strict=False):
            peer.publish("plant/duct", {"time": START + 60 * turn, "fan": fan[turn]})
        return peer.wait("softgauge/shed/duct/readings", turn + 1)[-1], fan[turn]

    if retained_before:
        peer.publish("plant/duct/damper", retained_before, retain=True, qos=1).wait_for_publish()
    sensors = {"damper": {"steady": True, "stale_after": 86_400}}
    with Daemon(tmp_path, broker, path, sensors=sensors) as daemon:
        peer.wait(STATUS)
        play(1)
        peer.publish("plant/duct/damper", 20.5)
        assert "flow" not in play(20)[0]["qualities"]
        with link_broken(daemon, broker):
            if in_the_break:
                value, retain = in_the_break
                peer.publish("plant/duct/damper", value, retain=retain, qos=1).wait_for_publish()
        wait_for(lambda: peer.heard(STATUS).count("online") == 2)
        frame, speed = play(20)
        if expected is None:
            assert frame["qualities"]["flow"] != "good"
            peer.publish("plant/duct/damper", expected := 80.5)
            frame, speed = play(20)
    assert frame["values"]["damper"] == expected
    assert frame["values"]["flow"] == pytest.approx(expected / 2 + speed, abs=1)
    assert "flow" not in frame["qualities"]
