"""Hand-worked cases: one estimate with a band of 0.1 that depends equally on two inputs.

It keeps its promise up to a band of 0.2.
"""

from types import SimpleNamespace

import numpy as np
import pytest

from edge.batch import Batch, Memory
from edge.engine.bands import Bands, Doubts
from edge.engine.channels import Channels
from edge.engine.holding import HeldErrors
from edge.engine.quality import of_values
from edge.engine.records import Z_90, Quality, Values
from edge.engine.settings import BandSettings
from edge.sensor import Sensor

ESTIMATOR = SimpleNamespace(
    band=np.array([0.1]),
    sensitivity=np.full((2, 1), 1 / Z_90),
    ewma_spans=np.empty(0),
    warm_up_variance=np.empty((0, 1)),
    ageing=np.array([0.0003]),
    ageing_period=np.array([0.0, 100.0]),
    input_mean=np.zeros(2),
    whitening=np.eye(2),
    distance_limit=np.array([4.0]),
    count=1,
)


def band_and_quality(
    channels=(0, 0),
    overshoot=(0, 0),
    uncertainty=None,
    time=0.0,
    held=None,
    unconfirmed=False,
    clock=None,
):
    inputs, output = (
        Channels([Sensor("a"), Sensor("b")]),
        Channels([Sensor("c", tolerance=0.2 / Z_90)]),
    )
    standing_in = None
    if uncertainty:
        doubt = np.array([uncertainty], float)
        standing_in = SimpleNamespace(uncertainty=doubt, substituted=doubt > 0)
    errors = held and HeldErrors(np.array([held]) ** 2, np.full((1, 2), unconfirmed))
    doubts = Doubts(standing_in, errors, np.array([True]) if clock else None)
    clock_variance = np.array([(clock or 0) / Z_90]) ** 2
    stage = Bands(ESTIMATOR, inputs, output, clock_variance, Memory(1), BandSettings())
    bands, _, _, degraded, outside = stage.step(
        Batch(np.zeros(1, int)),
        np.array([time]),
        np.ones(1),
        np.array([channels], float),
        np.array([overshoot], float),
        np.empty((1, 0)),
        doubts,
    )
    return bands.item(), of_values(Values(0 * bands, bands), degraded, outside).item()


@pytest.mark.parametrize(
    ("situation", "band", "quality"),
    [
        ({"channels": (1, 1)}, 0.1, Quality.GOOD),
        ({"channels": (4, 0)}, 0.2, Quality.EXTRAPOLATING),
        ({"overshoot": (0.075, 0)}, 0.125, Quality.GOOD),
        ({"overshoot": (0.24, 0)}, 0.26, Quality.EXTRAPOLATING),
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
        ({"time": 1e6}, 0.2, Quality.GOOD),
    ],
)
def test_the_band_and_the_quality_follow_what_is_in_doubt(situation, band, quality):
    assert band_and_quality(**situation) == (pytest.approx(band, rel=1e-3, nan_ok=True), quality)
