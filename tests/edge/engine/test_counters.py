import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.batch import Batch
from edge.engine.holding import Holding
from edge.memory import Memory
from edge.sensor import Sensor

METER = Sensor("meter", kind="counter", interval=3600, stale_after=9000, mean=2, seen=(0, 4))
NONE = np.nan


def held(totals, rows_per_step=1000):
    """The published totals and the rates of a meter that is read every hour."""
    holding, steps = Holding([METER], Memory(1)), []
    for start in range(0, len(totals), rows_per_step):
        some = np.array(totals[start : start + rows_per_step], float)[:, None]
        clocks = 3600.0 * (start + np.arange(len(some)))
        step = holding.step(Batch(np.zeros(len(some), int)), clocks, some)
        steps.append(np.hstack((step.readings, step.levels)))
    return np.vstack(steps).T


@pytest.mark.parametrize(
    "glitch", [[0], [0] * 10, [101.7], [101.0, 101.5], [1e6], [1e6, 1e6]], ids=str
)
def test_a_glitch_is_withheld_and_leaves_no_false_rate(glitch):
    true = 100.0 + 2 * np.arange(len(glitch) + 5)
    totals, rates = held([*true[:2], *glitch, *true[-3:]])
    np.testing.assert_array_equal(totals, [*true[:2], *[NONE] * len(glitch), *true[-3:]])
    assert set(rates[~np.isnan(rates)]) == {2}
    assert rates[-2] == 2


def test_a_reset_is_accepted_once_the_counter_counts_on():
    totals, rates = held([100, 102, 0, 3, 6])
    np.testing.assert_array_equal(totals, [100, 102, NONE, 3, 6])
    np.testing.assert_array_equal(rates, [NONE, 2, 2, 3, 3])


def test_an_idle_counter_that_is_reset_keeps_its_rate_and_in_time_its_total():
    totals, rates = held([100, 100] + [0] * 40)
    assert (rates[1:] == 0).all()
    assert np.isnan(totals[2:32]).all() and (totals[32:] == 0).all()


def test_a_rate_far_beyond_the_historys_is_accepted_if_it_lasts():
    _, rates = held([100, 102, 202, 302, 402, 502, 504])
    np.testing.assert_array_equal(rates[1:], [2, 2, 100, 100, 100, 2])


@given(st.lists(st.sampled_from([0, 1, 2, 60, 100, 102, 104, 900, NONE, np.inf]), min_size=1))
def test_results_do_not_depend_on_batches(totals):
    for rows in (1, 3):
        np.testing.assert_array_equal(held(totals, rows), held(totals))
