import threading

import joblib
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from edge.engine.engine import Engine
from edge.errors import InputError
from tests.examples import history_of, pairs, part
from trainer.dataset.threads import one_blas_thread, parallel_map, task_threads
from trainer.replay import replay
from trainer.train import Options, train


def threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def callers_setting():
    with threadpool_limits(2, user_api="blas"):
        yield


def test_training_takes_one_thread_and_restores_the_callers_setting_even_after_an_error():
    during = set()
    train(history_of(pairs(200)), Options(regressor="lbfr"), lambda _: during.update(threads()))
    assert (during, threads()) == ({1}, {2})
    with pytest.raises(InputError):
        train(history_of(pairs(10)))
    assert threads() == {2}


def test_a_replay_takes_one_thread(plant_training, monkeypatch):
    during, step = set(), Engine.step
    monkeypatch.setattr(Engine, "step", lambda *given: during.update(threads()) or step(*given))
    replay(plant_training.bundle, part(plant_training.history, slice(10)))
    assert (during, threads()) == ({1}, {2})


def test_of_two_overlapping_users_the_last_to_finish_restores_the_setting():
    first, second = one_blas_thread(), one_blas_thread()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    between = threads()
    second.__exit__(None, None, None)
    assert (between, threads()) == ({1}, {2})


def test_the_bundle_does_not_depend_on_the_callers_threads(plant_history):
    with_two = train(plant_history, Options(physical=10)).bundle.files()
    with threadpool_limits(1, user_api="blas"):
        assert train(plant_history, Options(physical=10)).bundle.files() == with_two


def test_the_bundle_does_not_depend_on_the_number_of_cores(plant_history, monkeypatch):
    def files(cores):
        monkeypatch.setattr(joblib, "cpu_count", lambda: cores)
        return train(plant_history, Options(physical=10)).bundle.files()

    assert files(1) == files(3)


def test_tasks_run_at_once_and_their_results_keep_their_order():
    together = threading.Barrier(2, timeout=30)

    def square(number):
        together.wait()
        return number**2

    with task_threads(2):
        assert parallel_map(square, range(4)) == [0, 1, 4, 9]


def test_no_threads_start_unless_asked_for_or_within_a_task():
    def stays_on_its_thread(_):
        used = parallel_map(lambda _: threading.get_ident(), range(9))
        return set(used) == {threading.get_ident()}

    assert stays_on_its_thread(None)
    with task_threads(2):
        assert all(parallel_map(stays_on_its_thread, range(9)))


@pytest.mark.parametrize("divisors", [(0, 1, 1), (1, 1, 0)])
def test_a_tasks_error_reaches_the_caller(divisors):
    with task_threads(2), pytest.raises(ZeroDivisionError):
        parallel_map(lambda divisor: 1 / divisor, divisors)
