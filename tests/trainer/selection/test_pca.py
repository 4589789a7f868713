import numpy as np
import pytest

from trainer.selection import pca
from trainer.selection.pca import component_count


@pytest.mark.parametrize(("rows", "count"), [(3, 1), (1999, 1), (3500, 3), (250_000, 100)])
def test_blocks_cover_every_row_once(rows, count):
    z = np.random.default_rng(0).normal(size=(rows, 3))
    grams = pca.block_grams(z)
    assert len(grams) == count
    np.testing.assert_allclose(grams.sum(axis=0), z.T @ z)


def test_a_wide_history_gets_fewer_blocks(monkeypatch):
    monkeypatch.setattr(pca, "MAX_ENTRIES", 250)
    assert pca.block_grams(np.ones((9000, 10))).shape == (2, 10, 10)


def test_the_starting_count_is_the_number_of_hidden_causes():
    rng = np.random.default_rng(0)
    z = np.repeat(rng.normal(size=(500, 3)), 4, axis=1) + 0.05 * rng.normal(size=(500, 12))
    assert component_count(z.T @ z, 0.95) == 3
    assert component_count(np.zeros((4, 4)), 0.95) == 1
