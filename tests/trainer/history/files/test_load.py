import gzip
import io
import json
import re
from datetime import time

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.errors import InputError
from tests.histories import column, every, notes, table, times, wave, workbook
from trainer.history.read import ReadOptions, read_history

COLUMNS = {"time": every(60, 12), "Küche": wave(12), "flow": wave(12, 1, 1200)}
CLEAN = table(COLUMNS)
HEADER, BODY = CLEAN.split("\n", 1)
LINES = CLEAN.splitlines(keepends=True)
SEMICOLONS = table(COLUMNS, ";").replace(".", ",")
RECORDS = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]
JSON_LINES = "".join(json.dumps(record, default=str) + "\n" for record in RECORDS)


def parquet(frame):
    file = io.BytesIO()
    frame.write_parquet(file)
    return file.getvalue()


GRID = [list(COLUMNS), *(list(record.values()) for record in RECORDS)]
SAVED = {
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "doubled carriage returns": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "utf-8 with a mark": CLEAN.encode("utf-8-sig"),
    "utf-16": table(COLUMNS, "\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "cp1252": SEMICOLONS.encode("cp1252"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
    "gzip": gzip.compress(CLEAN.encode()),
    "pipes": table(COLUMNS, "|"),
    "spaces": table(COLUMNS, "   "),
    "single spaces": table(COLUMNS, " "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "quoted after spaces": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN).replace(",", ", "),
    "each line in one cell": re.sub(r".+", r'"\g<0>"', CLEAN).encode("utf-8-sig"),
    "quoted names in one cell": '"time,""Küche"",""flow"""\n' + BODY,
    "each line before empty cells": CLEAN.replace("\n", ";;\r\n"),
    "decimal commas": SEMICOLONS,
    "quoted decimal commas": re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "thousands points": re.sub(r";1(\d{3},)", r";1.\1", SEMICOLONS),
    "thousands commas": re.sub(r",1(\d{3}\.\d+)", r',"1,\1"', CLEAN),
    "a separator hint": "sep=;\n" + SEMICOLONS,
    "a title": "Boiler house, March\n\n" + CLEAN,
    "export details": "Site,North\nSerial,1042\n2024-03-20 10:00:00\nInterval,60,s\n" + CLEAN,
    "a table of details": "latitude,longitude,elevation,zone\n52.5,13.4,38,GMT\n\n" + CLEAN,
    "a row of descriptions": f"{HEADER}\nDescription,Air in the kitchen,Feed flow\n{BODY}",
    "a line that lacks a field": CLEAN.replace("\n", "\n2024-03-12 23:59:00,1200.5\n", 1),
    "a long preamble": "".join(f"# setting {i}: {i}\n" for i in range(60)) + CLEAN,
    "a commented header": f"# {CLEAN}",
    "a row of units": f"{HEADER}\n,°C,m3/h\n{BODY}",
    "a row of groups": f",Indoor,Outdoor\n{CLEAN}",
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separators but for the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "a total": CLEAN + "Total,240.5,14400.1\n12 rows exported\n",
    "two exports joined": "".join(LINES[:7] + LINES[:1] + LINES[5:]),
    "newest first": "".join(LINES[:1] + LINES[:0:-1]),
    "a line cut short": CLEAN + "2024-03-13 00:12:00,2",
    "NULs after a power cut": CLEAN + "\0" * 64,
    "a remark column": CLEAN.replace("\n", ',"fine, thanks\nreally"\n').replace(
        '"fine, thanks\nreally"', "remark", 1
    ),
    "row numbers without a name": table({"": range(12), **COLUMNS}),
    "row names as R writes them": table({"": range(1, 13), **COLUMNS})[1:],
    "json lines": JSON_LINES,
    "json lines cut short": JSON_LINES + '{"time": "2024-',
    "a json array": json.dumps(RECORDS, default=str, indent=2),
    "parquet": parquet(pl.DataFrame(COLUMNS)),
    "excel": workbook(data=GRID),
    "excel with a title and notes": workbook(
        about=[["Logger", "X1"], ["Owner", "Ann"]],
        data=[[], [None, "March"], [], *([None, *row] for row in GRID), [None, "Total", 1, 2]],
    ),
    "excel, a worksheet per week": workbook(one=GRID[:7], two=GRID[:1] + GRID[7:]),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_history_reads_the_same_however_it_was_saved(read, way):
    history = read(SAVED[way])
    assert history.names == ["Küche", "flow"]
    assert times(history) == [f"{stamp.isoformat()}Z" for stamp in COLUMNS["time"]]
    assert column(history, "Küche") == COLUMNS["Küche"]
    assert column(history, "flow") == COLUMNS["flow"]


@pytest.mark.parametrize(
    ("header", "encoding"),
    [
        ("Temp °C;Durchfluss m³/h", "cp1252"),
        ("Température;Débit µg/m³", "cp1252"),
        ("Temp [°C];Año", "cp1252"),
        ("Außentemperatur;Rücklauf", "cp1252"),
        ("Ölstand;é", "cp1252"),
        ("温度;湿度", "utf-8"),
        ("µ;°", "utf-8"),
    ],
)
def test_names_survive_the_usual_encodings(read, header, encoding):
    text = SEMICOLONS.replace("Küche;flow", header)
    assert read(text.encode(encoding)).names == header.split(";")


def test_another_encoding_is_noted_and_can_be_named(read):
    data = SEMICOLONS.replace("Küche", "Przepływ").encode("cp1250")
    assert "--encoding" in notes(read(data))
    assert read(data, encoding="cp1250").names[0] == "Przepływ"


def test_units_come_from_a_row_a_name_or_the_cells(read):
    def units(text):
        return [sensor.unit for sensor in read(text).sensors]

    assert units(f"{HEADER}\nTS,Deg C,[l/min]\n,Avg,Avg\n{BODY}") == ["Deg C", "l/min"]
    assert units(f"time,CO(GT),flow (m³/h)\n{BODY}") == ["", "m³/h"]
    history = read(table({"time": every(60, 3), "power": ["850 W", "1.25 kW", "990 W"]}))
    assert (history.sensors[0].unit, column(history, "power")) == ("W", [850, 1250, 990])


def test_repeated_names_are_told_apart_by_their_groups_or_by_number(read):
    body = table({"time": every(60, 9), **{i: wave(9, i) for i in range(4)}}).split("\n", 1)[1]
    grouped = read(",North,,South,\ntime,T,RH,T,RH\n" + body)
    assert grouped.names == ["North T", "North RH", "South T", "South RH"]
    assert read("time,T,RH,T,RH\n" + body).names == ["T", "RH", "T (2)", "RH (2)"]


def test_a_quotation_mark_may_stand_for_inches(read):
    rows = {"time": sorted(every(60, 5) * 2), "tag": ['2" line', "main"] * 5, "value": wave(10)}
    assert read(table(rows)).names == ['2" line', "main"]


def test_each_sensor_may_have_a_time_column_of_its_own(read):
    columns = {"a Time": every(60, 9), "a": wave(9), "b Time": every(120, 9), "b": wave(9, 1)}
    assert column(read(table(columns)), "b")[:3] == [wave(9, 1)[0], None, wave(9, 1)[1]]


def test_a_header_may_be_numbers_or_absent(read):
    assert read(f"time,101,102\n{BODY}").names == ["101", "102"]
    assert read(table({0: wave(9), 1: wave(9, 1)})).names == ["0", "1"]
    headless = read(BODY)
    assert (headless.names, len(headless.times)) == (["column 2", "column 3"], 12)


@pytest.mark.parametrize("header", ["", "a b"])
@pytest.mark.parametrize("form", ["%.18e", "%10.4f"])
def test_what_numpy_saves_reads_back(read, header, form):
    values, file = np.transpose([wave(9), wave(9, 1, -5)]), io.BytesIO()
    np.savetxt(file, values, form, header=header)
    history = read(file.getvalue())
    assert history.names == (header.split() or ["column 1", "column 2"])
    np.testing.assert_array_equal(history.readings, values)


def test_channel_numbers_are_names_but_a_first_row_of_states_is_not(read):
    assert read(table({101: wave(9), 205: wave(9, 1)})).names == ["101", "205"]
    assert read("a,b\n0,1\n1,0\n").readings.tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("silent", [",", "nan,nan", "unavailable,unavailable"])
def test_without_times_a_row_with_no_reading_keeps_its_place(read, silent):
    assert column(read(f"a,b\n{silent}\n1,2\n{silent}\n3,5\n"), "a") == [None, 1, None, 3]
    assert column(read('a\n1\n""\n3\n'), "a") == [1, None, 3]


def test_a_workbook_keeps_small_numbers_and_joins_date_and_time(read):
    tiny = [1.234567e-11, 2.5e-11, 1e-12]
    rows = [[every(0, 1)[0].date(), time(9, i), value] for i, value in enumerate(tiny)]
    history = read(workbook(data=[["Date", "Time", "vacuum"], *rows]))
    assert (column(history, "vacuum"), times(history)[2]) == (tiny, "2024-03-13T09:02:00Z")


def test_json_keys_may_be_nested_absent_or_of_mixed_types(read):
    history = read(
        '{"ts": 1710288000, "air": {"t": 20.5}, "amps": [1.5, 2], "pump": true}\n'
        '{"ts": 1710288060, "air": {"t": "unavailable"}, "amps": [2.5, NaN], "pump": 0}\n'
        '{"ts": 1710288120, "air": {"t": "21.5"}, "amps": [0.5, 3]}\n'
    )
    assert {name: column(history, name) for name in history.names} == {
        "air.t": [20.5, None, 21.5],
        "amps.0": [1.5, 2.5, 0.5],
        "amps.1": [2, None, 3],
        "pump": [1, 0, None],
    }


def test_a_word_far_down_a_column_of_numbers_is_a_missing_reading(read):
    values = wave(2000)
    history = read(table({"time": every(60, 2000), "a": [*values[:-1], "I/O Timeout"]}))
    assert column(history, "a") == [*values[:-1], None]
    assert '"I/O Timeout" in 1 cell' in notes(history)


def test_a_thousands_point_far_down_a_column_of_decimal_commas_is_no_decimal_mark(read):
    text = table({"time": every(60, 900), "a": wave(900), "b": [5, 7, 6] * 300}, ";")
    assert column(read(text.replace(".", ",")[:-2] + "1.234\n"), "b")[-2:] == [7, 1234]


@pytest.mark.parametrize("text", ["a\n1,5\n2,25\n", "a;\n1,5;\n2,25;\n", 'a\n"1,5"\n"2,25"\n'])
def test_a_single_column_may_have_decimal_commas(read, text):
    assert column(read(text), "a") == [1.5, 2.25]


@pytest.mark.parametrize("separator", [";", "\t"])
def test_a_word_among_three_decimals_does_not_make_them_thousands(read, separator):
    text = "flow;level\n189,900;2,5\nBad Input;2,6\n187,100;2,75\n".replace(";", separator)
    assert column(read(text), "flow") == [189.9, None, 187.1]


def test_the_decimal_mark_can_be_named(read):
    text = "a\tb\n1,234\t1.500\n2,345\t1.250\n"
    assert read(text, decimal=",").readings[0].tolist() == [1.234, 1500]
    assert read(text, decimal=".").readings[0].tolist() == [1234, 1.5]


def test_a_folder_is_read_whole_in_any_order_without_what_is_no_history(tmp_path):
    (tmp_path / "a.csv").write_text("".join(LINES[:1] + LINES[5:]))
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "b.CSV.gz").write_bytes(gzip.compress("".join(LINES[:8]).encode()))
    (tmp_path / "c.jsonl").write_text(JSON_LINES.replace("flow", "other"))
    (tmp_path / "README.txt").write_text("Exported by Ann.\nAsk her, not me, please.\n")
    (tmp_path / "empty.csv").touch()
    (tmp_path / "~$locked.xlsx").write_bytes(b"\x05\x01")
    history = read_history([tmp_path], ReadOptions(timezone="UTC"))
    assert column(history, "flow") == column(history, "other") == COLUMNS["flow"]
    assert "README.txt" in notes(history) and "empty.csv" in notes(history)


def test_a_file_per_logger_gives_a_sensor_per_file(read):
    files = {
        f"{room}.csv": table({"time": every(60, 20), "T": wave(20, i)})
        for i, room in enumerate(("attic", "cellar"))
    }
    history = read(files)
    assert history.names == ["attic.T", "cellar.T"]
    assert column(history, "cellar.T") == wave(20, 1)


def test_files_without_times_follow_one_another(read):
    history = read(table({"a": wave(5)}), table({"A": wave(5, 2)}))
    assert (history.timed, history.times.tolist()) == (False, list(range(10)))
    assert history.readings[:, 0].tolist() == wave(5) + wave(5, 2)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ([""], r"0.csv: has no rows"),
        ([HEADER], r"0.csv: has no rows"),
        ([bytes(range(256)) * 8], r"0.csv: not "),
        ([CLEAN.replace("00:05:00,", "00:05:00,1,")], r"0.csv: line 7: more fields"),
        ([CLEAN.replace("00:05:00,", '00:05:00,"')], r"0.csv: line 7: a quotation mark"),
        ([CLEAN.replace("00:05:00", "00:65:00")], r'0.csv: line 7: "2024-03-13 00:65:00"'),
        ([CLEAN + "time,flow,Küche\n" + BODY], r"line 14: a second header"),
        ([JSON_LINES.replace('00:02:00",', '00:02:00"')], r"line 3: not valid JSON"),
        ([gzip.compress(CLEAN.encode())[:-20]], r"0.csv: a damaged gzip"),
        ([parquet(pl.DataFrame(COLUMNS))[:-20]], r"0.csv: a damaged Parquet"),
        ([workbook(data=GRID)[:-200]], r"0.csv: not a workbook"),
        (['a,b\n"1,234",5\n"2,345",7\n'], r'line 2: the comma of "1,234".*--decimal'),
        ([CLEAN.replace(".", ",")], r"line 2: more fields than the header's 3"),
        ([table({"tag": ["a", "b"], **{t: [1, 2] for t in every(60, 5)}})], r"transpose it"),
        ([CLEAN, "a,b\n1,2\n3,5\n"], r"1.csv: has no column of dates"),
        ([f"{HEADER}\n,°C,\n{BODY}", f"{HEADER}\n,°F,\n{BODY}"], r'"Küche" is in °C'),
        (["name,remark\npump,fine\nfan,loud\n"], r"no column of readings"),
        ([table({f"s{i}": wave(3, i) for i in range(2001)})], r"2,001 sensors.*limit is 2,000"),
        ([table({f"s{i}": wave(3, i) for i in range(10_001)})], r"10,001 columns.*limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_gets_its_place_and_cause(read, contents, message):
    with pytest.raises(InputError, match=message):
        read(*contents)


def test_a_file_beyond_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(3 * 10**9)
    with pytest.raises(InputError, match="limit is 2,000,000,000"):
        read_history([tmp_path / "huge.csv"])


WORDS = "time value sensor asset on 1 2.5 1710288000 2024-03-13 01/02/24 10:00 nan -9999 1e999 °C"
WORDS += " CST 9999-12-31 ^a$ a/b"
PIECES = st.sampled_from([*',,,;\t"\n\n\n -:.{\0', "\r\n", *WORDS.split()])


@settings(max_examples=150)
@given(st.sampled_from(["", CLEAN, JSON_LINES]), st.integers(0, 200), st.lists(PIECES, max_size=30))
def test_any_damage_gives_a_history_or_a_message(tmp_path_factory, text, at, pieces):
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_text(text[:at] + "".join(pieces) + text[at:])
    try:
        history = read_history([path], ReadOptions(timezone="Europe/Rome"))
    except InputError as error:
        assert "damaged.csv" in str(error)
    else:
        assert (np.diff(history.times) > 0).all() or len(history.asset_names) > 1


@pytest.mark.parametrize("sensors", [2, 20])
def test_a_large_long_file_keeps_each_reading_but_for_a_short_line(read, sensors):
    rows = 120_000 // sensors
    values = np.random.default_rng(0).normal(size=(rows, sensors)).round(4)
    wide = pl.DataFrame(values).with_columns(time=pl.Series(every(60, rows)))
    lines = wide.unpivot(index="time").sort("time", maintain_order=True).write_csv().split("\n")
    lines.insert(100_000, lines[100_000][:29])
    history = read("\n".join(lines))
    np.testing.assert_array_equal(history.readings, values)
    assert "1 row with too few fields, from line 100001" in notes(history)
