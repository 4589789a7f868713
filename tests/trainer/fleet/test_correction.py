from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import softgauge
from edge.sensor import Sensor
from trainer.dataset.features import FeatureSet
from trainer.dataset.options import Options
from trainer.export.tflite import Graph
from trainer.fleet.correction import SharedModel, evidence, fit_correction

graph = Graph(1)
IDENTITY = graph.finish(graph.dense(graph.input, np.ones((1, 1)), 0))
SHARED = SharedModel((Sensor("x"),), (Sensor("y"),), FeatureSet(), IDENTITY, IDENTITY, np.arange(1))


def asset(rows, offset):
    """An asset in which y = x + offset, where the shared model says y = x."""
    x, noise = np.random.default_rng(0).standard_normal((2, rows))
    table = pl.DataFrame({"x": x, "y": x + offset + 0.01 * noise})
    return SHARED.dataset(softgauge.read_history(table, period=60))


@pytest.mark.parametrize(
    ("rows", "offset", "signal", "noise", "weight"),
    [
        (400, 0.1, 0.01, 12.0, 400 / (400 + 1200)),
        (4800, 0.1, 0.01, 12.0, 4800 / (4800 + 1200)),
        (400, 0.1, 0.0, 12.0, 400 / (400 + 2000)),
        (400, 2.0, 0.0, 12.0, 0.99),
    ],
    ids=["short", "long", "a fleet that is all alike", "the odd one in it"],
)
def test_a_correction_is_shrunk_by_its_evidence(rows, offset, signal, noise, weight):
    shared = replace(SHARED, evidence=np.array([[signal], [noise]]))
    fit = fit_correction(asset(rows, offset), shared, Options()).fit
    assert fit.runnable()(np.zeros((1, 1))).item() == pytest.approx(weight * offset, rel=0.03)


def test_a_lasting_offset_is_signal_and_one_that_wanders_is_noise():
    signal, noise = evidence(asset(4000, 0.5), SHARED, Options()).ravel()
    assert signal == pytest.approx(0.25, rel=0.05)
    assert noise / signal < 5
    signal, noise = evidence(asset(4000, np.sin(np.arange(4000) / 637)), SHARED, Options()).ravel()
    assert noise > 400 * signal
