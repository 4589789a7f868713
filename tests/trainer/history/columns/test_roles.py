import re
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from edge.sensor import Sensor
from tests.histories import column, every, notes, table, wave

STAMPS = every(60, 12)
READINGS = {"north": wave(12), "south": wave(12, 2)}


def long(header, row, by_sensor=False):
    """`row` is a format with the fields time, name and value."""
    cells = [(t, n, values[i]) for i, t in enumerate(STAMPS) for n, values in READINGS.items()]
    cells.sort(key=lambda cell: cell[by_sensor])
    return header + "\n" + "".join(row.format(time=t, name=n, value=v) + "\n" for t, n, v in cells)


@pytest.mark.parametrize("by_sensor", [False, True])
@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("time,sensor,value", "{time},{name},{value}"),
        ("entity_id,state,last_changed", "{name},{value},{time}"),
        ("Zeit;Fühler;Wert", "{time};{name};{value}"),
        ("TagName,DateTime,Value,Quality,Unit,Min", "{name},{time},{value},192,°C,{value}"),
        ("time,site,name,friendly_name,value", "{time},plant,{name},The {name},{value}"),
        ("", "{time},{name},{value}"),
        ("t_stamp,tagid,intvalue,floatvalue,dataintegrity", "{time},{name},NULL,{value},192"),
        ("", '{{"values":[{{"id":"{name}","v":{value},"q":true,"t":"{time}"}}]}}'),
        ("time,room,_field,_value", "{time},{name},value,{value}"),
    ],
)
def test_long_form_gives_a_sensor_per_name(read, header, row, by_sensor):
    history = read(long(header, row, by_sensor))
    assert {name: column(history, name) for name in history.names} == READINGS


def test_a_sensor_may_be_spread_over_tag_columns(read):
    header = "time,room,sensor,value"
    humidity = long(header, "{time},{name},rh,5{value}").removeprefix(header)
    history = read(long(header, "{time},{name},temp,{value}") + humidity)
    assert sorted(history.names) == ["north.rh", "north.temp", "south.rh", "south.temp"]
    assert column(history, "south.temp") == READINGS["south"]


@pytest.mark.parametrize("tag", ["sensor_id", "depth"])
def test_a_number_may_be_the_tag(read, tag):
    text = long(f"time,{tag},value", "{time},{name},{value}")
    history = read(text.replace("north", "10").replace("south", "20"))
    assert (history.names, column(history, "20")) == (["10", "20"], READINGS["south"])


@pytest.mark.parametrize("names", [("high", "low"), ("2 m", "10 m")])
def test_a_name_may_look_like_a_state_or_a_quantity(read, names):
    text = long("time,sensor,value", "{time},{name},{value}")
    assert read(text.replace("north", names[0]).replace("south", names[1])).names == list(names)


def test_influxdb_tables_may_differ_in_their_columns(read):
    def part(tag, field):
        about = "#group,false,false,false,false,true,true\n#default,_result,,,,,\n"
        return about + long(
            f",result,table,_time,_value,{tag},_field", ",,0,{time}Z,{value},{name}," + field
        )

    history = read(part("room", "temp") + "\n" + part("pipe", "flow"))
    assert sorted(history.names) == ["north.flow", "north.temp", "south.flow", "south.temp"]


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("Quality", "Good", "Bad - Comm Failure"),
        ("quality", "192", "0"),
        ("Quality", "0", "1"),
        ("Validity", "1", "0"),
        ("Good", "True", "False"),
        ("Questionable", "False", "True"),
        ("q", "true", "false"),
        ("Status", "OK", "Timeout"),
    ],
)
def test_a_reading_of_bad_quality_is_missing(read, name, good, bad):
    text = long(f"time,tag,value,{name}", "{time},{name},{value}," + good)
    history = read(text.replace(f"south,{wave(12, 2)[3]},{good}", f"south,0,{bad}"))
    assert history.names == ["north", "south"]
    assert column(history, "south") == [*wave(12, 2)[:3], None, *wave(12, 2)[4:]]
    assert f'1 row marked "{bad}"' in notes(history)


def test_a_wide_table_may_have_a_quality_beside_each_sensor(read):
    columns = {"time": STAMPS[:3], "a": wave(3), "a Quality": ["Good", "Bad", "Good"]}
    history = read(table({**columns, "a status": [1, 0, 1]}))
    assert history.names == ["a", "a status"]
    assert column(history, "a") == [wave(3)[0], None, wave(3)[2]]


def test_kepwares_wide_table_has_a_quality_for_each_value(read):
    columns = {"time": STAMPS[:3], "Ch_Dev_a_VALUE": wave(3), "Ch_Dev_a_QUALITY": [192, 0, 192]}
    assert np.isfinite(read(table(columns)).readings).tolist() == [[True], [False], [True]]


def test_any_of_several_quality_columns_may_reject_a_reading(read):
    text = long("time,tag,value,Status,Questionable", "{time},{name},{value},0,False")
    assert column(read(text.replace("False", "True", 1)), "north")[0] is None


