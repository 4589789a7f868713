from datetime import datetime

import numpy as np
import pytest

from edge.batch import Batch
from edge.engine.features import Features
from edge.memory import Memory


@pytest.mark.parametrize("moment", ["2027-01-15T06:00+01:00", "2027-07-15T06:00+02:00"])
def test_the_time_of_day_is_that_of_the_bundles_zone_in_any_season(moment):
    features = Features(1, np.empty(0), np.ones(1), 60.0, "Europe/Berlin", Memory(1))
    times = np.array([datetime.fromisoformat(moment).timestamp()])
    row, _ = features.step(Batch(np.zeros(1, int)), times, np.ones(1), np.zeros((1, 1)))
    np.testing.assert_allclose(row[0, 1:], [1, 0], atol=1e-6)  # the sine and cosine of 6 o'clock
