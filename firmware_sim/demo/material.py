"""What the demo learns from, and the later rows that it then plays."""

from dataclasses import replace
from pathlib import Path

from firmware_sim.commands.sources import first_asset
from firmware_sim.plant import simulate
from firmware_sim.recording import Recording
from trainer.history.read import ReadOptions, read_history
from trainer.history.table import History

PLANT_TRAINING_ROWS = 7200  # five days
PLANT_LIVE_ROWS = 1440
TRAINING_SHARE = 0.8
MOST_LIVE_ROWS = 5000  # what the embedded broker carries comfortably in the time


def simulated(folder: Path) -> tuple[History, Recording]:
    plant = simulate(PLANT_TRAINING_ROWS + PLANT_LIVE_ROWS)
    plant.rows(0, PLANT_TRAINING_ROWS).write_csv(folder / "plant.csv")
    history = read_history([folder / "plant.csv"], ReadOptions(timezone="UTC"))
    units = dict(zip(plant.names, plant.units, strict=True))
    sensors = tuple(replace(sensor, unit=units[sensor.name]) for sensor in history.sensors)
    return replace(history, sensors=sensors), plant.rows(PLANT_TRAINING_ROWS)


def recorded(path: Path) -> tuple[History, Recording]:
    history = read_history([path])
    whole = first_asset(history)
    cut = int(TRAINING_SHARE * len(whole.times))
    earlier = history.times < history.times[history.assets == 0][cut]
    training = replace(
        history,
        readings=history.readings[earlier],
        times=history.times[earlier],
        assets=history.assets[earlier],
    )
    return training, whole.rows(cut, cut + MOST_LIVE_ROWS)