def test_each_series_has_its_own_unit_states_and_text(read):
    rows = [("power", "900", "W"), ("door", "on", ""), ("weather", "sunny", "")]
    rows += [("power", "1.5", "kW"), ("door", "off", ""), ("weather", "rainy", "")]
    rows += [("power", "800", "W"), ("door", "unavailable", ""), ("weather", "fog", "")]
    lines = [f"{STAMPS[i // 3]},{','.join(row)}\n" for i, row in enumerate(rows)]
    history = read("time,entity_id,state,unit\n" + "".join(lines))
    assert [(s.name, s.unit) for s in history.sensors] == [("power", "W"), ("door", "")]
    assert column(history, "power") == [900, 1500, 800]
    assert column(history, "door") == [1, 0, None]


@pytest.mark.parametrize("fields", [["a"], ["a", "b"], ["value"]])
def test_a_mode_does_not_split_a_wide_table(read, fields):
    modes = ["heat"] * 4 + ["cool"] * 4 + ["heat"] * 4
    history = read(table({"time": STAMPS, "mode": modes, **dict.fromkeys(fields, wave(12))}))
    assert history.names == fields


def test_rows_per_device_are_sensors_of_one_plant_unless_the_column_names_assets(read):
    text = long("time,device,t,rh", "{time},{name},{value},5{value}")
    plant = read(text)
    assert plant.names == ["north.t", "north.rh", "south.t", "south.rh"]
    assert '--asset-column "device"' in notes(plant)
    for fleet in (read(text, asset_column="device"), read(text.replace("device", "asset"))):
        assert (fleet.names, fleet.asset_names) == (["t", "rh"], ("north", "south"))
        assert fleet.assets.tolist() == [0] * 12 + [1] * 12
        assert column(fleet, "t") == READINGS["north"] + READINGS["south"]


def test_a_file_with_one_device_still_matches_the_bundles_names(read):
    rows = {"time": STAMPS, "device": ["south"] * 12, "T": wave(12)}
    history = read(table(rows), sensors=(Sensor("north.t"), Sensor("south.t")), period=60)
    assert (column(history, "south.t"), column(history, "north.t")) == (wave(12), [None] * 12)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("batch_id", [f"B{i // 4}" for i in range(24)]),
        ("shift_id", [i // 4 % 2 for i in range(24)]),
        ("position", [0, 50, 100] * 8),
        ("wind", ["N", "SE", "W"] * 8),
    ],
)
def test_a_column_that_only_sounds_or_looks_like_a_tag_splits_nothing(read, name, cells):
    history = read(table({"time": every(60, 24), name: cells, "a": wave(24), "b": wave(24, 1)}))
    assert (history.names[-2:], column(history, "a")) == (["a", "b"], wave(24))


def test_repeated_times_make_a_tag_of_a_machines_number_but_not_of_a_sensor(read):
    rows = {"time": sorted(every(60, 200) * 2), "a": wave(400)}
    assert read(table({**rows, "Turbine": [1, 2] * 200})).names == ["1.a", "2.a"]
    assert read(table({**rows, "rpm": list(range(900, 1000)) * 4})).names == ["a", "rpm"]


def test_a_measurement_named_like_a_quality_is_a_sensor(read):
    assert read(long("time,device,Q", "{time},{name},{value}")).names == ["north.Q", "south.Q"]
    history = read(table({"time": STAMPS, "value": wave(12), "error": wave(12, 1)}))
    assert (history.names, column(history, "value")) == (["value", "error"], wave(12))


def test_the_documented_query_of_home_assistants_statistics_gives_a_history(read):
    manual = (Path(__file__).parents[4] / "docs" / "histories.md").read_text(encoding="utf-8")
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript("""
            CREATE TABLE statistics_meta (id, statistic_id, unit_of_measurement);
            CREATE TABLE statistics (metadata_id, start_ts, mean, state);
            INSERT INTO statistics_meta VALUES (1, 'sensor.hall', '°C'), (2, 'sensor.gas', 'kWh');
        """)
        for hour, value in enumerate(wave(24)):
            start = 1710288000.0 + 3600 * hour
            rows = [(1, start, value, None), (2, start, None, hour**2)]
            database.executemany("INSERT INTO statistics VALUES (?, ?, ?, ?)", rows)
        found = database.execute(re.search(r'SELECT[^"]+', manual)[0])
        names = [name for name, *_ in found.description]
        history = read(table(dict(zip(names, zip(*found, strict=True), strict=True))))
    described = [(s.name, s.unit, s.kind) for s in history.sensors]
    assert described == [("sensor.hall", "°C", "level"), ("sensor.gas", "kWh", "counter")]
    assert history.period == 3600


def test_a_unit_column_applies_to_the_only_column_of_readings(read):
    text = long("time,Name,Result,Units", "{time},{name},{value},bar")
    assert [sensor.unit for sensor in read(text).sensors] == ["bar", "bar"]


def test_a_column_that_is_constant_in_a_short_recording_changes_no_name(read):
    text = long("time,device,value,battery", "{time},{name},{value},90")
    history = read(text, sensors=(Sensor("north.value"), Sensor("south.value")), period=60)
    assert column(history, "south.value") == READINGS["south"]
