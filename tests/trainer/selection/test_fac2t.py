from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from testbed.planted import planted
from trainer.dataset.tuning import Fac2tSettings
from trainer.selection.fac2t import Objective, cluster_sensors, evolve, representatives
from trainer.selection.kmeans import kmeans
from trainer.selection.pca import block_grams


def same_clustering(a, b):
    return np.array_equal(a[:, None] == a, b[:, None] == b)


@st.composite
def awkward_problems(draw):
    """Few rows of whole numbers, so that copies, constants and flat blocks are common."""
    sensors, blocks, rows = (
        draw(st.integers(1, 9)),
        draw(st.integers(1, 3)),
        draw(st.integers(1, 4)),
    )
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    readings = rng.integers(-1, 2, (blocks, rows, sensors)) * rng.integers(2, size=(blocks, 1, 1))
    grams = (readings.transpose(0, 2, 1) @ readings).astype(float)
    return grams, draw(st.integers(1, sensors)), rng


def test_the_objective_sums_the_reciprocal_error_of_each_block():
    blocks = np.array([[[0.0, 2, 7]], [[1.0, 5, -3]]])
    objective = Objective(blocks.transpose(0, 2, 1) @ blocks)
    scores = objective(np.array([[0, 0, 1], [1, 1, 0], [0, 1, 0]]))
    np.testing.assert_allclose(scores, [1 / 2 + 1 / 8, 1 / 2 + 1 / 8, 1 / 24.5 + 1 / 8])


@settings(max_examples=40, derandomize=True, deadline=None)
@given(awkward_problems())
def test_the_search_keeps_its_invariants(problem):
    grams, count, rng = problem
    short = Fac2tSettings(ants=4, iterations=45)
    colonies = list(evolve(kmeans(grams, count, rng), Objective(grams), rng, short))
    for before, after in pairwise(colonies):
        assert after.scores[0] >= before.scores[0]
        assert all(set(ant) == set(range(count)) for ant in after.ants)
        assert np.array_equal(after.pheromone, after.pheromone.T)
        assert np.isfinite(after.pheromone).all()
        assert (after.pheromone >= 0).all()


@settings(max_examples=30, derandomize=True, deadline=None)
@given(awkward_problems(), st.booleans())
def test_every_cluster_has_a_sensor(problem, extended):
    grams, count, rng = problem
    assert set(cluster_sensors(grams, count, rng, extended=extended)) == set(range(count))


@pytest.mark.parametrize("extended", [False, True])
def test_planted_clusters_are_found(extended):
    rng = np.random.default_rng(0)
    z, ideal = planted(40, 8, 5000, rng)
    assert same_clustering(cluster_sensors(block_grams(z), 8, rng, extended=extended), ideal)


def test_the_colony_mends_seeds_that_are_all_wrong():
    rng = np.random.default_rng(0)
    z, ideal = planted(30, 5, 3000, rng)
    seeds = np.tile(ideal, (15, 1))
    for seed in seeds:
        mixed = rng.choice(30, 12, replace=False)
        seed[mixed] = seed[np.roll(mixed, 1)]
    first, *_, last = evolve(seeds, Objective(block_grams(z)), rng)
    assert not same_clustering(first.ants[0], ideal)
    assert same_clustering(last.ants[0], ideal)


def test_only_the_extension_joins_mirrored_sensors():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 2000))
    grams = block_grams(np.column_stack([a, -a, b, b + 0.3 * rng.normal(size=2000)]))
    assert same_clustering(cluster_sensors(grams, 2, rng, extended=True), np.array([0, 0, 1, 1]))
    labels = cluster_sensors(grams, 2, rng)
    assert labels[0] != labels[1]


def test_a_seed_repeats_the_clustering():
    grams = block_grams(np.random.default_rng(0).normal(size=(2000, 20)))
    first, second = (cluster_sensors(grams, 6, np.random.default_rng(1)) for _ in range(2))
    assert np.array_equal(first, second)


def test_the_sensor_closest_to_all_the_others_represents_them_even_if_mirrored():
    correlation = np.array([[1, -0.9, 0.7], [-0.9, 1, -0.9], [0.7, -0.9, 1]])
    assert representatives(correlation, np.zeros(3, int)).tolist() == [1]


def test_a_singleton_represents_itself_and_copies_yield_to_the_first():
    labels = np.array([1, 0, 1, 1])
    assert representatives((labels[:, None] == labels) * 1.0, labels).tolist() == [1, 0]


def test_rounding_does_not_decide_a_pair():
    correlation = np.array([[1, 0.8], [0.8 + 1e-15, 1]])
    assert representatives(correlation, np.zeros(2, int)).tolist() == [0]
