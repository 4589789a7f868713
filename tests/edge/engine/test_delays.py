import numpy as np
import pytest

from edge.batch import Batch
from edge.engine.delays import DelayLine
from edge.memory import Memory


def delayed(times, delay):
    """The time of the frame that is given for each frame, or NaN."""
    times = np.array(times, float)
    line = DelayLine(np.zeros(1, int), np.array([delay], float), Memory(1))
    values, known = line.step(
        Batch(np.zeros(len(times), int)), np.diff(times, prepend=-1e9), times[:, None]
    )
    return np.where(known, values, np.nan)[:, 0]


def test_a_value_comes_out_after_its_delay():
    np.testing.assert_array_equal(delayed(range(50), 7)[7:], np.arange(43))
    assert np.isnan(delayed(range(50), 7)[:6]).all()


def test_a_lost_frame_is_replaced_by_its_neighbour_and_a_gap_by_nothing():
    times = [0, 1, 2, 4, 5, *range(12, 25)]
    expected = [2, 2, 4, 5, 5, *[np.nan] * 4, 12, 12, 13, 14]
    np.testing.assert_array_equal(delayed(times, 10)[5:], expected)


@pytest.mark.parametrize("step", [0.3, 0.7, 1.5])
def test_the_delay_is_a_time_and_not_a_number_of_frames(step):
    times = step * np.arange(400)
    assert np.abs(times - 30 - delayed(times, 30))[times > 30].max() <= 0.75


@pytest.mark.parametrize("seed", range(4))
def test_results_do_not_depend_on_batching(seed):
    rng = np.random.default_rng(seed)
    assets, signals = rng.integers(3, size=900), rng.normal(size=(900, 2))
    periods = rng.choice([0, 0.5, 0.93, 1, 1, 1, 1.5, 4, 1e9], 900)
    outcomes = []
    for size in (1, 7, 900):
        line = DelayLine(np.array([1, 0, 1]), np.array([1.0, 5, 11]), Memory(3))
        outcome = np.empty((900, 3))
        for rows in np.split(np.arange(900), range(size, 900, size)):
            rows = rows[assets[rows].argsort(kind="stable")]
            values, known = line.step(Batch(assets[rows]), periods[rows], signals[rows])
            outcome[rows] = np.where(known, values, np.nan)
        outcomes.append(outcome)
    np.testing.assert_array_equal(outcomes[0], outcomes[1])
    np.testing.assert_array_equal(outcomes[0], outcomes[2])
