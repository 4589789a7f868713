"""Changes through the sampler, the clocks and the framer, in simulated time."""

from dataclasses import replace
from math import inf

import numpy as np
import pytest

from edge.bundle import load_bundle
from edge.config.settings import Limits
from edge.mqtt.sparkplug.host import DOUBT_WAIT
from edge.mqtt.sparkplug.sampling import Sampler
from edge.service.pipeline import Pipeline
from testbed.sparkplug import START, HostRig, Node, metric

PERIOD = 60


@pytest.fixture(scope="module")
def bundle(bundle_path):
    return load_bundle(bundle_path)


class Plant:
    """A device that is born at START with the value 0 for each physical sensor."""

    def __init__(self, folder, bundle, config="inputs: [{sparkplug: plant}]", devices=1, age=0):
        self.pipeline = pipeline = Pipeline(bundle, Limits(), START)
        pipeline.set_wall_clock(START)
        self.names = [sensor.name for sensor in bundle.physical]
        self.node, self.silences = Node(), 0
        self.rig = HostRig(
            folder,
            config,
            bundle.inputs,
            lambda rig: Sampler(pipeline, bundle, lambda: pipeline.now, rig.stats),
        )
        self.send("NBIRTH", None)
        for n in range(devices):
            stamp = round(1000 * (START - age))
            own = [metric(name, 0.0, timestamp=stamp) for name in self.names[n::devices]]
            self.send("DBIRTH", f"d{n}", own)

    def send(self, kind, device="d0", metrics=(), time=None):
        self.rig.send(self.node.message(kind, device, metrics, time or self.pipeline.now))

    def until(self, seconds):
        pipeline, sampler = self.pipeline, self.rig.follower
        while pipeline.now < START + seconds:
            soonest = max(min(pipeline.deadline, sampler.deadline), pipeline.now + 1e-3)
            pipeline.now = self.rig.now = min(soonest, START + seconds)
            pipeline.expire()
            sampler.expire()
            self.silences += len(pipeline.framer.take_silent())

    def frames(self):
        """Their times since the start, and their physical readings."""
        frames = self.pipeline.framer.take()
        return (frames.times - START).round(2).tolist(), frames.readings[:, : len(self.names)]


def test_without_changes_there_is_a_whole_frame_each_period(tmp_path, bundle):
    plant = Plant(tmp_path, bundle)
    plant.until(10.5 * PERIOD)
    times, readings = plant.frames()
    assert times == list(range(0, 601, PERIOD)) and not readings.any() and not plant.silences


