import numpy as np
import pytest

from edge.batch import Batch
from edge.engine.holding import Holding
from edge.memory import Memory
from edge.sensor import Sensor

NOTHING = np.nan


def levels(readings, clocks=None, **described):
    """Of one sensor that is read every hour and held for three."""
    sensor = Sensor("s", **{"interval": 3600.0, "stale_after": 3 * 3600.0, **described})
    hours = np.arange(len(readings)) if clocks is None else np.array(clocks)
    batch, column = Batch(np.zeros(len(readings), int)), np.array(readings, float)[:, None]
    return Holding([sensor], Memory(1)).step(batch, 3600.0 * hours, column).levels[:, 0]


def test_a_counters_rate_holds_across_a_reset_and_a_missed_reading():
    found = levels([10, 12, 1, 4, NOTHING, NOTHING, 16], kind="counter")
    np.testing.assert_allclose(found, [np.nan, 2, 2, 3, 3, 3, 4])


def test_a_counters_rise_over_an_outage_is_no_rate():
    found = levels([10, 12, 90, 93], [0, 1, 20, 21], kind="counter")
    np.testing.assert_allclose(found, [np.nan, 2, np.nan, 3])


def test_a_counter_that_reports_only_changes_slows_down_while_it_is_silent():
    readings = [10, 16, NOTHING, NOTHING, NOTHING, 20, 26]
    found = levels(readings, kind="counter", awaited=False, stale_after=1e6)
    np.testing.assert_allclose(found, [np.nan, 6, 6, 3, 2, 1, 6])


@pytest.mark.parametrize(("clock", "held"), [(11, 7), (9, np.nan)])
def test_nothing_is_held_after_the_clock_jumps_back(clock, held):
    np.testing.assert_array_equal(levels([7, NOTHING], [10, clock]), [7, held])
