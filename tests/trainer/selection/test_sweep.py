import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from trainer.selection.sweep import Sweep

DEVICES = [np.array(columns) for columns in ([0], [1, 2], [3], [4, 5])]
SHARED, TARGETS, PENALTY = np.array([6]), np.array([0, 1, 3]), 0.1


def refitted(fit_rows, validation_rows, chosen):
    columns = np.concatenate([SHARED, *(DEVICES[device] for device in np.flatnonzero(chosen))])
    x = fit_rows[:, columns]
    weights = np.linalg.solve(x.T @ x + PENALTY * np.eye(len(columns)), x.T @ fit_rows[:, TARGETS])
    return ((validation_rows[:, TARGETS] - validation_rows[:, columns] @ weights) ** 2).sum(axis=0)


STEPS = st.integers(0, 3) | st.just("commit") | st.lists(st.booleans(), min_size=4, max_size=4)


@given(st.lists(STEPS, max_size=12), st.integers(0, 99))
def test_every_neighbours_error_is_that_of_a_fresh_ridge_fit(steps, seed):
    rows = np.random.default_rng(seed).normal(size=(2, 30, 7))
    sweep = Sweep(*(rows.mT @ rows)[:, None], DEVICES, SHARED, TARGETS, PENALTY)
    for step in steps:
        if step == "commit":
            sweep.commit()
        elif isinstance(step, list):
            sweep.choose(np.array(step))
        else:
            sweep.toggle(step)
    np.testing.assert_allclose(sweep.errors()[0], refitted(*rows, sweep.chosen), atol=1e-8)
    expected = [refitted(*rows, sweep.chosen ^ flip) for flip in np.eye(4, dtype=bool)]
    np.testing.assert_allclose(sweep.neighbours(np.ones(4, bool))[0], expected, atol=1e-8)
