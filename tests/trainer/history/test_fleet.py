import pickle
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime, timedelta
from multiprocessing import get_context

import numpy as np
import polars as pl
import pytest

from edge.errors import InputError
from trainer.history.asset import Asset
from trainer.history.fleet import FleetHistory, read_fleet
from trainer.history.read import ReadOptions, read_history
from trainer.history.table import Choice

ROWS = 288


def machine(seed, rows=ROWS, minutes=5, **columns):
    random = np.random.default_rng(seed)
    times = [datetime(2024, 3, 1) + timedelta(minutes=minutes * row) for row in range(rows)]
    usual = {"air": random.normal(20, 1, rows), "power": random.normal(5, 0.5, rows)}
    table = pl.DataFrame({"time": times, **usual})
    return table.with_columns(**{name: pl.lit(values) for name, values in columns.items()})


def options(**more):
    return ReadOptions(timezone="UTC", asset_files=True, **more)


@pytest.fixture
def exports(tmp_path):
    """Writes each machine's table to a file named after it, and returns their folder."""

    def write(**machines):
        folder = tmp_path / "exports"
        folder.mkdir(exist_ok=True)
        for name, table in machines.items():
            table.write_csv(folder / f"{name}.csv")
        return folder

    return write


def column(history, name):
    return history.readings[:, history.names.index(name)]


def with_units(path, table, units):
    header, *rows = table.write_csv().splitlines()
    path.write_text("\n".join([header, units, *rows]))


def test_files_give_the_history_that_an_asset_column_gives(exports):
    flow = np.random.default_rng(0).normal(9, 1, ROWS)
    machines = {"a": machine(1), "b": machine(2, flow=flow)["time", "flow", "power", "air"]}
    tables = [table.with_columns(asset=pl.lit(name)) for name, table in machines.items()]
    expected = read_history(pl.concat(tables, how="diagonal"), ReadOptions(timezone="UTC"))
    history = read_history(exports(**machines), options())
    assert history.sensors == expected.sensors
    assert history.asset_names == ("a", "b")
    np.testing.assert_array_equal(history.readings, expected.readings)
    np.testing.assert_array_equal(history.times, expected.times)
    assert history.present.tolist() == [[True, True, False], [True, True, True]]
    assert history.notes == ()
    assert [a.sensors for a in FleetHistory.of(expected).assets] == [
        {"air", "power"},
        set(history.names),
    ]


def test_both_passes_run_in_other_processes(exports):
    folder = exports(a=machine(1), b=machine(2))
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        fleet = read_fleet(folder, options(), pool.map)
        parts = list(pool.map(Asset.read, fleet.assets))
    whole = read_history(folder, options())
    np.testing.assert_array_equal(fleet.history(parts).readings, whole.readings)


def test_a_handle_holds_no_rows_and_nothing_of_other_assets(exports):
    def size(folder):
        return len(pickle.dumps(read_fleet(folder, options()).assets[0]))

    small = size(exports(a=machine(1)))
    assert (
        size(exports(a=machine(1, rows=5000), **{f"m{n}": machine(n) for n in range(5)}))
        < small + 20
    )


def test_the_size_limits_apply_to_each_asset(exports, monkeypatch):
    folder = exports(a=machine(1), b=machine(2))
    limit = int(1.5 * (folder / "a.csv").stat().st_size)
    monkeypatch.setattr("trainer.history.files.load.MAX_BYTES", limit)
    assert len(read_fleet(folder, options()).assets) == 2


@pytest.mark.parametrize("order", ["asset", "time"])
def test_a_large_parquet_file_in_order_of_asset_is_read_an_asset_at_a_time(
    order, tmp_path, monkeypatch
):
    monkeypatch.setattr("trainer.history.locations.MAX_WHOLE_CELLS", 100)
    table = pl.concat(machine(seed, asset=seed) for seed in (2, 10)).sort(order, "time")
    table.write_parquet(path := tmp_path / "fleet.parquet")
    fleet, whole = read_fleet(path), read_history(path)
    assert (len(pickle.dumps(fleet)) < whole.readings.nbytes) == (order == "asset")
    assert (fleet.shared.sensors, fleet.history().asset_names) == (whole.sensors, ("10", "2"))
    np.testing.assert_array_equal(fleet.history().readings, whole.readings)


