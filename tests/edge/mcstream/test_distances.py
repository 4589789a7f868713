import numpy as np
import pytest

from edge.mcstream import MCStream, choose_radius, nearest

ROWS = np.random.default_rng(0).normal(size=(4000, 4))


def test_nearest_agrees_with_brute_force_across_chunks():
    distances = np.linalg.norm(ROWS[100:, None] - ROWS[:100], axis=2)
    index, least = nearest(ROWS[100:], ROWS[:100])
    assert (index == distances.argmin(1)).all()
    assert least == pytest.approx(distances.min(1))


def test_the_radius_reaches_the_min_points_th_neighbour():
    assert choose_radius([[0], [1], [3], [7]], min_points=2, quantile=1) == 6


def test_the_chosen_radius_covers_most_later_rows_and_no_far_one():
    stream = MCStream(4, choose_radius(ROWS[:2000]))
    assert (stream.learn_many(ROWS)[2000:] <= 1).mean() > 0.85
    assert stream.score([6, 0, 0, 0]) > 2


def test_repeated_rows_do_not_shrink_the_radius():
    resting = np.vstack([ROWS, np.tile(ROWS[-1], (100_000, 1))])
    assert choose_radius(resting) == choose_radius(ROWS)


def test_rows_with_no_spread_give_no_radius():
    with pytest.raises(ValueError, match="at least 6 different rows, got 1"):
        choose_radius(np.ones((100, 2)))
