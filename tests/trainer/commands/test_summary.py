import numpy as np

from tests.examples import history_of, pairs
from trainer.commands.summary import print_summary
from trainer.train import Options, train


def summary(columns, capsys, **options):
    print_summary(train(history_of(columns), Options(**options)))
    return capsys.readouterr().out


def test_a_bundle_that_only_monitors_shows_how_good_each_stand_in_is(capsys):
    said = summary(pairs(600), capsys, physical="all")
    errors = {line.split()[0]: line.split()[-1] for line in said.splitlines()[1:6]}
    assert 0 < float(errors["a2"]) < 0.5 and errors["lone"] == "none"
    assert "sheet" not in said


def test_advice_that_would_split_a_device_points_to_the_sheet(capsys):
    names = ["hall_temperature", "den_temperature", "den_humidity", "hall_humidity"]
    columns = dict(zip(names, pairs(600).values(), strict=False))
    columns["hall_linkquality"] = np.random.default_rng(0).normal(120, 9, 600)
    said = summary(columns, capsys, keep=("hall_temperature", "den_humidity"))
    assert "den_temperature seems to share a device with den_humidity" in said
    assert "hall_linkquality seems to tell of its device" in said and "--sheet" in said
