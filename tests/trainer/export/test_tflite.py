import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from edge.engine.runtime import Model
from trainer.export.tflite import Graph


def layer(weights, bias=0.0, **options):
    graph = Graph(len(weights))
    return graph.finish(graph.dense(graph.input, weights, bias, **options))


@pytest.mark.parametrize("terms", [1, 2])
@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("shape", [(1, 1), (5, 1), (1, 5), (7, 3)])
def test_a_dense_layer_is_right_to_its_rounding(shape, relu, terms):
    rng = np.random.default_rng(0)
    weights, bias = rng.normal(size=shape), rng.normal(size=shape[1])
    rows = rng.normal(size=(20, shape[0]))
    expected = np.maximum(rows @ weights + bias, 0 if relu else -np.inf)
    bound = np.abs(rows).sum(axis=1, keepdims=True) * np.abs(weights).max(axis=0) / 254**terms
    error = Model(layer(weights, bias, relu=relu, terms=terms))(rows) - expected
    assert (np.abs(error) <= bound + 1e-5).all()


def test_a_second_term_saves_large_weights_that_cancel():
    weights = np.array([[100.3], [-100.0], [0.3]])
    rows = np.array([[1.0, 1.0, 1.0]])
    assert Model(layer(weights))(rows)[0, 0] != pytest.approx(0.6, abs=0.1)
    assert Model(layer(weights, terms=2))(rows)[0, 0] == pytest.approx(0.6, abs=0.005)


def test_each_output_has_its_own_scale_and_may_be_all_zero():
    result = Model(layer(np.array([[1e6, 1e-6, 0.0]])))(np.ones((1, 1)))
    np.testing.assert_allclose(result, [[1e6, 1e-6, 0]], rtol=1e-5)


def test_elementwise_operators_broadcast_constants():
    graph = Graph(3)
    shifted = graph.add(graph.input, graph.constant([1, 2, 3]))
    content = graph.finish(graph.exp(graph.mul(shifted, graph.constant(-2))))
    rows = np.random.default_rng(0).normal(size=(9, 3))
    expected = np.exp(-2 * (rows + np.array([1, 2, 3])))
    np.testing.assert_allclose(Model(content)(rows), expected, rtol=1e-4)


def test_weights_are_int8_and_aligned():
    content = layer(np.ones((37, 11)))
    model = schema.Model.GetRootAs(content)
    start = np.frombuffer(content, np.uint8).ctypes.data
    buffers = [model.Buffers(i).DataAsNumpy() for i in range(1, model.BuffersLength())]
    assert sorted(len(buffer) for buffer in buffers) == [4 * 11, 37 * 11]
    assert all((buffer.ctypes.data - start) % 16 == 0 for buffer in buffers)


def test_the_same_graph_gives_the_same_bytes():
    assert layer(np.eye(3), terms=2) == layer(np.eye(3), terms=2)


def test_weights_that_are_not_finite_are_refused():
    with pytest.raises(ValueError, match="finite"):
        layer(np.array([[np.nan]]))
