import io
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from edge.errors import InputError
from tests.histories import column, every, notes, table, times, wave
from trainer.history.read import ReadOptions, read_history

ROME = ReadOptions(timezone="Europe/Rome")
COLUMNS = {
    "time": every(60, 12),
    "air [°C]": [*wave(5), None, -9999.0, *wave(5, 2)],
    "pump": [True, False, False] * 4,
    "valve": ["on", "off", None] * 4,
    "rpm": [1400, 1403, None, 1398] * 3,
}
POLARS, PANDAS = pl.DataFrame(COLUMNS), pd.DataFrame(COLUMNS)
INDEXED = PANDAS.set_index("time").rename_axis(None)
FRAMES = {
    "polars": POLARS,
    "lazy": POLARS.lazy(),
    "polars categories": POLARS.cast({"valve": pl.Categorical}),
    "polars objects": POLARS.with_columns(pl.Series("rpm", COLUMNS["rpm"], dtype=pl.Object)),
    "polars zone": POLARS.with_columns(pl.col("time").dt.replace_time_zone("Europe/Rome")),
    "pandas": PANDAS,
    "nullable": PANDAS.convert_dtypes(),
    "objects": PANDAS.astype(object),
    "categories": PANDAS.astype("category"),
    "decimals": PANDAS.assign(rpm=[n and Decimal(n) for n in COLUMNS["rpm"]]),
    "seconds": PANDAS.astype({"time": "datetime64[s]"}),
    "shuffled": PANDAS.sample(frac=1, random_state=0),
    "named index": PANDAS.set_index("time"),
    "index and column": PANDAS.set_index("time", drop=False),
    "unnamed index": INDEXED,
    "index of text": INDEXED.set_axis(INDEXED.index.astype(str)),
    "index of epochs": INDEXED.set_axis(1710284400 + 60 * np.arange(12)),
    "index of periods": INDEXED.to_period("min"),
    "index in another zone": INDEXED.tz_localize("Europe/Rome").tz_convert("Asia/Tokyo"),
}


def assert_same(history, expected):
    np.testing.assert_equal(vars(history), vars(expected))


@pytest.mark.parametrize("way", FRAMES)
def test_a_frame_reads_like_the_same_table_in_a_file(way, tmp_path):
    POLARS.write_parquet(tmp_path / "h.parquet")
    POLARS.write_csv(tmp_path / "h.csv")
    history = read_history(FRAMES[way], ROME)
    assert (history.names, times(history)[0]) == (list(COLUMNS)[1:], "2024-03-12T23:00:00Z")
    assert_same(history, read_history(tmp_path / "h.parquet", ROME))
    assert_same(history, read_history(str(tmp_path / "h.csv"), ROME))


def test_the_callers_frame_is_not_modified_or_shared():
    columns = {"time": every(60, 12), " a ": [-9999.0, *wave(11)], "b": wave(12, 1)}
    polars, pandas = pl.DataFrame(columns), pd.DataFrame(columns)
    for frame in (polars, pandas):
        read_history(frame, ROME).readings[:] = 0
    assert polars.equals(pl.DataFrame(columns)) and pandas.equals(pd.DataFrame(columns))


def test_a_zoned_index_keeps_the_hour_that_comes_twice():
    index = pd.date_range("2024-10-27", periods=12, freq="30min", tz="Europe/Rome")
    history = read_history(pd.DataFrame({"a": wave(12)}, index), ROME)
    assert np.diff(history.times).tolist() == [1800] * 11


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ([0, 1], ["0", "1"]),
        (["a", "a"], ["a", "a (2)"]),
        (pd.MultiIndex.from_tuples([("hall", "t"), ("hall", "rh")]), ["hall.t", "hall.rh"]),
    ],
)
def test_column_labels_become_text(labels, names):
    frame = pd.DataFrame(np.transpose([wave(12), wave(12, 1)]), every(60, 12), labels)
    assert read_history(frame, ROME).names == names


def test_an_empty_column_and_a_row_without_a_time_are_noted():
    frame = PANDAS.assign(time=[None, *every(60, 11)], spare=np.nan, remark=None)
    said = notes(read_history(frame, ROME))
    assert "spare: is empty" in said and "remark: " in said and "1 row without a time" in said


def test_an_index_may_hold_the_asset_and_the_time():
    fleet = pd.concat({"north": INDEXED, "south": INDEXED}, names=["asset"])
    history = read_history(fleet, ROME)
    assert (history.asset_names, history.readings.shape) == (("north", "south"), (24, 4))


def test_an_index_of_durations_gives_the_period():
    history = read_history(INDEXED.set_axis(pd.to_timedelta(5 * np.arange(12), "s")), ROME)
    assert (history.timed, history.period) == (False, 5)


def test_files_and_frames_without_times_follow_one_another_as_listed(tmp_path):
    a = wave(12)
    (tmp_path / "h.csv").write_text(table({"a": a[4:8]}))
    sources = [pd.DataFrame({"a": a[:4]}), tmp_path / "h.csv", pl.DataFrame({"a": a[8:]})]
    assert column(read_history(sources), "a") == a
    assert column(read_history(tmp_path.glob("*.csv")), "a") == a[4:8]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("h.csv", "^h.csv: no such file"),
        ("", "^source: '' .* is not a history; give a path"),
        ([], "^source: is empty"),
        (None, "^source: None"),
        (b"h.csv", r"^source: .*\(bytes\)"),
        (COLUMNS, r"^source: .*\(dict\)"),
        (np.ones((3, 2)), r"^source: .*\(ndarray\)"),
        (PANDAS["rpm"], r"^source: .*\(Series\)"),
        (io.StringIO("a\n1\n"), r"^source: .*\(StringIO\)"),
        ([POLARS, 3], r"^source\[1\]: 3 \(int\)"),
        (pd.DataFrame(), "^DataFrame: has no rows"),
        (POLARS.clear(), "^DataFrame: has no rows"),
        (POLARS.lazy().select("absent"), "^DataFrame: the LazyFrame's query failed: .*absent"),
        ([POLARS, POLARS.drop("time")], "^DataFrame 2: has no column of dates"),
    ],
)
def test_what_is_no_history_is_refused_with_its_cause(source, message):
    with pytest.raises(InputError, match=message):
        read_history(source, ROME)


def test_a_second_path_is_not_taken_for_the_options():
    with pytest.raises(InputError, match=r"^options: a str is not a ReadOptions.*one list"):
        read_history("a.csv", "b.csv")


@pytest.mark.parametrize(("library", "absent"), [("polars", "pandas"), ("pandas", "pyarrow")])
def test_neither_pandas_nor_pyarrow_is_required(library, absent):
    program = f"""
import sys
sys.modules["{absent}"] = None
from {library} import DataFrame
from trainer.history.read import read_history
frame = DataFrame({{"a": [1.5, 0.2, 3.1], "b": ["on", "off", None]}})
assert read_history(frame).names == ["a", "b"]
"""
    subprocess.run([sys.executable, "-c", program], check=True)
