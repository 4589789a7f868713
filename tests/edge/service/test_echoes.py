"""Estimates that come back on an input topic, and real readings that look like them."""

import csv
from dataclasses import replace
from math import floor, log10

import numpy as np
import pytest

from edge.config.inputs import SensorSettings
from edge.config.settings import Limits
from edge.mqtt.stats import Stats
from edge.service.echoes import EchoDetector, EchoFilter
from edge.service.pipeline import Pipeline
from edge.service.tuning import EchoSettings
from testbed.daemon import Daemon
from testbed.mosquitto import wait_for

READINGS, LOGGED = "softgauge/shed/pump/readings", "are Softgauge's own estimates"


def as_shown(value, sensor):
    """With the decimals that Home Assistant is told to show."""
    return round(value, max(0, -floor(log10(sensor.error))))


def truth(history, sensor):
    return history.readings[:, history.names.index(sensor.name)].tolist()


def test_echoes_are_ignored_logged_once_and_not_recorded_while_a_real_sensor_is_kept(
    tmp_path, broker, peer, bundle, bundle_path, rows, plant_history
):
    exact, shown, real = bundle.virtual[:3]
    measured, sent = truth(plant_history, real), []
    with (
        Daemon(tmp_path, broker, bundle_path) as daemon,
        Daemon(tmp_path, broker, None, command=["record"], name="recorder") as recorder,
    ):
        daemon.says("connected")
        recorder.says("connected")
        for number, row in enumerate(rows[:90]):
            values = [frame["values"] for frame in peer.wait(READINGS, number)]
            back = {exact.name: values[-1][exact.name]} if number else {}
            if number >= 3:
                back[shown.name] = as_shown(values[-3][shown.name], shown)
            if number % 3 == 1:  # every tenth true reading happens to equal the rounded estimate
                value = values[-1][real.name] if number % 30 == 16 else measured[number]
                sent.append(as_shown(value, real) if number > 1 else value)
                back[real.name] = sent[-1]
            peer.publish("plant/pump", row | back)
        frames = peer.wait(READINGS, 90)
        stats = wait_for(
            lambda: [s for s in peer.heard("softgauge/shed/stats") if s["frames"] == 90]
        )
        peer.publish("plant/pump", "")
        recorder.says("dropped (empty)")
        assert recorder.stop() == 0
    assert all({exact.name, shown.name} <= frame["bands"].keys() for frame in frames)
    assert [frame["values"][real.name] for frame in frames[1::3]] == sent
    assert list(stats[0]["shadow"]["pump"]) == [real.name]
    assert stats[0]["drops"] == {"echo": 89 + 87}
    for log in (daemon.log, recorder.log):
        assert [log.count(f"{each.name} {LOGGED}") for each in (exact, shown, real)] == [1, 1, 0]
    with next(tmp_path.glob("recording/*")).open() as file:
        recorded = [(row["sensor"], float(row["value"])) for row in csv.DictReader(file)]
    assert not {exact.name, shown.name} & {name for name, _ in recorded}
    assert [value for name, value in recorded if name == real.name] == sent


def taken(bundle, rows, reading, settings=None):
    """For each frame, whether the first virtual sensor's `reading(frame, published)` was taken."""
    pipeline, stats, first = Pipeline(bundle, Limits(), 0), Stats(), len(bundle.physical)
    sensors = {bundle.virtual[0].name: settings} if settings else {}
    sink, published, kept = (
        EchoFilter(pipeline, EchoDetector(EchoSettings()), sensors, stats),
        [],
        [],
    )
    for number, row in enumerate(rows):
        before = stats.drops["echo"]
        if (value := reading(number, published)) is not None:
            sink.add("pump", row["time"], [first], [value])
        kept.append(value is not None and stats.drops["echo"] == before)
        physical = [row[sensor.name] for sensor in bundle.physical]
        sink.add("pump", row["time"], list(range(first)), physical)
        sink.published(results := pipeline.step(), ["pump"])
        published.append(float(results.values[0, first]))
    return np.array(kept)


