"""Wrong clocks where every physical sensor reports only changes, on a simulated arrival clock."""

from dataclasses import replace

import numpy as np
import pytest

from edge.config.settings import Limits
from edge.engine.records import Quality
from edge.engine.sources import Sender
from edge.service.pipeline import Pipeline

HOUR, GAP = 3600, 10  # GAP is the seconds between changes


class Plant:
    """Devices that share the physical sensors. Device `n` changes only the sensor in column `n`."""

    def __init__(self, bundle, row, period, devices):
        timing = {"awaited": False, "interval": period, "stale_after": 86_400}
        physical = tuple(replace(each, **timing) for each in bundle.physical)
        bundle = replace(bundle, period=period, physical=physical)
        self.pipeline = Pipeline(bundle, Limits(assets=1), row["time"])
        self.pipeline.set_wall_clock(row["time"])
        self.physical, self.devices = physical, devices
        self.truth = np.array([row[each.name] for each in physical])
        self.times, self.shown, self.good = [], self.truth * np.nan, np.zeros(len(physical), bool)

    def send(self, device, columns, offset):
        stamp, values = self.pipeline.now + offset, self.truth[columns].tolist()
        self.pipeline.add("pump", stamp, columns, values, Sender(f"node{device}"))

    def start(self, offset=0):
        for device in range(self.devices):
            self.send(device, list(range(device, len(self.truth), self.devices)), offset)
        self.wait(GAP)

    def change(self, device, offset=0, wait=GAP):
        self.truth[device] += self.physical[device].noise / 10
        self.send(device, [device], offset)
        self.wait(wait)

    def wait(self, seconds):
        pipeline, end = self.pipeline, self.pipeline.now + seconds
        while pipeline.deadline <= end:
            pipeline.now = max(pipeline.now, pipeline.deadline)
            pipeline.expire()
        pipeline.now = end
        if pipeline.framer:
            results = pipeline.step()
            self.times += results.times.tolist()
            self.shown = results.values[-1, : len(self.truth)]
            self.good = results.qualities[-1, : len(self.truth)] == Quality.GOOD

    @property
    def right(self):
        return np.isclose(self.shown, self.truth, rtol=1e-7, atol=0)


periods = pytest.mark.parametrize("period", [60, 900, HOUR])


@periods
@pytest.mark.parametrize(("devices", "wrong"), [(1, 1), (3, 1), (3, 3)])
@pytest.mark.parametrize("offset", [2 * HOUR, -2 * HOUR, 600, -600])
@pytest.mark.parametrize("before", [0, 9])
def test_after_a_step_each_change_is_answered_or_its_old_value_is_not_good(
    bundle, rows, period, devices, wrong, offset, before
):
    plant = Plant(bundle, rows[0], period, devices)
    plant.start()
    for turn in range(before):
        plant.change(turn % devices)
    for turn in range(6 * devices):
        plant.change(turn % devices, offset * (turn % devices < wrong))
        assert (plant.right | ~plant.good).all(), turn
    if wrong == devices and abs(offset) > 1.5 * period:
        assert plant.right.all() and plant.good[:devices].all()


@periods
@pytest.mark.parametrize("devices", [1, 3])
def test_a_clock_that_is_ahead_from_the_start_is_followed_once_each_device_has_changed(
    bundle, rows, period, devices
):
    plant = Plant(bundle, rows[0], period, devices)
    plant.start(2 * HOUR)
    for device in range(devices):
        plant.change(device, 2 * HOUR)
    assert plant.right.all() and plant.good.all()


@periods
@pytest.mark.parametrize("devices", [1, 3])
@pytest.mark.parametrize("before", [0, 9])
@pytest.mark.parametrize("offset", [2 * HOUR, -2 * HOUR, 10**8])
def test_a_lone_wild_stamp_is_dropped_and_only_its_sensor_is_in_doubt(
    bundle, rows, period, devices, before, offset
):
    plant = Plant(bundle, rows[0], period, devices)
    plant.start()
    for turn in range(before):
        plant.change(turn % devices)
    plant.change(0, offset, wait=60)
    assert np.flatnonzero(~plant.good).tolist() == np.flatnonzero(~plant.right).tolist() == [0]
    plant.change(0)
    assert plant.right.all() and plant.good.all()
    assert (np.diff(plant.times) > 0).all() and plant.times[-1] <= plant.pipeline.now
    assert plant.pipeline.framer.drops == {"time" if offset > 0 else "late": 1}


@periods
@pytest.mark.parametrize("devices", [1, 3])
def test_a_backlog_of_changes_gives_the_frames_of_live_traffic(bundle, rows, period, devices):
    live, late = (Plant(bundle, rows[0], period, devices) for _ in range(2))
    gaps = np.random.default_rng(0).choice([3, 20, 300, 2 * period], 30).tolist()
    live.start()
    late.start()
    late.wait(sum(gaps))
    for turn, gap in enumerate(gaps):
        late.change(turn % devices, live.pipeline.now - late.pipeline.now, wait=0)
        live.change(turn % devices, wait=gap)
    late.wait(60)
    assert late.times == live.times and len(live.times) == 31
    np.testing.assert_allclose(late.shown, live.shown)
    assert late.good.all() and not late.pipeline.framer.drops
