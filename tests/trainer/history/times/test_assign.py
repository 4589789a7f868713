from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from edge.errors import InputError
from tests.histories import column, every, notes, table, times, wave

STAMPS = every(7 * 3600, 12, datetime(2024, 3, 13, 5, 30))
EXPECTED = [f"{stamp.isoformat()}Z" for stamp in STAMPS]


def epoch(stamp):
    return int(stamp.replace(tzinfo=UTC).timestamp())


def written(stamps, **patterns):
    columns = {name: [f"{stamp:{p}}" for stamp in stamps] for name, p in patterns.items()}
    return table({**columns, "a": wave(len(stamps))}, ";")


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%dT%H:%M:%S.%f000Z",
        "%Y-%m-%d %H:%M:%S,000",
        "%Y-%m-%d %H:%M:%S +0000 UTC",
        "%Y-%m-%d_%H-%M-%S",
        "%Y/%m/%d %H:%M",
        "%Y%m%dT%H%M%S",
        "%Y%m%d%H%M",
        "%Y%m%d%H%M%S",
        "%Y年%m月%d日 %H:%M",
        "%d/%m/%Y %H.%M.%S",
        "%d.%m.%y, %H:%M",
        "%y-%m-%d %H:%M",
        "%-m/%-d/%Y %-I:%M:%S %p",
        "%m/%d/%y %I:%M%P",
        "%d-%b-%y %H:%M:%S",
        "%B %-d, %Y at %I:%M %p",
        "%b %d, %Y @ %H:%M:%S.000",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%a %b %d %H:%M:%S %Y",
        "%H:%M %d/%m/%Y",
        "'%F %T'",
        "%d.%m.%Y %H:%M - %d.%m.%Y 23:59",
    ],
)
def test_a_time_may_be_written_in_any_usual_way(read, pattern):
    assert times(read(written(STAMPS, when=pattern).replace("when", "Timestamp"))) == EXPECTED


@pytest.mark.parametrize(
    "patterns",
    [
        {"Date": "%d/%m/%Y", "Time": "%H.%M.%S"},
        {"Time": "%I:%M %p", "Date": "%m/%d/%Y"},
        {"Date": "%F", "Time": "%I:%M", "AM/PM": "%p"},
        {"Datum": "%d.%m.%Y", "Uhrzeit": "%H:%M"},
        {"Date": "%Y%m%d", "Time": "%H%M"},
        {"päivä": "%Y-%m-%d", "kello": "%H:%M:%S"},
        {"year": "%Y", "month": "%m", "day": "%d", "hour": "%H", "minute": "%M"},
        {"installed": "2020-01-01 08:00", "time": "%F %T"},
        {"Date": "%F", "Timestamp": "%F %T"},
    ],
    ids="+".join,
)
def test_date_and_time_may_stand_apart(read, patterns):
    history = read(written(STAMPS, **patterns))
    assert (times(history), history.names) == (EXPECTED, ["a"])


@pytest.mark.parametrize("name", ["time", "when"])
@pytest.mark.parametrize("scale", [1, 1.0, 10**3, 10**6, 10**9])
def test_an_epoch_may_be_in_any_unit_and_needs_no_zone(read, name, scale):
    text = table({name: [epoch(stamp) * scale for stamp in STAMPS], "a": wave(12)})
    assert times(read(text, timezone="Asia/Tokyo")) == EXPECTED


def test_the_date_may_be_given_once_a_day_and_milliseconds_apart(read):
    history = read("Date,Time,ms,a\n2024-03-13,10:00:00,0,1\n,10:00:00,500,3\n,10:00:01,0,2\n")
    assert (times(history)[1], history.period) == ("2024-03-13T10:00:00.500Z", 0.5)


def test_a_spreadsheets_serial_days_are_local_time(read):
    days = [round(epoch(stamp) / 86400 + 25569, 5) for stamp in STAMPS]
    assert times(read(table({"Date": days, "a": wave(12)}))) == EXPECTED


