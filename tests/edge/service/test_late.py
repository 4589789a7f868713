"""Laboratory values that arrive long after their sample time."""

import json
import time
from dataclasses import replace

import numpy as np
import pytest

from edge.config.settings import Limits
from edge.engine.records import Quality
from edge.engine.sources import Sender
from edge.service.pipeline import Pipeline
from testbed.daemon import Daemon
from testbed.mosquitto import wait_for
from tests.examples import PERIOD, ar1, history_of, part
from trainer.dataset.tuning import ModelSettings
from trainer.export.folder import write_bundle
from trainer.replay import replay
from trainer.train import Options, train

PAST, ROWS, START = 6000, 3200, 1.7e9
FEED = ar1(PAST + ROWS, 0, memory=0.9)
PRODUCT = FEED + 0.3 * ar1(PAST + ROWS, 1, memory=0.998)
PLANT = history_of({"feed": FEED, "product": PRODUCT})
INPUTS = [{"topic": "plant/{asset}/+", "time": "time"}]


@pytest.fixture(scope="module")
def training():
    """Without the time of day, so that the readings can be sent under any date."""
    options = Options(emulate=("product",), tolerance=("0.4",), model=ModelSettings(harmonics=()))
    return train(part(PLANT, slice(PAST)), options)


@pytest.fixture(scope="module")
def plain(training):
    """The estimates without any true reading."""
    return replay(training.bundle, part(PLANT, slice(PAST, None), only=["feed"])).values[:, 1]


class Site:
    """A pipeline with one live asset."""

    def __init__(self, bundle, timed=True):
        self.pipeline, self.timed, self.frames = Pipeline(bundle, Limits(), 0.0), timed, 0
        self.pipeline.set_wall_clock(START)
        self.results, self.drops = [], self.pipeline.framer.drops

    def run(self, frames, offset=0.0, step=True):
        for row in range(self.frames, self.frames + frames):
            self.pipeline.now = row * PERIOD
            stamp = START + row * PERIOD if self.timed else None
            self.pipeline.add("a", stamp, [0], [FEED[PAST + row] + offset], Sender("plant"))
        self.frames += frames
        while step and self.pipeline.framer:
            self.results.append(self.pipeline.step())

    def lab(self, row, value):
        self.pipeline.add("a", START + row * PERIOD, [1], [value], Sender("lab"))

    def column(self, name):
        return np.concatenate([getattr(each, name)[:, 1] for each in self.results])

    @property
    def events(self):
        return [event for each in self.results for event in each.events]

    @property
    def shadow(self):
        return self.pipeline.engine.shadow(0).get("product")


@pytest.fixture
def site(training):
    return Site(training.bundle)


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("age", [3, 100, 2879])
def test_a_late_value_acts_as_a_spot_reading_of_that_age(training, plain, age, timed):
    site, live = Site(training.bundle, timed), part(PLANT, slice(PAST, None), only=["feed"])
    live.readings[200, 1] = plain[200] + 0.4
    site.run(201 + age)
    site.lab(200, plain[200] + 0.4)
    site.run(50)
    values, on_time = site.column("values"), replay(training.bundle, live).values[:, 1]
    np.testing.assert_allclose(values[-50:], on_time[201 + age :][:50], atol=0.02)
    assert np.mean(values[-50:] - plain[201 + age :][:50]) > 0.02
    assert (site.shadow["readings"], site.shadow["error"]) == (1, pytest.approx(0.4, abs=0.02))
    assert not site.drops and not site.events and site.pipeline.timed("a") == timed


def test_a_value_from_over_two_days_ago_or_before_the_first_frame_is_late(site, plain):
    site.lab(-10, 0.1)
    site.run(3000)
    site.lab(100, plain[100])
    assert site.drops == {"late": 2} and not site.shadow
    np.testing.assert_allclose(site.column("values"), plain[:3000], atol=0.02)


def test_an_older_value_counts_but_does_not_override_a_newer_one(training, plain):
    sites = Site(training.bundle), Site(training.bundle)
    for site in sites:
        site.run(400)
        site.lab(380, plain[380] + 0.3)
    sites[1].lab(300, plain[300] - 0.3)
    for site in sites:
        site.run(20)
    np.testing.assert_array_equal(*(site.column("values") for site in sites))
    assert [site.shadow["readings"] for site in sites] == [1, 2]


@pytest.mark.parametrize("error", [3.0, 500.0])
def test_a_wild_value_corrects_nothing(site, plain, error):
    site.run(400)
    site.lab(380, plain[380] + error)
    site.run(20)
    np.testing.assert_allclose(site.column("values"), plain[:420], atol=0.02)


def test_late_readings_are_expected_of_a_sampled_sensor_and_after_a_reload(training):
    bundle = training.bundle
    sampled = replace(bundle, virtual=(replace(bundle.virtual[0], interval=100 * PERIOD),))
    first, second = (Pipeline(each, Limits(), 0.0) for each in (sampled, bundle))
    assert [each.engine.past[0].sampled for each in (first, second)] == [["product"], []]
    second.inherit(first)
    assert second.engine.past[0].sampled == ["product"]


def test_a_value_is_not_compared_with_an_estimate_that_is_too_uncertain_to_interpolate(site, plain):
    site.pipeline.engine.keep_past(2000)
    for _ in range(100):
        site.run(20)
    for row in range(100, 116):
        site.lab(row, plain[row])
    assert site.drops["late"] >= 14
    assert not site.shadow or site.shadow["error"] < 0.2


