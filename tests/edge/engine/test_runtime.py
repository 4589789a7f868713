import subprocess
import sys

import numpy as np
import pytest

from edge.engine.runtime import Model
from edge.errors import InputError
from trainer.export.tflite import Graph


def doubler():
    graph = Graph(3)
    return graph.finish(graph.dense(graph.input, 2 * np.eye(3)[:, :2], 0))


def test_any_number_of_rows_may_follow_any_other_and_results_stay_intact():
    model = Model(doubler())
    rng = np.random.default_rng(0)
    batches = [rng.normal(size=(size, 3)) for size in (1, 0, 200, 2, 64, 65, 8, 9, 1)]
    for rows, result in [(rows, model(rows)) for rows in batches]:
        assert result.dtype == np.float32
        np.testing.assert_allclose(result, 2 * rows[:, :2], rtol=1e-5)
    assert (model.inputs, model.outputs) == (3, 2)


@pytest.mark.parametrize("content", [b"", b"not a model", bytes(500), doubler()[:300]])
def test_an_unloadable_model_is_an_input_error(content):
    with pytest.raises(InputError, match="cannot be loaded"):
        Model(content)


def test_the_runtime_leaves_standard_error_to_the_program():
    program = (
        "import sys, numpy; from edge.engine.runtime import Model;"
        "Model(sys.stdin.buffer.read())(numpy.ones((70, 3))); sys.stderr.write('mine')"
    )
    run = subprocess.run([sys.executable, "-c", program], input=doubler(), capture_output=True)
    assert run.stderr == b"mine"
