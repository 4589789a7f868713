import numpy as np

from trainer.selection.representatives import representatives


def test_the_sensor_closest_to_all_the_others_represents_them_even_if_mirrored():
    correlation = np.array([[1, -0.9, 0.7], [-0.9, 1, -0.9], [0.7, -0.9, 1]])
    assert representatives(correlation, np.zeros(3, int)).tolist() == [1]


def test_a_singleton_represents_itself_and_copies_yield_to_the_first():
    labels = np.array([1, 0, 1, 1])
    assert representatives((labels[:, None] == labels) * 1.0, labels).tolist() == [1, 0]


def test_rounding_does_not_decide_a_pair():
    correlation = np.array([[1, 0.8], [0.8 + 1e-15, 1]])
    assert representatives(correlation, np.zeros(2, int)).tolist() == [0]
