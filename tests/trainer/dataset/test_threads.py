import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from edge.engine.engine import Engine
from edge.errors import InputError
from tests.examples import history_of, pairs, part
from trainer.dataset.threads import one_blas_thread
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
