import csv

import pytest
import xlsxwriter

from edge.errors import InputError
from edge.sensor import Sensor
from tests.command_line import softgauge
from tests.histories import column, every, notes, table, wave
from trainer.history.table import Choice

HISTORY = table(
    {
        "time": every(60, 80),
        "T1": wave(80),
        "RH_1": [*wave(79, 1, 50), 250],
        "vane": wave(80, 2, 200),
        "battery": wave(80, 3, 90),
        "dead": [0] * 80,
    }
)
SHEET = """\
name,device,role,kind,unit,min,max,tolerance,cost
T1,Küche,keep,,°C,-40.5,,0.5,1200.5
RH_1,Küche,auto,level,%,0,100,30%,
vane,,emulate,angle,,,,,
battery,,ignore,,,,,,
dead,,,,,,,,
"""
SAVED = {
    "clean": SHEET.encode(),
    "by German Excel": SHEET.replace(",", ";").replace(".", ",").replace("30%", "30,00 %")
    .replace("1200,5", "1.200,50 €").replace("\n", ";;\r\n").encode("cp1252"),
    "as Unicode text": SHEET.replace(",", "\t").encode("utf-16"),
    "under a title": f"Sensors,,\n\n{SHEET},,,,,,,,\n".encode("utf-8-sig"),
    "typed loosely": SHEET.replace("name", "Name ").replace("keep", " Keep").replace("T1", "t1")
    .replace("Küche,auto", "küche,").replace("cost", "cost,remarks").encode(),
}  # fmt: skip


@pytest.fixture
def with_sheet(read, tmp_path):
    def with_sheet(content, **options):
        (tmp_path / "sheet.csv").write_bytes(
            content if type(content) is bytes else content.encode()
        )
        return read(HISTORY, sheet=tmp_path / "sheet.csv", **options)

    return with_sheet


def assert_applied(history):
    assert [(s.name, s.device, s.kind, s.unit, s.min, s.max) for s in history.sensors] == [
        ("T1", "Küche", "level", "°C", -40.5, None),
        ("RH_1", "Küche", "level", "%", 0, 100),
        ("vane", "", "angle", "", 0, 360),
    ]
    assert history.choices == {
        "T1": Choice("keep", "0.5", 1200.5),
        "RH_1": Choice("auto", "30%"),
        "vane": Choice("emulate"),
        "battery": Choice("ignore"),
        "dead": Choice(),
    }
    assert column(history, "RH_1")[-1] is None
    assert "battery: is marked ignore" in notes(history)


@pytest.mark.parametrize("way", SAVED)
def test_a_sheet_applies_however_it_was_saved(with_sheet, way):
    assert_applied(with_sheet(SAVED[way]))


def test_a_workbooks_percentage_stays_a_percentage(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "sheet.xlsx", {"strings_to_numbers": True}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(csv.reader(SHEET.splitlines()), 2):
            sheet.write_row(number, 1, row)
        sheet.write(4, 8, 0.3, book.add_format({"num_format": "0%"}))
    assert_applied(read(HISTORY, sheet=tmp_path / "sheet.xlsx"))


def test_a_sheet_may_have_few_columns_and_lift_an_inferred_bound(with_sheet):
    assert with_sheet("name\nT1\n").sensors[1].min == 0
    assert with_sheet("min,name\nnone,RH_1\n").sensors[1].min is None


def test_a_sheet_may_name_a_sensor_that_has_been_unplugged(with_sheet):
    sensors = (Sensor("T1", stale_after=60), Sensor("T2"))
    assert "T2" in with_sheet(SHEET + "T2,,,,,,,,\n", sensors=sensors).choices


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("RH_1", "RH1", 'row 3: no sensor "RH1" in the history; did you mean "RH_1"'),
        ("keep", "kep", 'row 2: role "kep" is not one of .*did you mean "keep"'),
        ("angle", "angel", 'row 4: kind "angel".*did you mean "angle"'),
        ("auto", "emulate", 'row 3: "RH_1" is marked emulate, but "T1" in row 2.*"Küche"'),
        ("role", "roles", 'unknown column "roles"; did you mean "role"'),
        ("name", "tag", 'no column "name"'),
        ("dead", "T1", 'row 6: "T1" is also in row 2'),
        ("vane", "", "row 4: has no name"),
        ("0,100", "100,0", "row 3: min 100 is not below max 0"),
        ("0,100", "0,1", "row 3: most readings .* lie outside"),
        ("30%", "-1", 'row 3: tolerance "-1"'),
        ("1200.5", "dear", 'row 2: cost "dear"'),
        ("level", "state", "row 3: .* a state may take 64"),
    ],
)
def test_a_mistake_is_told_with_its_row_and_the_nearest_choice(with_sheet, old, new, message):
    with pytest.raises(InputError, match=f"sheet.csv: .*{message}"):
        with_sheet(SHEET.replace(old, new))


def test_inspect_writes_guesses_that_read_back_and_never_overwrites_them(tmp_path):
    (tmp_path / "history.csv").write_text(HISTORY.replace("vane", "=vane"))
    sheet = tmp_path / "sheet.csv"
    assert softgauge("inspect", tmp_path, "--sheet", sheet).status == 0
    assert sheet.read_text().splitlines()[1:] == [
        "T1,node 1,auto,level,,,,,",
        "RH_1,node 1,auto,level,,0,,,",
        "'=vane,,auto,level,,,,,",
        "battery,,ignore,level,,,,,",
    ]
    edited = sheet.read_text().replace("'=vane,,auto,level", "'=vane,,auto,angle")
    sheet.write_text(edited)
    ran = softgauge("inspect", tmp_path, "--sheet", sheet)
    assert (ran.status, sheet.read_text()) == (0, edited)
    assert "angle" in ran.out and "not changed" in ran.out