def test_a_subfolder_is_one_asset_however_it_is_given(exports):
    folder = exports(a=machine(1))
    (folder / "asset=b").mkdir()
    machine(2)[:100].write_csv(folder / "asset=b" / "january.csv")
    machine(2)[100:].write_parquet(folder / "asset=b" / "february.parquet")
    for source in (folder, list(folder.iterdir())):
        fleet = read_fleet(source, options())
        assert [(asset.name, asset.frames) for asset in fleet.assets] == [("a", ROWS), ("b", ROWS)]


@pytest.mark.parametrize("nothing", [None, -9999, -200])
def test_a_column_without_readings_is_a_sensor_that_the_asset_lacks(exports, nothing):
    gappy = np.where(np.arange(ROWS) % 20, machine(3)["power"], nothing or np.nan)
    fleet = read_fleet(exports(a=machine(1, power=gappy), b=machine(2, power=nothing)), options())
    assert fleet.assets[1].sensors == {"air"}
    assert np.isnan(column(fleet.assets[1].read(), "power")).all()
    assert nothing or not fleet.notes


def test_a_sensor_that_is_constant_in_one_asset_keeps_its_readings(exports):
    running = np.arange(ROWS) // 10 % 2
    folder = exports(a=machine(1, run=running, spare=3), b=machine(2, run=2, spare=3))
    fleet = read_fleet(folder, options())
    assert fleet.shared.sensors[2].states == (0, 1, 2)
    assert [(sensor.name, sensor.mean) for sensor in fleet.shared.constant] == [("spare", 3)]
    assert fleet.assets[1].constant == {"run"}
    assert (column(fleet.assets[1].read(), "run") == 2).all()


def test_kinds_and_bounds_fit_every_asset(exports):
    random = np.random.default_rng(0)
    a = machine(
        1,
        fan=np.arange(ROWS) % 2,
        wind_dir=random.uniform(0, 360, ROWS),
        co=random.uniform(1, 9, ROWS),
    )
    b = machine(
        2,
        fan=random.uniform(0, 1, ROWS),
        wind_dir=random.uniform(80, 99, ROWS),
        co=random.uniform(-1, 9, ROWS),
    )
    fan, wind, co = read_fleet(exports(a=a, b=b), options()).shared.sensors[2:]
    assert (fan.kind, fan.states) == ("level", ())
    assert (wind.kind, wind.min, wind.max) == ("angle", 0, 360)
    assert co.min is None


def test_names_that_differ_in_case_are_one_sensor(exports):
    history = read_history(exports(a=machine(1), b=machine(2).rename({"air": "Air"})), options())
    assert history.names == ["air", "power"]
    assert np.isfinite(history.readings).all()


def test_a_faster_asset_is_brought_to_the_period_of_the_fleet(exports):
    fleet = read_fleet(exports(a=machine(1, rows=5 * ROWS, minutes=1), b=machine(2)), options())
    assert fleet.shared.period == 300
    assert {(s.interval, s.stale_after) for s in fleet.shared.sensors} == {(300, 750)}
    assert len(fleet.assets[0].read().times) == ROWS
    assert "the period is 60 s, and the fleet's is 5 min (a)" in fleet.notes[0].problem


@pytest.mark.parametrize("sheet", ["name\nair\n", "name,unit\npower,kW\n"])
def test_units_are_converted_or_refused(exports, tmp_path, sheet):
    (tmp_path / "sheet.csv").write_text(sheet)
    folder, reading = exports(), options(sheet=tmp_path / "sheet.csv")
    with_units(folder / "a.csv", machine(1), ",°C,kW")
    with_units(folder / "b.csv", machine(1).with_columns(pl.col("power") * 1000), ",°C,W")
    history = read_history(folder, reading)
    np.testing.assert_allclose(*column(history, "power").reshape(2, -1))
    assert history.sensors[1].seen[1] < 10
    assert "the gateway must receive it in kW" in history.notes[0].action
    with_units(folder / "c.csv", machine(1), ",°F,kW")
    with pytest.raises(InputError, match='"air" is in °F in the asset "c", but in °C in "a"'):
        read_fleet(folder, reading)


def test_an_unstated_unit_and_another_spelling_are_pointed_out(exports):
    other = machine(2).with_columns(pl.col("power") * 1000).rename({"air": "Air [°C]"})
    unit, spelling = read_fleet(exports(a=machine(1), b=other), options()).notes
    assert (unit.subject, unit.action) == (
        "power",
        "read as it is; check that both have the same unit",
    )
    assert (spelling.subject, spelling.problem) == (
        "Air [°C]",
        'may be what other assets call "air"',
    )


