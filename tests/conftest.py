import os

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from firmware_sim.plant import simulate
from trainer.export.folder import write_bundle
from trainer.history.options import ReadOptions
from trainer.history.read import read_history
from trainer.train import Options, train

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ.setdefault("COLUMNS", "200")


@pytest.fixture(scope="session", autouse=True)
def single_threaded_blas():
    """Every core already runs tests, so more threads would only wait for each other."""
    with threadpool_limits(1, user_api="blas"):
        yield


@pytest.fixture(scope="session")
def plant_history(tmp_path_factory):
    """The simulated plant's first 4,000 rows."""
    path = tmp_path_factory.mktemp("plant") / "history.csv"
    simulate(4000).write_csv(path)
    return read_history([path], ReadOptions(timezone="UTC"))


@pytest.fixture(scope="session")
def plant_training(plant_history):
    return train(plant_history, Options(physical=10, regressor="lbfr"))


@pytest.fixture(scope="session")
def bundle_path(plant_training, tmp_path_factory):
    path = tmp_path_factory.mktemp("trained") / "bundle"
    write_bundle(plant_training, path)
    return path
