from datetime import datetime, timedelta
from itertools import pairwise

import pytest

from edge.errors import InputError
from tests.histories import every, notes, table, times, wave

START = datetime(2024, 3, 13)


def assert_read(read, header, pattern, stamps, **options):
    rows = [f"{s:{pattern}};{v}\n" for s, v in zip(stamps, wave(len(stamps)), strict=True)]
    history = read(f"{header};a\n" + "".join(rows), **options)
    assert (history.names, times(history)) == (["a"], [f"{s.isoformat()}Z" for s in stamps])


CLOCKS = [
    *("%-I:%M%P", "%-I:%M %p", "%I.%M %p", "%-H:%-M:%-S", "%Hh%M", "%H h %M", "%Hh%Mm%Ss"),
    *(
        "%H:%M h",
        "%H:%M Uhr",
        "%H%M",
        "%H%M%S",
        "%H時%M分",
        "%H:%M:%S.000",
        "%H:%M:%SZ",
        "%H-%M-%S",
    ),
]
HOURS = ["%H", "%-H", "%Hh", "%-H Uhr", "%-I %p", "%-I%P", "%H時"]


@pytest.mark.parametrize("clock", CLOCKS + HOURS)
@pytest.mark.parametrize("date", ["%Y-%m-%d ", "%d/%m/%y ", "%d %b %Y ", "%d.%m.%Y;", "%Y%m%d;"])
def test_a_time_of_day_may_be_spelt_in_any_usual_way(read, date, clock):
    stamps = every(3600 if clock in HOURS else 1800, 100)
    assert_read(read, "Date;Time" if ";" in date else "Time", date + clock, stamps)


@pytest.mark.parametrize(
    ("morning", "afternoon", "pattern"),
    [
        ("a", "p", "%-I:%M{}"),
        ("A", "P", "%-I:%M {}"),
        ("a. m.", "p. m.", "%I:%M:%S {}"),
        ("a.m.", "p.m.", "%-I:%M {}"),
        ("上午", "下午", "{} %I:%M:%S"),
        ("오전", "오후", "{} %-I:%M"),
    ],
)
@pytest.mark.parametrize("between", " ;")
def test_a_twelve_hour_clock_may_mark_its_halves_in_any_usual_way(
    read, morning, afternoon, pattern, between
):
    stamps = every(1800, 100)
    cells = [
        f"{s:%F}{between}{s:{pattern}}".format([morning, afternoon][s.hour >= 12]) for s in stamps
    ]
    history = read(table({"Date;Time" if between == ";" else "Time": cells, "a": wave(100)}, ";"))
    assert times(history) == [f"{stamp.isoformat()}Z" for stamp in stamps]


@pytest.mark.parametrize(
    "pattern", ["%Y%m%d:%H%M", "%d/%b/%Y:%T +0000", "%d%^b%Y:%T", "%B %dth, %Y %R", "%Y%m%d %H%M"]
)
def test_other_programs_stamps_are_read(read, pattern):
    assert_read(read, "time", pattern, every(1800, 60))


@pytest.mark.parametrize("between", " ;")
def test_an_interval_is_dated_by_its_start(read, between):
    stamps = every(900, 101)
    cells = [f"{a:%F}{between}{a:%R}-{b:%R}" for a, b in pairwise(stamps)]
    history = read(table({"Date;Time" if between == ";" else "Time": cells, "a": wave(100)}, ";"))
    assert times(history) == [f"{stamp.isoformat()}Z" for stamp in stamps[:-1]]


NUMBERED = {
    "hhmm": lambda s: 100 * s.hour + s.minute,
    "hhmmss": lambda s: 10_000 * s.hour + 100 * s.minute,
    "minutes": lambda s: 60 * s.hour + s.minute,
    "seconds": lambda s: 3600 * s.hour + 60 * s.minute,
    "hours": lambda s: s.hour + s.minute / 60,
    "hh.mm": lambda s: f"{s:%H.%M}",
    "fraction": lambda s: round((s.hour + s.minute / 60) / 24, 6),
}


@pytest.mark.parametrize("way", NUMBERED)
@pytest.mark.parametrize("name", ["Time", "Hour", "HrMn", "kello"])
def test_a_time_of_day_may_be_a_number_under_any_name(read, way, name):
    stamps = every(1800, 150)
    columns = {"Year": [2024] * 150, "DOY": [int(f"{s:%j}") for s in stamps]}
    history = read(table({**columns, name: map(NUMBERED[way], stamps), "a": wave(150)}))
    assert (history.names, times(history)) == (["a"], [f"{s.isoformat()}Z" for s in stamps])


@pytest.mark.parametrize(
    ("name", "count", "scale"), [("HE", 24, 1), ("Hour", 24, 100), ("Period", 48, 1)]
)
def test_the_rows_of_a_day_may_be_numbered_from_one(read, name, count, scale):
    rows = [(f"2024-03-{day}", (n + 1) * scale) for day in (13, 14, 15) for n in range(count)]
    history = read(
        table({"Date": [d for d, _ in rows], name: [n for _, n in rows], "a": wave(3 * count)})
    )
    assert (history.names, len(history.times), history.period) == (["a"], 3 * count, 86400 / count)


