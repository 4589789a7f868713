import numpy as np
import pytest

from firmware_sim.incidents import Sensors
from firmware_sim.plant import simulate


@pytest.fixture(scope="session")
def plant():
    return simulate(1000)


@pytest.fixture(scope="session")
def sensors(plant):
    """The first twelve are physical."""
    return Sensors(plant.names, 12, plant.values.std(axis=0), np.zeros(24))
