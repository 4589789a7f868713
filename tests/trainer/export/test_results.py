import io
import json
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import softgauge
from edge.errors import InputError
from edge.sensor import Sensor
from tests.examples import history_of, pairs
from trainer.export.results import ResultsWriter, band_edges, replay_asset, replay_tables
from trainer.train import Options, train


def trained(name):
    """A history in which the first sensor has this name, and its bundle."""
    history = history_of(
        dict(zip([name, "a2", "b", "b2", "lone"], pairs(400).values(), strict=True))
    )
    return train(history, Options(keep=[name, "b"], regressor="lbfr")).bundle, history


def test_the_frame_and_events_are_those_of_the_files_but_for_escapes_and_types():
    bundle, history = trained("=a")
    history.readings[300:, 0] = np.nan
    fleet = replace(history, assets=np.arange(2).repeat(200), asset_names=("-x", "y"))
    csv, lines = io.BytesIO(), io.BytesIO()
    writer = ResultsWriter(bundle, csv, lines, fleet=True)
    for part in fleet.by_asset():
        replay_asset(bundle, part, partial(writer.add, part))
    replayed = replay_tables(bundle, fleet, fleet=True)
    table, events = replayed.table, replayed.events

    assert table.columns[:3] == ["time", "asset", "=a"]
    assert table.schema["time"] == pl.Datetime("ms", "UTC")
    assert csv.getvalue().decode().split("\n")[0].replace("'=", "=").split(",") == table.columns
    written = pl.read_csv(csv.getvalue(), has_header=False, skip_rows=1, schema=table.schema)
    assert_frame_equal(table, written.with_columns(pl.col("asset").str.strip_prefix("'")))
    assert events == [json.loads(line) for line in lines.getvalue().splitlines()]
    assert ("y", "sensor_fault") in {(event["asset"], event["kind"]) for event in events}


def test_a_history_without_dates_gives_no_time_column():
    bundle, history = trained("a")
    assert replay_tables(bundle, replace(history, timed=False), fleet=False).table.columns[0] == "a"


def test_a_sensor_named_like_another_column_is_refused():
    with pytest.raises(InputError, match=r'two columns of the results would be "b\.low"'):
        replay_tables(*trained("b.low"), fleet=False)


def test_bands_stay_within_bounds_and_wrap_for_an_angle():
    values, bands = np.array([1.0, 355.0, 90.0]), np.array([5.0, 10.0, 200.0])
    bounded = band_edges(Sensor("s", min=0, max=360), values, bands)
    assert bounded.tolist() == [[0, 345, 0], [6, 360, 290]]
    assert band_edges(Sensor("s", non_negative=True), np.ones(1), np.full(1, 2)).tolist() == [
        [0],
        [3],
    ]
    turning = band_edges(Sensor("s", kind="angle", min=0, max=360), values, bands)
    assert turning.tolist() == [[356, 345, 0], [6, 5, 360]]


def test_a_states_band_stays_within_its_states():
    switch = Sensor("s", kind="state", states=(0.0, 1.0))
    edges = band_edges(switch, np.array([0.0, 1.0]), np.array([0.25, 0.25]))
    assert edges.tolist() == [[0, 0.75], [0.25, 1]]


def test_the_errors_against_true_readings_are_given_for_each_asset_worst_first():
    bundle, history = trained("a")
    history.readings[200:, history.names.index("a2")] += 10
    fleet = replace(history, assets=np.arange(2).repeat(200), asset_names=("x", "y"))
    _, shadow = softgauge.replay(bundle, fleet, shadow=True)
    assert shadow.row(0)[:2] == ("y", "a2")
    errors = dict(shadow.filter(sensor="a2")["asset", "error"].rows())
    assert errors == pytest.approx({"x": 0.2, "y": 10}, abs=0.2)


def test_a_failure_to_write_the_last_rows_ends_the_replay():
    def take(rows, results):
        raise OSError("the disk is full")

    with pytest.raises(OSError, match="the disk is full"):
        replay_asset(*trained("a"), take)