def test_a_large_meter_and_a_cycle_time_are_sensors_not_clocks(read):
    meter = 1_700_000_000 + np.cumsum(np.array(wave(30)) ** 3).astype(int)
    history = read(table({"energy": meter, "cycle time": wave(30), "t": wave(30, 1)}))
    assert (history.timed, history.names) == (False, ["energy", "cycle time", "t"])


@pytest.mark.parametrize(
    ("name", "cells", "period"),
    [
        ("Time (ms)", [0, 250, 500, 750], 0.25),
        ("t", [0, 0.5, 1, 1.5], 0.5),
        ("Time", ["23:58:00", "23:59:00", "00:00:00", "00:01:00"], 60),
    ],
)
def test_time_since_an_unknown_start_gives_the_period_but_no_dates(read, name, cells, period):
    history = read(table({name: cells, "a": wave(4)}))
    assert (history.timed, history.period, history.names) == (False, period, ["a"])
    assert column(history, "a") == wave(4)


@pytest.mark.parametrize("pattern", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M", "%d/%m/%y %H:%M"])
def test_the_spacing_settles_whether_day_or_month_comes_first(read, pattern):
    stamps = every(3600, 60, datetime(2024, 2, 3))
    assert times(read(written(stamps, time=pattern)))[-1] == "2024-02-05T11:00:00Z"
    days = [written(stamps[start : start + 24], time=pattern) for start in (24, 0, 48)]
    assert times(read(*days))[-1] == "2024-02-05T11:00:00Z"


def test_only_a_truly_ambiguous_date_asks_for_the_option(read):
    one_day = every(3600, 9, datetime(2024, 2, 3))
    text = written(one_day, time="%d/%m/%Y %H:%M")
    with pytest.raises(InputError, match=r"line 2.*03 February 2024 or 02 March 2024.*--dates"):
        read(text)
    assert times(read(text, dates="mdy"))[0] == "2024-03-02T00:00:00Z"
    assert times(read(text.replace("/", ".")))[0] == "2024-02-03T00:00:00Z"
    assert times(read(text.replace("03/", "02/")))[0] == "2024-02-02T00:00:00Z"


def test_midnight_may_be_24_00_or_a_bare_date(read):
    cells = ["2024-03-13 23:00", "2024-03-13 24:00", "2024-03-14 01:00", "2024-03-15"]
    history = read(table({"time": cells, "a": wave(4)}))
    assert times(history)[1::2] == ["2024-03-14T00:00:00Z", "2024-03-15T00:00:00Z"]


def test_a_zone_in_the_cells_or_the_header_outranks_the_option(read):
    cells = ["2024-03-13T10:00+01:00", "2024-03-13 05:00 EST", "2024-03-13 16:30 +0530"]
    history = read(table({"time": cells, "a": wave(3)}), timezone="Asia/Tokyo")
    assert times(history) == [f"2024-03-13T{hour:02}:00:00Z" for hour in (9, 10, 11)]
    stated = written(STAMPS, time="%F %T").replace("time", "Date Time, GMT-04:00")
    assert times(read(stated, timezone="Asia/Tokyo"))[0] == "2024-03-13T09:30:00Z"


@pytest.mark.parametrize("start", [datetime(2024, 3, 30, 20), datetime(2024, 10, 26, 20)], ids=str)
@pytest.mark.parametrize("step", [600, 3600])
@pytest.mark.parametrize("order", ["as logged", "newest first", "sorted"])
def test_changes_of_daylight_saving_leave_even_steps(read, start, step, order):
    true = every(step, 60, start.replace(tzinfo=UTC))
    local = [stamp.astimezone(ZoneInfo("Europe/Rome")) for stamp in true]
    header, *lines = written(local, time="%F %T").splitlines(keepends=True)
    if order != "as logged":
        lines = lines[::-1] if order == "newest first" else sorted(lines, key=lambda x: x[:19])
    history = read(header + "".join(lines), timezone="Europe/Rome")
    assert history.times.tolist() == [stamp.timestamp() for stamp in true]
    assert (column(history, "a"), history.timezone) == (wave(60), "Europe/Rome")


def test_a_logger_that_ignores_daylight_saving_loses_no_rows(read):
    stamps = every(1800, 40, datetime(2024, 3, 30, 20))
    history = read(written(stamps, time="%F %T"), timezone="Europe/Rome")
    assert history.times.tolist() == [epoch(stamp) - 3600 for stamp in stamps]
    assert "standard time all year" in notes(history)


def test_stamps_may_be_unsorted_repeated_absent_or_from_before_the_clock_was_set(read):
    history = read(
        "time,a,b\n1970-01-01 00:00:09,9,9\n2024-03-13 00:02,3,5\n2024-03-13 00:00,1,7\n"
        ",8,8\n2024-03-13 00:01,0,4\n2024-03-13 00:01,2.5,\n"
    )
    assert history.readings.tolist() == [[1, 7], [2.5, 4], [3, 5]]
    for said in ("dated 1970", "1 row without a time, from line 5", "1 row repeated a time"):
        assert said in notes(history)


def test_a_time_column_that_cannot_be_read_is_never_passed_over(read):
    with pytest.raises(InputError, match=r'line 2: "13 mars 2024 10:00" in column "Date"'):
        read("Date,a\n13 mars 2024 10:00,1\n13 mars 2024 11:00,2.5\n")


@pytest.mark.parametrize(
    ("span", "left"),
    [("2024-03-14", 8), ("2024-03-13 12:30..2024-03-14 02:30", 9), ("2024-03-15..", 7)],
)
def test_a_period_can_be_left_out(read, span, left):
    assert len(read(written(STAMPS, time="%F %T"), exclude=(span,)).times) == left


@pytest.mark.parametrize(
    ("header", "pattern"),
    [
        ("#YY  MM DD hh mm a\n#yr  mo dy hr mn m/s", "%Y %m %d %H %M "),
        ("yr,mo,dy,hr,min,a", "%y,%m,%d,%H,%M,"),
        ("Tag;Monat;Jahr;Stunde;Minute;a", "%d;%m;%Y;%H;%M;"),
        ("year,doy,hour,minute,second,a", "%Y,%j,%H,%M,%S,"),
        ("year,month,day,hour,minute,a", "%Y,%B,%d,%H,%M,"),
        ("date,Hour,Min,a", "%Y-%m-%d,%H,%M,"),
        ("Year,Month,Day,Hour,a", "%Y,%m,%d,%H:%M,"),
    ],
)
def test_a_time_may_be_spread_over_columns(read, header, pattern):
    stamps = every(600, 200)
    lines = [f"{stamp:{pattern}}{value}" for stamp, value in zip(stamps, wave(200), strict=True)]
    history = read("\n".join([header, *lines]))
    assert (history.names, times(history)) == (["a"], [f"{s.isoformat()}Z" for s in stamps])


def test_a_quoted_date_before_empty_cells_is_not_a_whole_line_in_quotes(read):
    stamps = [f'"{stamp:%b %d, %Y %H:%M}"' for stamp in every(60, 12)]
    history = read(table({"time": stamps, "a": [1.5, "", "", 2.5, "", ""] * 2}))
    assert history.timed and history.names == ["a"]


def test_times_that_have_lost_their_seconds_get_a_note_with_the_likely_cause(read):
    history = read(table({"time": sorted(every(60, 5) * 6), "a": wave(30)}))
    assert "spreadsheet has rounded" in history.notes[0].problem


@pytest.mark.parametrize("name", ["time", ""])
def test_durations_as_pandas_writes_them_are_elapsed_time(read, name):
    durations = [f"{hours // 24} days {hours % 24:02}:00:00" for hours in range(0, 300, 30)]
    history = read(table({name: durations, "a": wave(10)}))
    assert (history.timed, history.period) == (False, 30 * 3600)
