import numpy as np
import pytest

from tests.histories import column, every, notes, table, wave
from trainer.history.read import ReadOptions, read_history

STAMPS, VALUES = every(60, 200), wave(200)
SWITCH = [i // 20 % 2 for i in range(200)]


def file(rows=slice(None), values=VALUES, late=0, **more):
    stamps = every(60, 200, every(late, 2)[1])
    return table({"time": stamps[rows], "x": values[rows], **{k: v[rows] for k, v in more.items()}})


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (file(values=SWITCH), file(values=[0, *SWITCH[:-1]])),
        (file(values=SWITCH), file(values=SWITCH, late=20)),
        (file(), file(values=[value + 0.01 for value in VALUES])),
        (file(), file(values=[*VALUES[:99], 0.5, *VALUES[100:]])),
        (file(slice(120)), file(slice(100, None), wave(200, 1))),
        (file(slice(120)), file(slice(100, None), wave(200, level=50), late=30)),
        (file(y=VALUES), file(y=wave(200, 1))),
    ],
    ids=["lagging", "later", "close", "one differs", "partly", "partly, later", "another column"],
)
def test_files_that_disagree_give_sensors_of_their_own(read, a, b):
    assert {"a.x", "b.x"} <= set(read({"a.csv": a, "b.csv": b}).names)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (file(), file()),
        (file(slice(120)), file(slice(100, None))),
        (file(slice(None, None, 5), np.round(VALUES, 1)), file()),
        (
            file(slice(50, 90)),
            table({"time": STAMPS[:50] + STAMPS[90:], "x": VALUES[:50] + VALUES[90:]}),
        ),
    ],
    ids=["copies", "overlapping", "rounded", "filling a gap"],
)
def test_exports_of_one_sensor_are_merged(read, a, b):
    assert column(read(a, b), "x") == VALUES


def test_a_rare_disagreement_between_exports_is_neither_reading(read):
    history = read(file(slice(120), [*VALUES[:119], 0.5]), file(slice(100, None)))
    assert column(history, "x") == [*VALUES[:119], None, *VALUES[120:]]
    assert "x: files disagree on it at 1 time; read as missing" in notes(history)


def test_files_of_one_name_are_told_apart_by_their_folders(tmp_path):
    for phase, room in enumerate(("attic", "cellar")):
        (tmp_path / room).mkdir()
        for name, rows in (("1.csv", slice(100)), ("2.csv", slice(100, None))):
            (tmp_path / room / name).write_text(file(rows, wave(200, phase)))
    history = read_history(tmp_path, ReadOptions(timezone="UTC"))
    assert (column(history, "attic.x"), column(history, "cellar.x")) == (VALUES, wave(200, 1))
    options = ReadOptions(timezone="UTC", sensors=history.sensors, period=60)
    assert column(read_history(tmp_path / "cellar", options), "cellar.x") == wave(200, 1)