def test_a_value_that_is_sent_again_counts_once(site, plain):
    site.run(400)
    for _ in range(5):
        site.lab(300, plain[300] + 0.2)
    assert (site.shadow["readings"], site.drops) == (1, {"repeated": 4})


def test_results_do_not_depend_on_whether_frames_were_waiting(training, plain):
    sites = Site(training.bundle), Site(training.bundle)
    for site, step in zip(sites, (True, False), strict=True):
        for row in (50, 150, 250):
            site.run(100, step=step)
            site.lab(row, plain[row] + row / 1000)
        site.run(100)
    np.testing.assert_allclose(*(site.column("values") for site in sites), atol=1e-4)


def test_a_value_from_a_silence_leaves_the_backlog_its_place(site, plain):
    site.run(100)
    site.pipeline.now = 300 * PERIOD
    site.lab(200, plain[200] + 0.2)
    site.pipeline.now += 60
    site.pipeline.expire()
    for row in range(100, 302):
        site.pipeline.add("a", START + row * PERIOD, [0], [FEED[PAST + row]], Sender("plant"))
    site.run(0)
    assert (len(site.column("values")), site.shadow["readings"], site.drops) == (302, 1, {})


def test_late_values_out_of_tolerance_raise_drift(site, plain):
    site.run(120)
    for row in range(60, 900, 60):
        site.lab(row, plain[row] + 1.5)
        site.run(60)
    assert [(event.kind, event.sensors) for event in site.events] == [("drift", ("product",))]
    assert site.column("qualities")[-1] == Quality.EXTRAPOLATING


def test_late_values_end_a_doubt(training, plain):
    virtual = (replace(training.bundle.virtual[0], unchecked=True),)
    site = Site(replace(training.bundle, virtual=virtual))
    site.run(1000)
    assert site.column("qualities")[-1] == Quality.EXTRAPOLATING
    for row in range(100, 900, 50):
        site.lab(row, plain[row] + 0.05)
    site.run(50)
    assert np.median(site.column("qualities")[-50:]) == Quality.GOOD


def test_samples_from_before_a_doubt_do_not_end_it(site, plain):
    site.run(1000)
    site.run(300, offset=5.0)
    site.pipeline.engine.accept(0)
    for row in range(100, 900, 50):
        site.lab(row, plain[row] + 0.05)
    site.run(50, offset=5.0)
    assert site.shadow["readings"] == 16
    assert (site.column("qualities")[-50:] == Quality.EXTRAPOLATING).all()


class Gateway:
    """The same behind a real broker. The last of its `frames` is of the present."""

    def __init__(self, peer, frames):
        self.peer, self.start, self.frames = peer, time.time() // 1 - frames * PERIOD, 0

    def send(self, device, row, **values):
        body = {"time": self.start + row * PERIOD, **values}
        self.peer.publish(f"plant/a/{device}", json.dumps(body))

    def run(self, frames):
        for row in range(self.frames, self.frames + frames):
            self.send("feed", row, feed=FEED[PAST + row])
        self.frames += frames
        heard = self.peer.wait("softgauge/shed/a/readings", self.frames)
        return np.array([each["values"]["product"] for each in heard])

    def stats(self):
        topic = "softgauge/shed/stats"
        return self.peer.wait(topic, len(self.peer.heard(topic)) + 2)[-1]


@pytest.fixture
def daemon(tmp_path, broker, peer, training):
    write_bundle(training, tmp_path / "bundle")
    settings = {"inputs": INPUTS, "stats_every": 0.1, "state": "state"}
    with Daemon(tmp_path, broker, tmp_path / "bundle", **settings) as running:
        peer.wait("softgauge/shed/status")
        yield running


def test_behind_a_broker_late_values_correct_estimates_and_outlast_a_reload(daemon, peer, plain):
    gateway = Gateway(peer, 520)
    gateway.run(500)
    daemon.reload()
    for row in range(100, 460, 60):
        gateway.send("lab", row, product=round(plain[row] + 0.5, 1))
    gateway.send("lab", -3000, product=0.3)
    assert np.mean(gateway.run(20)[500:] - plain[500:520]) > 0.2
    stats = gateway.stats()
    assert stats["drops"] == {"late": 1}
    assert stats["shadow"]["a"]["product"]["readings"] == 6
    assert not peer.heard("softgauge/shed/a/events")


def test_a_value_from_before_a_restart_is_still_compared(daemon, peer, plain):
    gateway = Gateway(peer, 320)
    gateway.run(300)
    daemon.stop()
    daemon.start()
    wait_for(lambda: peer.heard("softgauge/shed/status").count("online") == 2, timeout=15)
    gateway.send("lab", 200, product=plain[200] + 0.4)
    assert np.mean(gateway.run(20)[305:] - plain[305:320]) > 0.05
    stats = gateway.stats()
    assert stats["shadow"]["a"]["product"]["error"] == pytest.approx(0.4, abs=0.01)
    assert not stats["drops"]


def test_estimates_that_come_back_rounded_under_their_own_time_are_echoes(daemon, peer):
    gateway = Gateway(peer, 300)
    values = gateway.run(300)
    for row in range(100, 200):
        gateway.send("lab", row, product=round(values[row], 2))
    gateway.run(1)
    stats = gateway.stats()
    assert (stats["drops"], stats["shadow"]) == ({"echo": 100}, {})
