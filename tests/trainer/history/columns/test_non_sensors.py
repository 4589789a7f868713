import numpy as np
import orjson
import polars as pl
import pytest

from edge.bundle import load_bundle
from firmware_sim.plant import simulate
from tests.command_line import softgauge
from tests.histories import column, every, notes, table, timed_table, wave
from trainer.history.read import read_history


def test_what_replay_wrote_reads_as_only_what_was_measured(bundle_path, tmp_path):
    bundle = load_bundle(bundle_path)
    spot = bundle.virtual[0].name
    simulate(200).write_csv(tmp_path / "all.csv")
    given = pl.read_csv(tmp_path / "all.csv").select(
        "time",
        *(sensor.name for sensor in bundle.physical),
        pl.when(pl.int_range(pl.len()) % 30 == 0).then(spot),
    )
    given.write_csv(tmp_path / "in.csv")
    softgauge("replay", bundle_path, tmp_path / "in.csv", "-o", tmp_path / "out.csv")
    history, original = (read_history([tmp_path / name]) for name in ("out.csv", "in.csv"))
    assert history.names == original.names
    np.testing.assert_array_equal(history.readings, original.readings)


def test_published_readings_read_as_only_what_was_measured(read):
    messages = [
        {
            "time": f"{stamp.isoformat()}Z",
            "quality": "good",
            "score": value / 50,
            "values": {"kept": value, "gone.temp": value + 1},
            "bands": {"gone.temp": 0.5} | ({"kept": 0.2} if at == 3 else {}),
            "substituted": ["kept"] * (at == 3),
        }
        for at, (stamp, value) in enumerate(zip(every(60, 9), wave(9), strict=True))
    ]
    history = read(b"\n".join(map(orjson.dumps, messages)))
    assert history.names == ["kept"]
    assert column(history, "kept") == [*wave(3), None, *wave(9)[4:]]


def test_the_gateways_home_assistant_entities_are_left_out(read):
    rows = {
        "entity_id": ["sensor.hall_temp"] * 9 + ["sensor.softgauge_shed_main_attic_temp"] * 9,
        "state": wave(18),
        "last_changed": every(60, 9) * 2,
    }
    history = read({"softgauge.csv": table(rows)})
    assert history.names == ["sensor.hall_temp"]
    assert "Softgauge's own estimates" in notes(history)


def test_a_loggers_own_lows_and_highs_are_sensors(read):
    columns = {"a": wave(9), "a.low": wave(9, 0, 19), "a.high": wave(9, 0, 21)}
    assert read(table(columns)).names == list(columns)


RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Satz", range(4711, 4741)),
        ("RECORD", [*range(500, 520), *range(10)]),
        ("Unnamed: 0", [0, 1, 2] * 10),
        ("__index_level_0__", np.arange(30) / 2),
        ("hour", [0] * 15 + [1] * 15),
        ("id", range(7, 97, 3)),
        ("Unnamed: 0", RANDOM.permutation(30)),
        ("unix_time", range(1710288000, 1710289800, 60)),
        ("Elapsed (s)", range(0, 1800, 60)),
    ],
)
def test_bookkeeping_is_no_sensor(read, name, values):
    assert read(timed_table(a=wave(30), **{name: values})).names == ["a"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("operating_hours", range(5000, 5030)),
        ("gas", range(30)),
        ("s1", range(30)),
        ("machine", wave(30)),
        ("min", [4, 9, 2] * 10),
        ("day", [0, 1, 1] * 10),
        ("x [kWh]", range(30)),
        ("bottles", np.cumsum(RANDOM.integers(1, 3, 30))),
        ("NO", RANDOM.choice(200, 30, replace=False)),
        ("index", wave(30)),
        ("n", RANDOM.integers(1400, 1410, 30)),
        ("run time", np.arange(30) / 60),
        ("channel", wave(30)),
    ],
)
def test_a_measurement_is_not_taken_for_bookkeeping(read, name, values):
    assert read(timed_table(a=wave(30, 1), **{name: values})).names == ["a", name]


def test_a_first_column_that_counts_the_rows_is_no_sensor_whatever_its_name(read):
    assert read(table({"Løbenr": range(30), "time": every(60, 30), "a": wave(30)})).names == ["a"]


@pytest.mark.parametrize(
    "names",
    [
        ["pump_values_temp", "pump_score", "pump_quality_index", "pump_bandsaw_amps"],
        ["values.a", "values.b", "score", "bands.low"],
        ["values_a", "score", "quality"],
        ["monitor.score", "monitor.voltage"],
    ],
)
def test_ordinary_names_are_not_taken_for_softgauges_output(read, names):
    assert read(timed_table(**{n: wave(30, i) for i, n in enumerate(names)})).names == names


def test_softgauges_name_in_a_tag_leaves_out_all_that_devices_columns(read):
    rows = {"time": every(60, 9) * 2, "device": ["hall"] * 9 + ["softgauge shed"] * 9}
    history = read(table({**rows, "t": wave(18), "rh": wave(18, 1)}))
    assert history.names == ["t", "rh"] and "softgauge shed: holds Softgauge's" in notes(history)
