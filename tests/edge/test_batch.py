import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.batch import Batch, take
from edge.memory import Memory

owners = st.lists(st.integers(0, 3), min_size=1, max_size=40).map(lambda a: np.sort(a))


@given(owners, st.integers(0, 99))
def test_every_recurrence_equals_its_row_by_row_definition(assets, seed):
    rng = np.random.default_rng(seed)
    start, keep, rows = (
        rng.random((4, 2)),
        rng.random((len(assets), 1)),
        rng.random((len(assets), 2)),
    )
    when = rng.random(rows.shape) < 0.4
    summed, held, last = expected_state = np.stack([start] * 3)
    expected = []
    for row, asset in enumerate(assets):
        summed[asset] = keep[row] * summed[asset] + rows[row]
        held[asset] = np.where(when[row], rows[row], held[asset])
        expected.append(np.stack((summed[asset], held[asset], last[asset])))
        last[asset] = rows[row]

    batch, state = Batch(assets), np.stack([start] * 3)
    found = (
        batch.scan(state[0], keep, rows),
        batch.hold(state[1], rows, when),
        batch.previous(state[2], rows),
    )
    np.testing.assert_allclose(np.stack(found, axis=1), expected)
    np.testing.assert_allclose(state, expected_state)


def test_memory_restores_a_snapshot_and_forgets_one_asset():
    before, after = Memory(3), Memory(5)
    for memory, values in ((before, (1, 2)), (after, (0, 0))):
        arrays = [memory.section(name).allocate("sums", 2) for name in "ab"]
        for array, value in zip(arrays, values, strict=True):
            array[:] = value
    after.restore(before.snapshot(2))
    after.forget(0)
    assert [array[:3, 0].tolist() for array in arrays] == [[0, 1, 0], [0, 2, 0]]


def test_a_name_of_saved_state_cannot_be_used_twice():
    memory = Memory(1)
    memory.section("model").allocate("sums")
    with pytest.raises(ValueError, match=r"model\.sums"):
        memory.allocate("model.sums")


def test_take_accepts_indices_that_may_not_fit_the_machines_own():
    """uint64 is to a 64-bit machine what a bundle's int64 is to a 32-bit Pi."""
    assert take(np.array([10, 20, 30]), np.array([2, 0], np.uint64)).tolist() == [30, 10]
