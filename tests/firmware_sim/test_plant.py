import numpy as np
import polars as pl
import pytest

from firmware_sim.cli import main
from firmware_sim.plant import simulate


def test_a_longer_run_of_a_seed_begins_with_the_shorter_one():
    assert np.array_equal(simulate(3000, 4).values[:200], simulate(200, 4).values)
    assert not np.array_equal(simulate(200, 5).values, simulate(200, 4).values)


@pytest.mark.parametrize("sensors", [2, 24, 50, 99])
def test_a_plant_of_any_width_has_distinct_live_sensors_with_units(sensors):
    plant = simulate(500, sensors=sensors)
    assert len(set(plant.names)) == sensors
    assert all(plant.units)
    assert np.isfinite(plant.values).all()
    assert (plant.values > 0).all()
    assert (plant.values.std(axis=0) > 0).all()


def test_power_follows_from_speed_and_flow_but_conductivity_follows_from_nothing():
    plant = simulate(10_000)
    column = dict(zip(plant.names, plant.values.T, strict=True))

    def unexplained(target, inputs):
        design = np.column_stack([*inputs, np.ones(10_000)])
        weights = np.linalg.lstsq(design[:8000], target[:8000], rcond=None)[0]
        return (design @ weights - target)[8000:].std() / target[8000:].std()

    speed, flow = column["pump_speed"] / 2950, column["flow"]
    assert unexplained(column["motor_power"], [speed**3, speed**2 * flow]) < 0.05
    assert unexplained(column.pop("conductivity"), column.values()) > 0.8


@pytest.mark.parametrize("name", ["plant.csv", "plant.parquet"])
def test_a_written_history_holds_the_simulated_values(tmp_path, name):
    path = tmp_path / name
    assert main(["history", "-o", str(path), "--rows", "50", "--seed", "3"]) == 0
    table = pl.read_csv(path, try_parse_dates=True) if "csv" in name else pl.read_parquet(path)
    plant = simulate(50, 3)
    assert table.columns == ["time", *plant.names]
    assert np.array_equal(table.drop("time").to_numpy(), plant.values)
    assert np.array_equal(table["time"].dt.epoch("s"), plant.times)


def test_a_file_that_cannot_be_written_gets_one_message(tmp_path, capsys):
    assert main(["history", "-o", str(tmp_path / "absent" / "plant.csv"), "--rows", "5"]) == 2
    assert "plant.csv: cannot be written: No such file" in capsys.readouterr().err
