import numpy as np
import pytest

from edge.mcstream import MCStream, choose_radius
from edge.mcstream.density_peaks import DensityPeaksSettings, density_peaks


def ids(stream):
    return [cluster.id for cluster in stream.macro_clusters()]


@pytest.mark.parametrize("dimensions", [2, 8, 38])
@pytest.mark.parametrize("blobs", [1, 2, 5])
def test_the_number_of_blobs_is_found_without_being_given(blobs, dimensions):
    random = np.random.default_rng(0)
    rows = random.normal(size=(2000, dimensions))
    rows[:, 0] += 25 * random.integers(blobs, size=len(rows))
    stream = MCStream(dimensions, choose_radius(rows))
    stream.learn_many(rows)
    found = sorted(cluster.centre[0] for cluster in stream.macro_clusters())
    assert found == pytest.approx(25 * np.arange(blobs), abs=1)


def test_two_rings_are_two_clusters():
    random = np.random.default_rng(0)
    angles, sizes = random.uniform(0, 2 * np.pi, 4000), random.choice([1, 2], (4000, 1))
    stream = MCStream(2, 0.25, memory=4000)
    stream.learn_many(sizes * np.c_[np.cos(angles), np.sin(angles)])
    assert len(ids(stream)) == 2
    assert stream.predict([1, 0]) == stream.predict([-1, 0]) != stream.predict([2, 0])


def test_a_deep_valley_separates_two_peaks_and_its_floor_is_the_halo():
    masses = np.array([100.0, 40, 10, 5, 30, 90])
    labels, halo = density_peaks(1.25 * np.arange(6.0)[:, None], masses, radius=1)
    assert labels.tolist() == [0, 0, 0, 1, 1, 1]
    assert halo.tolist() == [False, False, False, True, False, False]


def test_only_a_non_strict_prediction_labels_the_halo_and_vectors_beyond_the_radius():
    stream = MCStream(1, 1.0, memory=10**6)
    stream.learn_many(np.repeat(1.25 * np.arange(6), [100, 40, 10, 5, 30, 90])[:, None])
    assert [stream.predict([x]) for x in (0, 3.75, 9)] == [1, None, None]
    assert None not in [stream.predict([x], strict=False) for x in (3.75, 9)]
    assert sum(cluster.halo.sum() for cluster in stream.macro_clusters()) == 1


def test_isolated_points_make_no_cluster():
    stream = MCStream(1, 1.0)
    stream.learn_many([[0], [10], [20]])
    assert ids(stream) == []
    assert stream.predict([0], strict=False) is None


def test_surviving_clusters_keep_their_ids_and_an_id_is_never_reused():
    stream = MCStream(1, 1.0, memory=40)
    stream.learn_many([[0], [10], [20]] * 10)
    before = {place: stream.predict([place]) for place in (0, 10, 20)}
    stream.learn_many([[10], [20], [20]] * 30 + [[30]] * 10)
    assert [stream.predict([place]) for place in (0, 10, 20, 30)] == [
        None,
        before[10],
        before[20],
        4,
    ]


def test_a_cluster_restored_from_the_buffer_has_its_old_id():
    stream = MCStream(1, 1.0, memory=20)
    stream.learn_many([[0]] * 5)
    assert ids(stream) == [1]
    stream.learn_many([[9]] * 22)
    assert ids(stream) == [2]
    stream.learn([0])
    assert stream.predict([0]) == 1


def test_the_larger_of_two_merged_clusters_keeps_its_id():
    stream = MCStream(1, 1.0)
    stream.learn_many([[0]] * 10)
    assert ids(stream) == [1]
    stream.learn_many([[3]] * 30)
    assert ids(stream) == [1, 2]
    stream.learn_many([[1.5]] * 20)
    assert [(cluster.id, cluster.count) for cluster in stream.macro_clusters()] == [(2, 60)]


def test_clusters_whose_balls_touch_are_one():
    found = [density_peaks(np.array([[0], [gap]]), np.ones(2), 1)[0].tolist() for gap in (2, 2.1)]
    assert found == [[0, 0], [0, 1]]


@pytest.mark.parametrize("changed", [{"merge_ratio": 0.2}, {"cutoff": 4.0}])
def test_a_lower_merge_ratio_or_a_wider_kernel_merges_across_a_deep_valley(changed):
    centres, masses = 1.25 * np.arange(6.0)[:, None], np.array([100.0, 40, 10, 5, 30, 90])
    labels, _ = density_peaks(centres, masses, 1, DensityPeaksSettings(**changed))
    assert labels.tolist() == [0] * 6
