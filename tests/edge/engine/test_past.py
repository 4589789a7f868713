import numpy as np
import pytest

from edge.batch import Batch
from edge.engine.channels import Channels
from edge.engine.past import LONGEST_DELAY, SMALL_BYTES, PastEstimates, Then
from edge.sensor import Sensor

SIZE = 2**20


def filled(times, assets=1, period=1.0, favoured=(), size=SIZE):
    """A log in which every asset's estimate is the time in hours."""
    past = PastEstimates(Channels([Sensor("a")]), period, assets, size)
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


def test_the_log_stays_small_until_an_asset_has_a_late_reading():
    times, size = np.arange(0, LONGEST_DELAY, 120.0), 8 * SMALL_BYTES
    unused, used = (filled(times, 100, 120.0, favoured, size) for favoured in ([], [7]))
    assert unused.snapshot()["rows"].nbytes <= SMALL_BYTES
    assert unused.recall(8, times[501]).then.scores[0, 0] == pytest.approx(times[501] / 3600)
    assert used.count == 100 * len(times)


def test_nothing_is_recalled_of_a_time_without_frames():
    past = filled(np.r_[0:100, 200:300].astype(float))
    assert [past.recall(0, time) is None for time in (-5, 50, 150, 305)] == [1, 0, 1, 1]
    past.forget(0)
    assert past.recall(0, 50) is None
