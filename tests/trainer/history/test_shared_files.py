"""Files that are not part of the repository. Without them these tests are skipped."""

import os
from pathlib import Path

import numpy as np
import pytest

from edge.errors import InputError
from tests.histories import notes, times
from trainer.history.read import ReadOptions, read_history

DATA = Path(os.environ.get("SOFTGAUGE_DATA", Path(__file__).parents[4] / "shared" / "data"))
pytestmark = pytest.mark.skipif(not (DATA / "awkward").is_dir(), reason=f"no files in {DATA}")

WEATHER = "Temp Out,Hi Temp,Out Hum,Bar,Rain,Rain Rate,In Temp,In Hum"
PUMP = "pump_values_temp,pump_values_flow,pump_score,pump_quality_index,pump_bandsaw_amps,valve"
# Names, frames, period and first time.
AWKWARD = {
    "zone_cst_cdt.csv": ("supply,zone", 72, 3600, "2026-03-07T06:00"),
    "zone_gmt_bst.csv": ("supply,zone", 72, 3600, "2026-03-28T06:00"),
    "two_points_same_header": ("fan_command.Value,fan_status.Value", 21, 43200, "2026-03-07T06"),
    "file_per_room": ("east.temp,east.cooling,west.temp,west.cooling", 48, 3600, "2026-03-14T00"),
    "names_like_output.csv": (PUMP, 40, 60, "2027-01-01T00:00"),
    "qc_code_long.csv": ("ozone,air", 12, 3600, "2026-03-14T00:00"),
    "year_doy_hhmm_3days.csv": ("sun,air", 72, 3600, "2026-03-14T07:00"),
    "year_doy_hhmm.csv": ("sun,air", 18, 600, "2026-03-14T07:00"),
    "clock_a_p_3days.tsv": ("temp,hum", 72, 3600, "2026-03-14T00:00"),
    "clock_a_p.txt": ("temp,hum", 8, 3600, "2026-03-14T07:00"),
    "hour_without_minutes.csv": ("level,flow", 48, 3600, "2026-03-14T00:00"),
    "one_future_stamp.csv": ("a,b", 29, 60, "2026-03-14T10:00"),
    "lvm_no_x.lvm": ("inlet,motor", 10, 5, "1970"),
    "lvm_x_value.lvm": ("inlet,motor", 10, 5, "1970"),
    "fixed_width_two_headers.txt": (WEATHER, 13, 3600, "2026-03-14T01:00"),
    "sma_header_rows.csv": ("Total yield,Power", 12, 300, "2026-03-14T10:00"),
    "property_rows.csv": ("Temperature,Humidity", 10, 3600, "2026-03-14T00:00"),
    "spaces_mm_missing.txt": ("WSPD,WVHT,PRES", 12, 3600, "2026-03-14T00:00"),
    "header_again_at_end.csv": ("CPU [C],Fan [RPM],CPU [C] (2)", 12, 2, "2026-03-14T10:00"),
    "title_then_no_header.dat": ("column 6,column 7,column 8,column 9,column 13", 10, 1, "1970"),
    "mqtt_log.tsv": ("room/a.temp,room/a.rh,room/b.temp,room/b.rh", 8, 60, "2026-03-14T10:00"),
    "list_in_cell.csv": ("level", 10, 3600, "2026-03-14T00:00"),
    "bearing.csv": ("Bearing,speed", 60, 1, "2026-03-14T10:00"),
    "occupied_words.csv": ("zone,mode", 24, 3600, "2026-03-14T00:00"),
    "unit_changes.csv": ("supply", 48, 3600, "2026-03-14T00:00"),
}
# Sensors, frames and first time.
EXPORTS = {
    "airquality_uci.csv": (13, 9357, "2004-03-10T18:00:00Z"),
    "airquality_uci.xlsx": (13, 9357, "2004-03-10T18:00:00Z"),
    "campbell_toa5_daily.dat": (12, 57, "2014-04-11T00:00:00Z"),
    "grafana_heat_store.csv": (4, 301, "2020-05-04T13:29:37Z"),
    "hobo_rh.csv": (2, 958, "2016-06-21T16:50:13Z"),
    "homeassistant_history.csv": (1, 1184, "2025-09-17T16:00:00Z"),
    "influxdb2_annotated.csv": (3, 361, "2024-11-01T19:18:47.683Z"),
    "occupancy.csv": (17, 10129, "2017-12-22T10:49:41Z"),
    "pump_before_failure.csv": (52, 2161, "2018-04-11T09:55:00Z"),
    "wincc_taglog.csv": (40, 439, "2025-11-10T00:00:57Z"),
}


def awkward(name):
    return read_history(DATA / "awkward" / name, ReadOptions(timezone="UTC"))


@pytest.mark.parametrize("name", AWKWARD)
def test_an_awkward_file_gives_its_sensors_and_frames(name):
    history, (names, frames, period, first) = awkward(name), AWKWARD[name]
    assert (history.names, len(history.times), history.period) == (names.split(","), frames, period)
    assert times(history)[0].startswith(first)


@pytest.mark.parametrize(
    ("name", "field", "values"),
    [
        ("qc_code_long.csv", "unit", ["ppb", "C"]),
        ("lvm_no_x.lvm", "unit", ["bar", "V"]),
        ("lvm_x_value.lvm", "unit", ["bar", "V"]),
        ("fixed_width_two_headers.txt", "unit", [""] * 8),
        ("sma_header_rows.csv", "unit", ["kWh", "kW"]),
        ("property_rows.csv", "unit", ["", ""]),
        ("bearing.csv", "kind", ["angle", "level"]),
        ("occupied_words.csv", "kind", ["level", "state"]),
    ],
)
def test_an_awkward_file_gives_its_units_and_kinds(name, field, values):
    assert [getattr(sensor, field) for sensor in awkward(name).sensors] == values


def test_what_is_left_out_of_an_awkward_file_is_noted():
    assert np.isfinite(awkward("qc_code_long.csv").readings).sum(axis=0).tolist() == [11, 12]
    assert '"MM" in 8 cells' in notes(awkward("spaces_mm_missing.txt"))
    assert "from line 12; left out" in notes(awkward("one_future_stamp.csv"))
    assert "power: leaps a thousandfold at 2026-03-15 00:00" in notes(awkward("unit_changes.csv"))


@pytest.mark.parametrize(
    ("name", "message"), [("zone_cst_only.csv", "--timezone"), ("stray_cell.xlsx", "AZ1048576")]
)
def test_an_awkward_file_that_is_refused_gets_its_cause(name, message):
    with pytest.raises(InputError, match=message):
        awkward(name)


@pytest.mark.parametrize("name", EXPORTS)
def test_a_real_export_gives_its_sensors_and_frames(name):
    history = read_history(DATA / "exports" / name, ReadOptions(timezone="UTC"))
    assert (len(history.sensors), len(history.times), times(history)[0]) == EXPORTS[name]
