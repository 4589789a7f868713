import numpy as np
import pytest

from firmware_sim.incidents import FAULT_KINDS, Incident, build_asset

FLOW = 6


@pytest.fixture
def after(plant, sensors):
    """What an incident adds to the true and the measured values, in standard deviations."""

    def changes(*incident, **details):
        asset = build_asset("a", plant, sensors, [Incident(*incident, **details)])
        return (
            np.array([asset.truth.values, asset.sensed]) - plant.values
        ) / sensors.standard_deviations

    return changes


def test_an_anomaly_moves_only_its_sensors_and_only_while_it_lasts(after):
    truth, sensed = after("anomaly", 100, 30, ("flow",), size=3)
    rows, columns = truth.nonzero()
    assert (rows.min(), rows.max(), set(columns)) == (100, 129, {FLOW})
    assert np.isclose(truth.max(), 3)
    assert np.array_equal(truth, sensed)


def test_a_drift_moves_the_plant_changes_its_relations_and_settles(after, plant):
    truth, _ = after("drift", 200)
    settled = dict(zip(plant.names, truth[-1], strict=True))
    assert not truth[:201].any()
    assert np.allclose(truth[400], truth[-1])
    related = [settled[name] for name in ("pump_speed", "motor_power", "motor_current")]
    assert min(related) > 2 and np.ptp(related) > 1


@pytest.mark.parametrize("kind", FAULT_KINDS)
def test_a_fault_changes_what_one_sensor_reads_and_not_the_truth(after, plant, sensors, kind):
    truth, sensed = after(kind, 100, 400, ("flow",), size=2)
    error = sensed[100:500, FLOW].copy()
    sensed[100:500, FLOW] = 0
    assert not truth.any()
    assert not sensed.any()
    frozen = (plant.values[100, FLOW] - plant.values[100:500, FLOW]) / sensors.standard_deviations[
        FLOW
    ]
    assert {
        "silent": np.isnan(error).all(),
        "stuck": np.allclose(error, frozen),
        "bias": np.allclose(error, 2),
        "ramp": np.allclose(error, np.arange(1, 401) / 200),
        "noise": abs(error.std() - 2) < 0.2,
        "absurd": np.allclose(error, 1000),
    }[kind]


def test_a_fault_that_names_no_sensor_affects_the_most_correlated_one(plant, sensors):
    (incident,) = build_asset("a", plant, sensors, [Incident("bias", 0)]).incidents
    assert incident.sensors == ("motor_power",)