@pytest.mark.parametrize("lag", [1, 4])
def test_a_real_sensor_is_replaced_by_its_echo_and_comes_back(
    bundle, rows, plant_history, caplog, lag
):
    measured = truth(plant_history, bundle.virtual[0])
    kept = taken(bundle, rows[:200], lambda n, out: out[-lag] if 50 <= n < 150 else measured[n])
    assert kept[:50].all() and not kept[60:150].any() and kept[150:].all()
    assert caplog.text.count(LOGGED) == 1


def as_published(value):
    return float(f"{value:.7g}")


@pytest.mark.parametrize("lag", [13, 40, 140])
@pytest.mark.parametrize("real_before", [False, True])
def test_an_echo_that_has_waited_in_a_queue_is_recognised(
    bundle, rows, plant_history, caplog, lag, real_before
):
    measured = truth(plant_history, bundle.virtual[0])

    def reading(number, published):
        if number >= 200:
            return as_published(published[-lag])
        return measured[number] if real_before and number == 10 else None

    kept = taken(bundle, rows[:260], reading)
    assert not kept[202 if real_before else 200 :].any()
    assert caplog.text.count(LOGGED) == 1


def test_a_late_echo_does_not_confirm_a_wild_reading(bundle, rows, plant_history):
    sensor = bundle.virtual[0]
    wild = truth(plant_history, sensor)[50] + 3.0000001 * sensor.deviation

    def reading(number, published):
        return {50: wild, 80: wild, 130: as_published(wild)}.get(number)

    assert np.flatnonzero(taken(bundle, rows[:131], reading)).tolist() == [50, 80]


def test_true_spot_readings_with_many_digits_are_not_taken_for_late_echoes(
    bundle, rows, plant_history
):
    measured = np.random.default_rng(0).normal(truth(plant_history, bundle.virtual[0]), 0.01)
    kept = taken(bundle, rows[:1500], lambda n, _: None if n % 5 else as_published(measured[n]))
    assert kept[::5].all()


def test_true_spot_readings_among_echoes_are_taken(bundle, rows, plant_history):
    measured = truth(plant_history, bundle.virtual[0])

    def reading(number, published):
        return measured[number] if number % 20 == 19 else published[-1] if number else None

    assert np.flatnonzero(taken(bundle, rows[:100], reading)).tolist() == [19, 39, 59, 79, 99]


def test_a_sensor_that_reported_before_the_first_frame_may_later_equal_its_estimate(
    bundle, rows, plant_history
):
    sensor = bundle.virtual[0]

    def reading(number, published):
        if number == 30:
            return as_shown(published[-1], sensor)
        return None if number else truth(plant_history, sensor)[0]

    assert np.flatnonzero(taken(bundle, rows[:31], reading)).tolist() == [0, 30]


def test_an_echo_is_recognised_behind_a_scale(bundle, rows):
    def reading(number, published):
        return 1.8 * published[-1] + 32 if number else None

    assert not taken(bundle, rows[:30], reading, SensorSettings(scale=1.8, offset=32)).any()


@pytest.mark.parametrize("every", [1, 3])
def test_a_coarse_real_sensor_is_not_called_an_echo(bundle, rows, plant_history, caplog, every):
    sensor = bundle.virtual[0]
    measured = [as_shown(value, sensor) for value in truth(plant_history, sensor)]
    kept = taken(bundle, rows[:600], lambda n, _: None if (n + 1) % every else measured[n])
    assert kept.sum() > 0.95 * 600 / every and LOGGED not in caplog.text


def test_a_constant_sensor_is_passed_on_and_its_change_is_an_anomaly(bundle):
    standby = replace(bundle.physical[0], name="standby", mean=0.0)
    pipeline = Pipeline(replace(bundle, constant=(standby,)), Limits(), 0)
    sink = EchoFilter(pipeline, EchoDetector(EchoSettings()), {}, Stats())
    columns = [*range(len(bundle.physical)), len(bundle.sensors)]
    for frame, value in enumerate([0.0, 0.0, 1.0]):
        readings = [*(sensor.mean for sensor in bundle.physical), value]
        sink.add("pump", 1.7e9 + frame * bundle.period, columns, readings)
    events = [(event.kind, event.sensors) for event in pipeline.step().events]
    assert ("anomaly", ("standby",)) in events
