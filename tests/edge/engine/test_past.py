import numpy as np
import pytest

from edge.batch import Batch
from edge.engine.past import LONGEST_DELAY, SMALL_BYTES, EstimateLog, PastEstimates, Then
from edge.sensor import Sensor

SIZE = 2**20


def filled(times, assets=1, period=1.0, favoured=()):
    """A log in which every asset's estimate is the time in hours."""
    past = EstimateLog([Sensor("a")], period, assets, SIZE)
    for asset in favoured:
        past.favour(asset)
    for part in np.array_split(times, len(times) * assets // 4000 + 1):
        stamps = np.tile(part, assets)
        hours, zeros = stamps[:, None] / 3600, np.zeros((len(stamps), 1))
        batch = Batch(np.arange(assets).repeat(len(part)))
        past.add(batch, stamps, Then(hours, hours, zeros, zeros, zeros))
    return past


@pytest.mark.parametrize(("assets", "period"), [(1, 1.0), (1, 3600.0), (1000, 600.0)])
def test_two_days_can_be_recalled_from_bounded_memory(assets, period):
    times = np.arange(0, 2 * LONGEST_DELAY, period)
    past = filled(times, assets, period)
    assert past.snapshot()["rows"].nbytes <= SIZE
    for time in times[times >= times[-1] - LONGEST_DELAY][:: len(times) // 40]:
        assert past.recall(assets - 1, time).then.scores[0, 0] == pytest.approx(time / 3600)


def test_an_asset_that_has_late_readings_keeps_every_frame_among_a_thousand():
    times = np.arange(0, LONGEST_DELAY, 300.0)
    past = filled(times, 1000, 300.0, favoured=[7])
    assert not any(past.recall(7, time).errors.any() for time in times[::23])
    assert any(past.recall(8, time).errors.any() for time in times[::23])


def large_site(sampled=(), size=12 * SIZE):
    """A hundred assets with 40 sensors, of which these were read every eight hours."""
    sensors = [Sensor(f"s{at}", interval=28_800 if at in sampled else 60) for at in range(40)]
    return PastEstimates(sensors, 60.0, 100, size)


def play(past, minutes):
    """Each estimate is the minute plus the sensor's number."""
    for minute in minutes:
        values, zeros = np.tile(minute + np.arange(40.0), (100, 1)), np.zeros((100, 40))
        then = Then(values, values, zeros, zeros, zeros)
        past.add(Batch(np.arange(100)), np.full(100, 60.0 * minute), then)


def exact(past, minutes, sensor):
    """Whether each of these estimates is recalled without interpolation."""
    found = {minute: past.recall(8, 60.0 * minute, sensor) for minute in minutes}
    for minute, each in found.items():
        assert each.then.scores[0, sensor] == pytest.approx(minute + sensor)
    return not any(each.errors[0, sensor] for each in found.values())


def test_a_large_site_keeps_every_estimate_of_a_sampled_sensor_for_two_days():
    past, restored = large_site(sampled=[5]), large_site(sampled=[5])
    play(past, range(5000))
    restored.restore(past.snapshot())
    assert exact(past, range(2120, 5000, 97), 5) and exact(restored, range(2120, 5000, 97), 5)


def test_a_site_without_a_sampled_sensor_keeps_only_the_small_log():
    play(past := large_site(), range(500))
    assert sum(array.nbytes for array in past.snapshot().values()) <= SMALL_BYTES
    assert not exact(past, range(100, 110), 5)


def test_a_late_reading_makes_its_sensor_a_sampled_one_and_the_others_lose_nothing():
    play(past := large_site(sampled=[5]), range(300))
    past.favour(0, 2)
    play(past, range(300, 600))
    assert exact(past, range(0, 600, 7), 5) and exact(past, range(300, 600, 7), 2)
    assert not exact(past, range(0, 300, 7), 2)


def test_the_size_is_kept_however_many_sensors_turn_out_to_be_sampled():
    play(past := large_site(sampled=[5], size=SIZE), range(300))
    for sensor in range(40):
        past.favour(0, sensor)
    assert past.snapshot()["sampled_rows"].nbytes <= SIZE


def test_nothing_is_recalled_of_a_time_without_frames():
    past = filled(np.r_[0:100, 200:300].astype(float))
    assert [past.recall(0, time) is None for time in (-5, 50, 150, 305)] == [1, 0, 1, 1]
    past.forget(0)
    assert past.recall(0, 50) is None
