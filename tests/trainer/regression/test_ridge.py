import numpy as np
import pytest

from trainer.dataset.tuning import ModelSettings, Prior
from trainer.regression.cross_validation import BLOCKS, BlockMoments, quasi_differences
from trainer.regression.ridge import Ridge


def table(seed, columns):
    return np.random.default_rng(seed).normal(size=(213, columns)).astype(np.float32)


def test_a_single_candidate_solves_the_normal_equations_in_a_fit_and_in_a_refit():
    x, y, other, prior = table(0, 4), table(1, 2), table(2, 2), Prior(2, 70)
    settings = ModelSettings(priors=(prior,), penalties=(0.1,), dynamic_penalty_factors=(10.0,))
    ridge = Ridge(x, y, 2, settings)
    for targets, (weights, bias) in ((y, (ridge.weights, ridge.bias)), (other, ridge.refit(other))):
        moments, mean = BlockMoments(x, targets).before(BLOCKS, prior)
        expected = np.linalg.solve(moments[:4, :4] + np.diag([0.1, 0.1, 1, 1]), moments[:4, 4:])
        assert weights == pytest.approx(expected)
        assert bias == pytest.approx(mean[4:] - mean[:4] @ expected)


def test_quasi_differences_reach_across_the_ends_of_blocks():
    rows, prior = table(0, 3), Prior(2, 70)
    by_block = BlockMoments(rows[:, :1], rows[:, 1:], autocorrelation=0.9).before(BLOCKS, prior)
    whole = BlockMoments(quasi_differences(rows, 0.9)).before(BLOCKS, prior)
    assert by_block[0] == pytest.approx(whole[0])
