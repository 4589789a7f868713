"""tflite-runtime 2.14 needs an environment of its own, which `.ci/old-runtime` makes."""

import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import edge
from edge.bundle import load_bundle
from trainer.export.tflite import Graph
from trainer.regression import ann, lbfr, svr

OLD_PYTHON = os.environ.get("OLD_RUNTIME_PYTHON")
pytestmark = pytest.mark.skipif(not OLD_PYTHON, reason="run by .ci/old-runtime")

RUN_MODEL = """
from edge.engine.runtime import Model
model = Model(open(sys.argv[1], "rb").read())
result = np.vstack([model(part) for part in np.split(rows, [1, 4])])
"""
RUN_ENGINE = """
from edge.bundle import load_bundle
from edge.engine.engine import Engine
from edge.engine.records import Frames
engine = Engine(load_bundle(sys.argv[1]))
steps = [
    engine.step(Frames(np.zeros(len(part), int), part[:, 0], part[:, 0], part[:, 1:]))
    for part in np.split(rows, [*range(1, 150), 155, *range(280, 400)])
]
assert min(engine.jit.hits) > 2 / 3 * engine.jit.frames
result = np.vstack([np.column_stack([s.values, s.bands, s.score, s.quality]) for s in steps])
"""


def run(python, program, path, rows):
    np.save(given := io.BytesIO(), rows)
    start = "import io, sys, numpy as np; rows = np.load(io.BytesIO(sys.stdin.buffer.read()))"
    end = "np.save(out := io.BytesIO(), result); sys.stdout.buffer.write(out.getvalue())"
    process = subprocess.run(
        [python, "-c", start + program + end, path],
        input=given.getvalue(),
        capture_output=True,
        cwd=Path(edge.__file__).parents[1],
    )
    assert process.stderr.decode() == ""
    return np.load(io.BytesIO(process.stdout))


def assert_runtimes_agree(program, path, rows):
    old, new = (run(python, program, path, rows) for python in (OLD_PYTHON, sys.executable))
    assert np.isfinite(new).mean() > 0.5
    np.testing.assert_allclose(old, new, rtol=1e-3, atol=1e-3)


def test_the_other_environment_has_only_the_old_runtime():
    program = """
from edge.engine.runtime import Interpreter
result = [Interpreter.__module__, sys.modules["tflite_runtime"].__version__]
"""
    assert run(OLD_PYTHON, program, "", []).tolist() == ["tflite_runtime.interpreter", "2.14.0"]


@pytest.mark.parametrize("regressor", [ann, lbfr, svr], ids=["ann", "lbfr", "svr"])
def test_each_regressor_gives_the_same_estimates(regressor, tmp_path):
    x = np.random.default_rng(0).normal(size=(300, 5))
    y = np.tanh(x[:, :3] + x[:, 2:])
    (tmp_path / "model").write_bytes(regressor.fit(x[:200], y[:200], x[200:], y[200:], 0))
    assert_runtimes_agree(RUN_MODEL, tmp_path / "model", np.vstack([x, 10 * x]))


def test_every_operator_gives_the_same_result(tmp_path):
    rng = np.random.default_rng(0)
    graph = Graph(5)
    hidden = graph.dense(graph.input, rng.normal(size=(5, 9)), 0.5, relu=True, terms=2)
    output = graph.exp(graph.mul(hidden, graph.constant(rng.normal(0, 0.05, size=9))))
    (tmp_path / "model").write_bytes(graph.finish(output))
    assert_runtimes_agree(RUN_MODEL, tmp_path / "model", rng.normal(size=(100, 5)))


def test_the_engine_gives_the_same_results_while_a_sensor_fails(bundle_path, plant_history):
    bundle = load_bundle(bundle_path)
    columns = [plant_history.names.index(sensor.name) for sensor in bundle.sensors]
    readings = plant_history.readings[-400:, columns]
    readings[:, len(bundle.physical) :] = np.nan
    readings[300:, 0] = np.nan
    rows = np.column_stack([plant_history.times[-400:], readings])
    assert_runtimes_agree(RUN_ENGINE, bundle_path, rows)