@pytest.mark.parametrize("numbers", [range(1, 7), range(100, 700, 100), range(0, 60, 10)], ids=str)
def test_numbers_of_machines_beside_a_date_are_no_times_of_day(read, numbers):
    days = sorted([f"{stamp:%F}" for stamp in every(86400, 20)] * 6)
    history = read(table({"date": days, "pump": [*numbers] * 20, "a": wave(120)}))
    assert (len(history.sensors), history.period) == (6, 86400)


def test_a_time_of_day_that_cannot_be_read_is_never_taken_for_a_tag(read):
    stamps = every(3600, 72)
    text = table(
        {"Date": [f"{s:%F}" for s in stamps], "Time": [f"kl {s:%H}" for s in stamps], "a": wave(72)}
    )
    with pytest.raises(InputError, match=r'line 2: "kl 00" in column "Time".*--time-format'):
        read(text)
    assert len(read(text, time_format="%Y-%m-%d kl %H").times) == 72


@pytest.mark.parametrize(
    ("header", "pattern", "form"),
    [
        ("when", "%y%j/%H%M", None),
        ("when", "%d%m%Y %H", None),
        ("when", "day %j of %Y at %I%p", None),
        ("when", "%F %T.%f+0000", "%Y-%m-%d %H:%M:%S.%f%z"),
        ("when", "%y%m%d%H", None),
        ("y;d;t", "%Y;%-j;%-H%M", "%Y %j %H%M"),
    ],
)
def test_any_other_time_is_read_by_its_format(read, header, pattern, form):
    assert_read(read, header, pattern, every(3600, 30), time_format=form or pattern)


@pytest.mark.parametrize(
    ("form", "message"), [("%d.%m.%Y", "line 2: .*does not fit"), ("%Q", "%Q")]
)
def test_a_format_that_does_not_fit_is_refused(read, form, message):
    with pytest.raises(InputError, match=message):
        read(table({"time": every(60, 5), "a": wave(5)}), time_format=form)


@pytest.mark.parametrize(
    "stamp",
    [
        "2036-02-07 06:28:16",
        "2000-01-01 00:00:00",
        "2024-04-13 00:10:00",
        "1601-01-01 00:00:00",
        "1899-12-30 00:00:00",
        "9999-12-31 23:59:59",
    ],
)
@pytest.mark.parametrize("row", [0, 17, 59])
def test_a_lone_stamp_far_from_the_rest_is_left_out(read, stamp, row):
    stamps = every(60, 60)
    stamps[row] = stamp
    history = read(table({"time": stamps, "a": wave(60)}), timezone="Europe/Rome")
    assert len(history.times) == 59
    assert f"1 row dated far from all the others, from line {row + 2}" in notes(history)


def test_a_later_run_or_a_file_of_one_row_is_not_lone(read):
    runs = every(60, 200) + every(60, 20, datetime(2025, 3, 1))
    assert len(read(table({"time": runs, "a": wave(220)})).times) == 220
    days = [table({"time": [stamp], "a": [i * i]}) for i, stamp in enumerate(every(86400, 30))]
    assert len(read(*days).times) == 30


def test_a_recording_that_resumes_briefly_after_two_weeks_is_kept(read):
    runs = every(60, 3000) + every(60, 19, START + timedelta(days=16))
    assert len(read(table({"time": runs, "a": wave(3019)})).times) == 3019


def test_a_date_takes_the_time_of_day_that_follows_it(read):
    local, utc = every(1800, 60, START - timedelta(hours=6)), every(1800, 60)
    columns = {
        f"{part} {zone}": [f"{stamp:{code}}" for stamp in stamps]
        for zone, stamps in (("Local", local), ("GMT", utc))
        for part, code in (("Date", "%F"), ("Time", "%R"))
    }
    history = read(table({**columns, "a": wave(60)}))
    assert times(history) == [f"{stamp.isoformat()}Z" for stamp in utc]


def test_the_end_of_an_interval_is_no_tag(read):
    starts, ends = every(3600, 96), every(3600, 97)[1:]
    columns = {"Datum": [f"{s:%F}" for s in starts], "von": [f"{s:%R}" for s in starts]}
    assert read(table({**columns, "bis": [f"{s:%R}" for s in ends], "a": wave(96)})).names == ["a"]


def test_a_format_without_a_year_gives_the_period_but_no_dates(read):
    cells = [f"03/{day} {hour:02}:00" for day in (13, 14) for hour in range(1, 25)]
    history = read(table({"Date/Time": cells, "a": wave(48)}), time_format="%m/%d %H:%M")
    assert (history.timed, history.period, len(history.times)) == (False, 3600, 48)


@pytest.mark.parametrize("name", ["HE", "TOD", "WET"])
def test_a_daily_reading_is_no_time_of_day_whatever_its_name(read, name):
    days = [f"{stamp:%F}" for stamp in every(86400, 12)]
    assert read(table({"date": days, name: [3, 9, 4] * 4})).names == [name]
