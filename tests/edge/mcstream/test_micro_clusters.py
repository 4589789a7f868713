from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.mcstream import MCStream


def stream_after(values, **options):
    stream = MCStream(1, 1.0, **options)
    stream.learn_many(np.reshape(values, (-1, 1)))
    return stream


def pool_at(stream, centre):
    clusters = stream.micro_clusters()
    return "".join(clusters.pools[abs(clusters.centres[:, 0] - centre) < 0.5])


def test_a_kernel_hit_leaves_the_centre_and_a_shell_hit_moves_it_to_the_running_mean():
    clusters = stream_after([10, 10.5, 10.75, 11.125]).micro_clusters()
    assert clusters.centres.tolist() == [[(10 + 10.75 + 11.125) / 3]]
    assert (clusters.counts.tolist(), clusters.kernel_counts.tolist()) == ([4], [1])


def test_a_micro_cluster_becomes_core_at_exactly_min_points():
    assert [pool_at(stream_after([0] * n), 0) for n in (4, 5)] == ["potential", "core"]


@pytest.mark.parametrize(
    ("rule", "weight"), [("recharge", 0.6 + 0.4 * 0.75 - 0.1), ("paper", 0.6 + 0.075 - 0.1)]
)
def test_a_hit_adds_weight_by_the_chosen_rule(rule, weight):
    clusters = stream_after([0, 50, 50, 50, 0.25], memory=10, weight_rule=rule).micro_clusters()
    assert clusters.weights[clusters.centres[:, 0] == 0] == pytest.approx([weight])


def test_an_idle_core_lasts_one_memory_then_half_as_long_in_the_buffer():
    pools = [
        pool_at(stream_after([0] * 5 + [50] * idle, memory=20), 0) for idle in (18, 19, 28, 29)
    ]
    assert pools == ["core", "buffer", "buffer", ""]


def test_a_buffered_mode_is_still_trusted_and_one_hit_revives_it():
    stream = stream_after([0] * 5 + [50] * 20, memory=20)
    assert stream.learn([0.25]) == 0.25
    assert pool_at(stream, 0) == "core"


def test_a_core_has_priority_over_a_nearer_buffered_one():
    stream = stream_after([0] * 5 + [1.5] * 20, memory=20)
    stream.learn([0.6])
    assert pool_at(stream, 0) == "buffer"


def test_a_flood_of_noise_evicts_no_trusted_mode():
    stream = stream_after([0] * 5 + list(range(10, 1000, 3)), capacity=8)
    assert len(stream.micro_clusters().counts) == 8
    assert stream.score([0]) == 0


def test_two_new_modes_can_form_at_once_in_a_stream_full_of_cores():
    stream = stream_after([*np.repeat(np.arange(16) * 5, 5), *[200, 300] * 5], capacity=16)
    assert pool_at(stream, 200) == pool_at(stream, 300) == "core"


@dataclass(eq=False)
class ReferenceCluster:
    centre: np.ndarray
    rows_left: float  # the weight times the memory
    count: int = 1
    shell_count: int = 1
    pool: str = "potential"


def reference_implementation(rows, radius, memory, min_points, rule):
    """The online phase with no optimisation: every weight is decayed at every row."""
    balls = []
    for row in rows:
        reached = [(np.linalg.norm(row - ball.centre), ball) for ball in balls]
        reached = [(distance, ball) for distance, ball in reached if distance <= radius]
        if reached:
            rank = ["core", "buffer", "potential"].index
            distance, ball = min(reached, key=lambda pair: (rank(pair[1].pool), pair[0]))
            ball.count += 1
            if distance > radius / 2:
                ball.shell_count += 1
                ball.centre = ball.centre + (row - ball.centre) / ball.shell_count
            ball.rows_left += (1 - distance / radius) * (
                memory - ball.rows_left if rule != "paper" else 1
            )
        else:
            balls.append(ball := ReferenceCluster(row, memory))
        if ball.pool != "core" and ball.count >= min_points:
            ball.pool, ball.rows_left = "core", memory
        for ball in balls:
            ball.rows_left -= 1
            if ball.rows_left <= 0 and ball.pool == "core":
                ball.pool, ball.rows_left = "buffer", memory / 2
        balls = [ball for ball in balls if ball.rows_left > 0]
    return sorted(balls, key=lambda ball: ball.centre[0])


streams = given(
    seed=st.integers(0, 1000),
    memory=st.integers(1, 60),
    min_points=st.integers(1, 5),
    rule=st.sampled_from(["recharge", "paper"]),
)


@settings(max_examples=40, derandomize=True, deadline=None)
@streams
def test_the_pools_match_the_reference_implementation(seed, memory, min_points, rule):
    rows = np.random.default_rng(seed).normal(size=(200, 2))
    stream = MCStream(2, 0.6, memory=memory, min_points=min_points, weight_rule=rule)
    stream.learn_many(rows)
    clusters, balls = (
        stream.micro_clusters(),
        reference_implementation(rows, 0.6, memory, min_points, rule),
    )
    order = clusters.centres[:, 0].argsort()
    assert clusters.pools[order].tolist() == [ball.pool for ball in balls]
    assert clusters.counts[order].tolist() == [ball.count for ball in balls]
    assert clusters.centres[order, 1] == pytest.approx([ball.centre[1] for ball in balls])
    assert clusters.weights[order] == pytest.approx([ball.rows_left / memory for ball in balls])


@pytest.mark.parametrize("capacity", [1, 6, 256])
@settings(max_examples=15, derandomize=True, deadline=None)
@streams
def test_sizes_and_weights_stay_within_their_bounds(capacity, seed, memory, min_points, rule):
    stream = MCStream(
        2, 0.4, memory=memory, min_points=min_points, capacity=capacity, weight_rule=rule
    )
    for row in np.random.default_rng(seed).normal(size=(150, 2)):
        stream.learn(row)
        clusters = stream.micro_clusters()
        assert len(clusters.counts) <= min(capacity, 1.5 * memory + 1)
        assert ((clusters.weights > 0) & (clusters.weights <= 1)).all()
        assert ((clusters.counts < min_points) == (clusters.pools == "potential")).all()
