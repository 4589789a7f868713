"""One battery for all three regressors."""

import numpy as np
import pytest

from edge.engine.runtime import Model
from trainer.regression import ann, lbfr, svr

every_regressor = pytest.mark.parametrize("regressor", [ann, lbfr, svr], ids=["ann", "lbfr", "svr"])
X = np.random.default_rng(0).normal(size=(1500, 3))
LINEAR = X @ np.array([[0.6, 0.0], [-0.8, 0.0], [0.0, 1.0]]) + np.array([0.5, -0.5])
TRAIN, VALID, TEST = slice(1000), slice(1000, 1250), slice(1250, None)


def fitted(regressor, x, y, seed=0):
    return regressor.fit(x[TRAIN], y[TRAIN], x[VALID], y[VALID], seed)


def errors(content, x, y):
    return np.sqrt(np.mean((Model(content)(x[TEST]) - y[TEST]) ** 2, axis=0))


@every_regressor
def test_a_linear_law_is_learnt_around_missing_readings(regressor):
    y = LINEAR.copy()
    y[::2, 0] = np.nan
    # SVR does not mind errors within a tenth of the range.
    limit = {ann: 0.1, lbfr: 1e-3, svr: 0.3}[regressor]
    assert (errors(fitted(regressor, X, y), X, LINEAR) < limit).all()


@every_regressor
def test_degenerate_data_gives_a_finite_model_that_the_seed_repeats(regressor):
    x = np.column_stack([X[:, 0], X[:, 0], np.zeros(len(X))])
    y = np.column_stack([np.zeros(len(X)), np.full(len(X), np.nan)])
    content = fitted(regressor, x, y, seed=3)
    assert content == fitted(regressor, x, y, seed=3)
    assert np.abs(Model(content)(x)).max() < 0.5


def test_the_network_learns_what_no_line_can():
    y = np.column_stack([np.abs(X[:, 0]), np.tanh(X[:, 1] * X[:, 2])])
    assert (errors(fitted(ann, X, y), X, y) < errors(fitted(lbfr, X, y), X, y) / 3).all()


def test_the_network_stops_before_it_has_learnt_noise():
    noise = np.random.default_rng(1).normal(size=LINEAR.shape)
    assert (errors(fitted(ann, X, noise), X, np.zeros_like(noise)) < 0.25).all()


def test_lbfr_recovers_its_own_gaussian():
    distances = np.square(X - X[TRAIN].mean(axis=0)).sum(axis=1, keepdims=True)
    y = 2 * np.exp(-distances / (2 * distances[TRAIN].mean())) + X[:, :1]
    assert errors(fitted(lbfr, X, y), X, y) < 1e-3


def test_lbfr_survives_quantisation_when_inputs_are_nearly_collinear():
    x = np.column_stack([X[:, 0], X[:, 0] + X[:, 1] / 30, X[:, 2]])
    y = X @ np.array([[0.35], [1.0], [0.35]])
    assert errors(fitted(lbfr, x, y), x, y) < 0.01
