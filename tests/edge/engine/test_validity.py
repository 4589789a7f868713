import numpy as np
import polars as pl
import pytest

from edge.bundle import load_bundle
from edge.engine.validity import Validity
from edge.sensor import Sensor
from tests.examples import pairs
from trainer.export.folder import write_bundle
from trainer.history.options import ReadOptions
from trainer.history.read import read_history
from trainer.replay import replay
from trainer.train import Options, train


@pytest.mark.parametrize(
    ("described", "rejected", "kept"),
    [
        ({"seen": (5, 30)}, [-200, 999, float(np.float32(-999.9))], [-200.5, 998, 31]),
        ({"seen": (-400, 400)}, [-9999], [-200, 999]),
        ({"seen": (300, 2500)}, [-200, 9999], [999, 3276.7]),
        ({"mean": 1020, "deviation": 400}, [-200], [999]),  # as in a format-1 bundle
        ({"seen": (5, 30), "infer_missing": False, "missing": (0, 20)}, [0, 20], [-200, 19, 21]),
        ({"min": 0, "max": 100}, [-6, 106], [-4, 0, 104]),
        ({"min": 0, "deviation": 8}, [-3], [-1, 5000]),
        ({"kind": "counter", "min": 0}, [-200], [0, 999, 65535]),
        ({"kind": "angle", "min": 0, "max": 360, "seen": (0, 360)}, [-999], [-30, 400]),
    ],
)
def test_codes_and_numbers_out_of_bounds_are_unavailable(described, rejected, kept):
    readings = np.array([*rejected, *kept, np.nan])[:, None]
    cleaned = Validity([Sensor("s", **described)]).clean(readings)[:, 0]
    np.testing.assert_array_equal(cleaned, [np.inf] * len(rejected) + kept + [np.nan])
    assert not np.isinf(readings).any()


def test_the_bundle_carries_what_the_reader_found_and_was_told(tmp_path):
    columns = pairs(400)
    columns["lone"] = np.round(400 * columns["lone"], 1)
    columns["a"][50:60] = columns["lone"][50:60] = -200
    (sheet := tmp_path / "sheet.csv").write_text("name,min,max\nb,0,10\n")
    options = ReadOptions(period=60, missing=21, sheet=sheet)
    training = train(read_history(pl.DataFrame(columns), options), Options(physical="all"))
    write_bundle(training, tmp_path / "bundle")
    bundle = load_bundle(tmp_path / "bundle")

    raw = read_history(pl.DataFrame(pairs(20)), ReadOptions(period=60))
    for row, (name, value) in enumerate([("a", -200), ("a", 21), ("b", 10.6), ("a2", -9999)]):
        raw.readings[4 * row, raw.names.index(name)] = value
    table = pl.DataFrame(dict(zip(raw.names, raw.readings.T, strict=True)))
    cleaned = read_history(table, ReadOptions().for_bundle(bundle))
    assert np.isinf(cleaned.readings).sum() == 4
    np.testing.assert_array_equal(replay(bundle, raw).substituted, np.isinf(cleaned.readings))


def test_a_code_within_the_range_of_an_earlier_history_is_a_reading():
    earlier = read_history(pl.DataFrame({"gas": [700.5, 1500.5, 1100.5] * 9}))
    later = read_history(
        pl.DataFrame({"gas": [999.0, -200.0, 1000.5]}), ReadOptions(sensors=earlier.sensors)
    )
    assert later.readings[:, 0].tolist() == [999, np.inf, 1000.5]
