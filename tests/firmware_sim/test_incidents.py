import numpy as np

from firmware_sim.incidents import Incident, build_asset
from firmware_sim.plant import simulate

PLANT = simulate(1000)


def change(values):
    return (values - PLANT.values) / PLANT.values.std(axis=0)


def test_an_anomaly_swings_only_its_sensors_and_only_while_it_lasts():
    asset = build_asset("a", PLANT, [Incident("anomaly", 100, 130, ("flow",), size=3)])
    moved = change(asset.truth.values)
    rows, columns = moved.nonzero()
    assert (rows.min(), rows.max(), set(columns)) == (100, 129, {PLANT.names.index("flow")})
    assert np.isclose(moved.max(), 3)


def test_a_drift_moves_related_sensors_together_and_settles():
    moved = change(build_asset("a", PLANT, [Incident("drift", 200, 1000)]).truth.values)
    settled = dict(zip(PLANT.names, moved[-1], strict=True))
    assert not moved[:201].any()
    assert np.allclose(moved[400], moved[-1])
    assert min(settled["pump_speed"], settled["motor_power"], settled["motor_current"]) > 3