def test_a_change_is_answered_within_a_second(tmp_path, bundle):
    plant = Plant(tmp_path, bundle)
    plant.until(100)
    plant.send("DDATA", metrics={plant.names[3]: 7.0})
    plant.until(101)
    times, readings = plant.frames()
    assert times == [0, 60, 100] and readings[-1].tolist() == [0, 0, 0, 7, 0, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(("step", "learnt"), [(0.01, 1), (1, 2), (5, 4)])
def test_a_round_that_comes_metric_by_metric_is_one_frame(tmp_path, bundle, step, learnt):
    plant = Plant(tmp_path, bundle)
    for number in range(1, 21):
        for index, name in enumerate(plant.names[1:]):
            plant.until(number * PERIOD + index * step)
            plant.send("DDATA", metrics={name: float(number)})
    plant.until(21 * PERIOD)
    _, readings = plant.frames()
    # The first rounds show how long one takes, and no frame waits so long that it is overdue.
    assert readings[learnt:, 1:].tolist() == [[n] * 9 for n in range(learnt, 21)]
    assert not plant.silences and not plant.pipeline.framer.drops


def test_one_fast_metric_brings_no_more_frames(tmp_path, bundle):
    plant = Plant(tmp_path, bundle)
    for second in range(1, 20 * PERIOD):
        plant.until(second)
        plant.send("DDATA", metrics={plant.names[0]: float(second)})
    times, readings = plant.frames()
    assert 20 <= len(times) <= 22 and readings[:, 0].tolist() == times and not plant.silences


@pytest.mark.parametrize("devices", [1, 3])
@pytest.mark.parametrize("seed", range(5))
def test_random_changes_give_true_frames_without_silence_or_notice(tmp_path, bundle, devices, seed):
    plant = Plant(tmp_path, bundle, "inputs: [{sparkplug: plant, asset: line}]", devices)
    random = np.random.default_rng(seed)
    moments = np.cumsum(random.exponential(PERIOD / 3**seed * 4, 300)).round(2)
    columns = random.integers(10, size=300)
    for moment, column in zip(moments.tolist(), columns, strict=True):
        plant.until(moment + 0.02)
        plant.send("DDATA", f"d{column % devices}", {plant.names[column]: moment}, START + moment)
    plant.until(moments[-1] + 3 * PERIOD)
    times, readings = plant.frames()

    def truth(time):  # each value is the moment at which it was sent
        return [moments[(columns == c) & (moments <= time)].max(initial=0) for c in range(10)]

    for time, row in zip(times, readings, strict=True):
        assert (truth(time - 1.5 * PERIOD) <= row).all() and (row <= truth(time + 0.01)).all()
    assert readings[-1].tolist() == truth(inf) and np.diff(times).max() <= 1.5 * PERIOD
    assert not plant.silences and not plant.pipeline.open_episodes(0)


@pytest.mark.parametrize("error", [-86_400, 86_400])
def test_one_wild_timestamp_does_not_move_the_assets_time(tmp_path, bundle, error):
    plant = Plant(tmp_path, bundle)
    plant.until(300)
    plant.send("DDATA", metrics={plant.names[0]: 7.0}, time=START + 300 + error)
    plant.until(1000)
    times, readings = plant.frames()
    assert times == sorted(times) and 900 < times[-1] <= 1000 and readings[-1, 0] == 7


def test_a_birth_of_long_unchanged_values_is_of_the_present_and_delays_no_change(tmp_path, bundle):
    plant = Plant(tmp_path, bundle, age=86_400)
    plant.until(40)
    plant.send("DDATA", metrics={plant.names[0]: 7.0})
    plant.until(41)
    assert plant.frames()[0] == [0, 40]


def test_a_virtual_sensor_is_measured_only_in_the_frame_in_which_it_changes(tmp_path, bundle):
    plant = Plant(tmp_path, bundle)
    for second, kind in ((30, "DBIRTH"), (90, "DDATA")):
        plant.until(second)
        plant.send(kind, metrics=dict.fromkeys([*plant.names, bundle.virtual[0].name], second))
    plant.until(230)
    measured = np.isfinite(plant.pipeline.framer.take().readings[:, len(plant.names)])
    assert measured.tolist() == [False, False, True, False, False]


def test_a_death_and_a_new_birth_each_give_a_frame_at_once(tmp_path, bundle):
    plant = Plant(tmp_path, bundle)
    plant.until(10)
    plant.send("DDEATH")
    plant.until(20)
    plant.send("DBIRTH", metrics=[metric(n, 0.0, timestamp=int(1000 * START)) for n in plant.names])
    times, readings = plant.frames()
    assert times == [0, 10, 20] and readings.tolist() == [[0] * 10, [inf] * 10, [0] * 10]


@pytest.fixture(params=["awaited", "steady"])
def either_bundle(request, bundle):
    if request.param == "awaited":
        return bundle
    steady = tuple(replace(each, awaited=False, stale_after=43_200) for each in bundle.physical)
    return replace(bundle, period=3600, physical=steady)


@pytest.mark.parametrize("devices", [1, 2])
def test_births_that_follow_a_delayed_death_at_once_are_not_late(tmp_path, either_bundle, devices):
    plant = Plant(tmp_path, either_bundle, "inputs: [{sparkplug: plant, asset: line}]", devices)
    plant.until(40.05)
    plant.send("NDEATH", None)
    plant.send("NBIRTH", None, time=START + 40)
    for n in range(devices):
        plant.send("DBIRTH", f"d{n}", dict.fromkeys(plant.names[n::devices], 1.0), START + 40)
    plant.until(45)
    assert plant.frames()[1][:, :2].tolist() == [[0, 0], [inf, inf], [1, 1]]


def test_a_metric_that_fails_and_recovers_under_an_old_timestamp_does_so_at_once(
    tmp_path, either_bundle
):
    plant, old = Plant(tmp_path, either_bundle), round(1000 * (START - 500))
    for second, fields in ((40, {"is_null": True}), (100, {"value": 5.0})):
        plant.until(second)
        plant.send("DDATA", metrics=[metric(plant.names[0], timestamp=old, **fields)])
    plant.until(105)
    times, readings = plant.frames()
    assert times == [0, 40, 100] and readings[:, 0].tolist() == [0, inf, 5]


def test_after_an_unreadable_message_nothing_is_held_until_the_next_fits(tmp_path, bundle):
    plant = Plant(tmp_path, bundle)
    plant.rig.send(("spBv1.0/plant/DDATA/hall/d0", b"\xff", False))
    plant.until(DOUBT_WAIT)
    plant.rig.send()
    plant.until(100)
    plant.rig.follower.configure(plant.pipeline, bundle)
    plant.rig.reconfigure("inputs: [{sparkplug: plant}]")
    plant.send("DDATA", metrics={plant.names[0]: 7.0})
    times, readings = plant.frames()
    assert times == [0, DOUBT_WAIT, 100]
    assert readings[:, :2].tolist() == [[0, 0], [inf, inf], [7, 0]]


def test_with_only_steady_sensors_and_a_long_period_changes_wait_for_seconds(tmp_path, bundle):
    steady = tuple(replace(each, awaited=False, stale_after=43_200) for each in bundle.physical)
    plant = Plant(tmp_path, replace(bundle, period=3600, physical=steady))
    for second, name in zip((100, 101, 200), plant.names, strict=False):
        plant.until(second)
        plant.send("DDATA", metrics={name: 1.0})
    plant.until(210)
    times, readings = plant.frames()
    assert times == [0, 100, 105, 200] and readings.sum(axis=1).tolist() == [0, 1, 2, 3]


def test_one_of_an_assets_devices_can_die_and_return_and_the_node_ends_them_together(
    tmp_path, bundle
):
    plant = Plant(tmp_path, bundle, 'inputs: [{sparkplug: plant, asset: "{node}"}]', devices=2)
    plant.until(40)
    plant.send("DDEATH", "d1")
    plant.until(120)
    plant.send("DBIRTH", "d1", dict.fromkeys(plant.names[1::2], 1.0))
    plant.until(130)
    plant.send("NDEATH", None)
    plant.until(1000)
    times, readings = plant.frames()
    assert times == pytest.approx([0, 40, 100, 120, 130], abs=0.5)
    assert readings[:, :2].tolist() == [[0, 0], [0, inf], [0, inf], [0, 1], [inf, inf]]


@pytest.mark.parametrize("offset", [7200, -7200])
def test_steady_sensors_follow_a_step_of_the_nodes_clock_within_a_few_changes(
    tmp_path, bundle, offset
):
    steady = tuple(replace(each, awaited=False, stale_after=86_400) for each in bundle.physical)
    plant = Plant(tmp_path, replace(bundle, period=900, physical=steady))
    for number in range(1, 5):
        plant.until(10 * number)
        plant.frames()
        stamp = plant.pipeline.now + offset
        plant.send("DDATA", metrics={plant.names[0]: float(number)}, time=stamp)
        plant.until(10 * number + 9)
        frames = plant.pipeline.framer.take()
        if number == 1:
            assert frames.unconfirmed[-1, 0]
    assert frames.readings[-1, 0] == 4 and frames.unconfirmed is None