def test_like_notes_of_many_assets_become_one(exports):
    gappy = {
        f"m{n}": machine(n, air=np.where(np.arange(ROWS) % (9 + n), machine(n)["air"], -9999))
        for n in range(3)
    }
    [note] = read_fleet(exports(**gappy), options()).notes
    assert note.problem.endswith("in 32 cells (m0, and likewise 2 other assets)")


def test_every_asset_that_cannot_be_read_is_named(exports):
    folder = exports(a=machine(1))
    (folder / "b.parquet").write_bytes(b"PAR1 cut short")
    (folder / "c.csv").write_text("time,air\n")
    with pytest.raises(InputError, match=r'(?s)asset "b": .*damaged.*asset "c": .*no rows'):
        read_fleet(folder, options())


@pytest.mark.parametrize(
    ("name", "table", "message"),
    [
        ("A.txt", machine(2), 'would both be the asset "a"'),
        ("pump #2.csv", machine(2), "part of an MQTT topic"),
        ("b.csv", machine(2).drop("time"), 'asset "b": has no column of dates'),
        ("b.csv", machine(2, asset=np.arange(ROWS) % 2), "a column names several assets"),
    ],
)
def test_a_file_that_cannot_be_an_asset_is_refused(exports, name, table, message):
    folder = exports(a=machine(1))
    table.write_csv(folder / name)
    with pytest.raises(InputError, match=message):
        read_fleet(folder, options())


@pytest.fixture(params=["files", "column"])
def read_pumps(request, exports, tmp_path):
    """Reads two machines, given in either way."""

    def read(sheet=None, **more):
        machines = {"pump1": machine(1), "pump2": machine(2)}
        if sheet:
            more["sheet"] = tmp_path / "sheet.csv"
            more["sheet"].write_text(sheet)
        if request.param == "files":
            return read_fleet(exports(**machines), options(**more))
        tables = [table.with_columns(asset=pl.lit(name)) for name, table in machines.items()]
        return read_fleet(pl.concat(tables), ReadOptions(timezone="UTC", **more))

    return read


def test_an_exclusion_can_name_its_asset(read_pumps):
    fleet = read_pumps(exclude=["pump2=..2024-03-01 00:55", "2024-03-01 23:00.."])
    assert [len(asset.read().times) for asset in fleet.assets] == [ROWS - 12, ROWS - 24]
    assert [asset.name for asset in read_pumps(exclude="pump1=2024-03-01").assets] == ["pump2"]
    with pytest.raises(InputError, match=r'--exclude: no asset "pmp2".*did you mean "pump2"'):
        read_pumps(exclude="pmp2=2024-03-01")


def test_a_row_of_the_sheet_for_one_asset_overrides_the_row_for_all(read_pumps):
    fleet = read_pumps(
        "name,asset,role,tolerance,cost,device\nair,pump2,auto,0.2,,probe\nair,,keep,0.5,40,\n"
        "power,pump1,ignore,,,\n"
    )
    first, second = (asset.read() for asset in fleet.assets)
    assert first.choices["air"] == Choice("keep", "0.5", 40)
    assert second.choices["air"] == Choice("auto", "0.2", 40)
    assert fleet.history().of_asset(1).choices == second.choices
    assert first.devices == {"air": "probe"}
    assert [asset.sensors for asset in fleet.assets] == [{"air"}, {"air", "power"}]


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        ("name,asset\nair,pump22\n", r'row 2: no asset "pump22".*did you mean "pump2"'),
        ("name,asset\naire,pump2\n", r'row 2: no sensor "aire".*did you mean "air"'),
        ("name,asset,max\nair,,50\nair,pump1,60\n", "row 3: .* only role, tolerance and cost can"),
        ("name,asset\nair,pump1\nair,pump1\n", 'row 3: "air" of "pump1" is also in row 2'),
        ("name,asset,device,role\nair,,d,keep\npower,pump1,d,emulate\n", "goes as a whole"),
    ],
)
def test_mistakes_in_the_rows_of_assets_are_named(read_pumps, sheet, message):
    with pytest.raises(InputError, match=message):
        read_pumps(sheet)


def test_the_length_is_the_time_in_which_any_asset_has_readings(read_pumps):
    fleet = read_pumps(exclude=["pump1=..2024-03-01 02:00", "2024-03-01 10:00..2024-03-01 10:55"])
    assert fleet.length == fleet.history().length == 23 * 3600
