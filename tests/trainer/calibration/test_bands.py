"""y follows x, with an error that grows with z."""

import numpy as np
import pytest

from edge.engine.records import Quality
from tests.examples import ar1, history_of, part
from trainer.replay import replay
from trainer.train import Options, train

ROWS = 12_000


@pytest.fixture(scope="module")
def outcome():
    x, z = ar1(ROWS, 0, memory=0.9), ar1(ROWS, 1, memory=0.9)
    size = 0.12 * np.exp(0.6 * z)
    plant = history_of({"x": x, "z": z, "y": x + size * ar1(ROWS, 2, memory=0)})
    bundle = train(part(plant, slice(8000)), Options(keep=("x", "z"), tolerance=("0.2",))).bundle
    results = replay(bundle, part(plant, slice(8000, None), only=("x", "z")))
    errors = np.abs(results.estimates[:, 0] - plant.readings[8000:, 2])
    return size[8000:], errors, results.bands[:, 2], results.qualities[:, 2]


def test_the_band_covers_easy_and_hard_operating_points_alike(outcome):
    size, errors, bands, _ = outcome
    for third in np.array_split(size.argsort(), 3):
        assert 0.83 < (errors <= bands)[third].mean() < 0.97


def test_an_estimate_is_degraded_where_it_is_expected_to_miss_its_tolerance(outcome):
    _, errors, _, qualities = outcome
    good, degraded = (errors[qualities == each] for each in (Quality.GOOD, Quality.DEGRADED))
    assert np.sqrt(np.mean(good**2)) < 0.2 < np.sqrt(np.mean(degraded**2))
    assert len(good) > 0.8 * len(errors)
