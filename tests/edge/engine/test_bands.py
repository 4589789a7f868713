"""Hand-worked cases: one estimate with a band of 0.1 that depends equally on two inputs.

Its promise is an RMS error of 0.12, so it is good up to a band of 0.24.
"""

from types import SimpleNamespace

import numpy as np
import pytest

from edge.batch import Batch
from edge.engine.bands import Bands, InputFlaws, Scale
from edge.engine.channels import Channels
from edge.engine.holding import HeldErrors
from edge.engine.quality import Promises
from edge.engine.records import Z_90, Quality, Values
from edge.engine.settings import BandSettings, QualitySettings
from edge.engine.targets import Targets
from edge.memory import Memory
from edge.sensor import Sensor

ESTIMATOR = SimpleNamespace(
    band=np.array([0.1]),
    sensitivity=np.full((2, 1), 1 / Z_90),
    ewma_spans=np.empty(0),
    warm_up_variance=np.empty((0, 1)),
    ageing=np.array([0.0003]),
    ageing_period=np.array([0.0, 100.0, 0.0]),
    whitening=np.eye(2),
    count=1,
)


def band_and_quality(
    scale=1.0,
    overshoot=(0, 0),
    uncertainty=None,
    time=0.0,
    held=None,
    unconfirmed=False,
    clock=None,
):
    sensor = Sensor("c", tolerance=0.12)
    inputs, output = Channels([Sensor("a"), Sensor("b")]), Targets.of([sensor])
    standing_in = None
    if uncertainty:
        doubt = np.array([uncertainty], float)
        standing_in = SimpleNamespace(uncertainty=doubt, substituted=doubt > 0)
    errors = held and HeldErrors(np.array([held]) ** 2, np.full((1, 2), unconfirmed))
    flaws = InputFlaws(standing_in, errors, np.array([True]) if clock else None)
    clock_variance = np.array([(clock or 0) / Z_90]) ** 2
    stage = Bands(ESTIMATOR, inputs, output, clock_variance, Memory(1), BandSettings())
    uncertainty = stage.step(
        Batch(np.zeros(1, int)),
        np.array([time]),
        np.ones(1),
        np.array([[scale]], float),
        np.array([overshoot], float),
        np.empty((1, 0)),
        flaws,
    )
    bands, weak = uncertainty.bands, uncertainty.weak_inputs
    rated = Promises(output, QualitySettings()).rate(
        Values(0 * bands, bands), bands, uncertainty, weak, np.zeros((1, 1), bool)
    )
    return bands.item(), rated.qualities.item()


@pytest.mark.parametrize(
    ("situation", "band", "quality"),
    [
        ({"scale": 2}, 0.2, Quality.GOOD),
        ({"scale": 3}, 0.3, Quality.DEGRADED),
        ({"overshoot": (0.075, 0)}, 0.125, Quality.GOOD),
        ({"overshoot": (0.24, 0)}, 0.26, Quality.DEGRADED),
        ({"uncertainty": (0.001, 0)}, 0.1, Quality.GOOD),
        ({"uncertainty": (0.24, 0)}, 0.26, Quality.DEGRADED),
        ({"uncertainty": (1.2, 0)}, np.nan, Quality.UNKNOWN),
        ({"uncertainty": (0.001, 0.001)}, np.nan, Quality.UNKNOWN),
        ({"held": (0.075, 0)}, 0.125, Quality.GOOD),
        ({"held": (0.24, 0)}, 0.26, Quality.DEGRADED),
        ({"held": (0.075, 0), "unconfirmed": True}, 0.125, Quality.DEGRADED),
        ({"held": (0.001, 0), "unconfirmed": True}, 0.1, Quality.GOOD),
        ({"clock": 0.075}, 0.125, Quality.DEGRADED),
        ({"clock": 0.001}, 0.1, Quality.GOOD),
        ({"time": 100.0}, 0.2, Quality.GOOD),
        ({"time": 100.0, "scale": 2}, 0.07**0.5, Quality.GOOD),
        ({"time": 1e6}, 0.2, Quality.GOOD),
    ],
)
def test_the_band_and_the_quality_follow_what_is_in_doubt(situation, band, quality):
    assert band_and_quality(**situation) == (pytest.approx(band, rel=1e-3, nan_ok=True), quality)


def test_the_scale_follows_the_features_within_its_limits_and_grows_with_the_residuals():
    scale = Scale(np.array([[1.0]]), np.zeros(1), np.log([[0.5], [2]]), np.array([[0.75]]))
    features, residuals = np.log([[0.1], [1.5], [10], [1]]), np.array([[0], [0], [0], [2]])
    assert scale(features, residuals)[:, 0] == pytest.approx([0.5, 1.5, 2, 2])
