"""The bundle that fleets are played to: what a user gets from a week of the simulated plant."""

from firmware_sim.plant import simulate
from trainer.export.folder import write_bundle
from trainer.history.options import ReadOptions
from trainer.history.read import read_history
from trainer.train import Options, train

WEEK = 10_080


def train_on_a_week(folder, sensors=24):
    simulate(WEEK, sensors=sensors).write_parquet(folder / "history.parquet")
    history = read_history([folder / "history.parquet"], ReadOptions(timezone="UTC"))
    write_bundle(train(history, Options(physical=12)), folder / "bundle")
    return folder / "bundle"
