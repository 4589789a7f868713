from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from edge.errors import InputError
from tests.histories import every, notes, table, times, wave

YEAR = every(5 * 86400 + 3600, 70, datetime(2024, 1, 1, tzinfo=UTC))


def local(zone, pattern, stamps=YEAR, header="time"):
    cells = [f"{stamp.astimezone(ZoneInfo(zone)):{pattern}}" for stamp in stamps]
    return table({header: cells, "a": wave(len(stamps))}, ";")


@pytest.mark.parametrize(
    "zone",
    [
        *("America/Chicago", "America/Halifax", "America/St_Johns", "America/Anchorage"),
        *("Europe/London", "Europe/Dublin", "Europe/Athens", "Asia/Jerusalem"),
        *("Australia/Adelaide", "Australia/Perth", "Africa/Johannesburg", "Pacific/Honolulu"),
    ],
)
@pytest.mark.parametrize(
    ("header", "pattern"),
    [
        ("time", "%d-%b-%y %I:%M:%S %p %Z"),
        ("time", "%a %b %d %T %Z %Y"),
        ("time", "%F %R (%Z)"),
        ("date;time", "%F;%T %Z"),
        ("time;tz", "%F %R;%Z"),
    ],
)
def test_abbreviations_and_their_summer_twins_need_no_option(read, zone, header, pattern):
    history = read(local(zone, pattern, header=header))
    assert (history.names, history.times.tolist()) == (["a"], [s.timestamp() for s in YEAR])


def test_a_twin_in_another_file_settles_an_abbreviation(read):
    files = [local("America/Chicago", "%F %R %Z", some) for some in (YEAR[:9], YEAR[30:40])]
    assert read(*files).times[0] == YEAR[0].timestamp()
    with pytest.raises(InputError, match="IST may stand for"):
        read(local("Asia/Kolkata", "%F %R %Z"), local("UTC", "%F %R GMT"))


@pytest.mark.parametrize(
    ("zone", "name"),
    [
        ("America/Regina", "CST"),
        ("Asia/Shanghai", "CST"),
        ("Asia/Kolkata", "IST"),
        ("Asia/Dubai", "GST"),
    ],
)
def test_an_abbreviation_that_zones_share_needs_the_zone(read, zone, name):
    text = local(zone, f"%F %R {name}")
    with pytest.raises(InputError, match=f"line 2: {name} may stand for .*--timezone"):
        read(text)
    assert read(text, timezone=zone).times[0] == YEAR[0].timestamp()


def test_an_abbreviation_in_the_header_is_fixed_unless_the_zone_uses_it(read):
    text = local("Europe/Rome", "%F %R", header="Time (CET)")
    assert read(text, timezone="Europe/Rome").times.tolist() == [s.timestamp() for s in YEAR]
    history = read(text)
    assert times(history)[0] == "2024-01-01T00:00:00Z" and "UTC+1 all year" in notes(history)


def test_times_with_and_without_a_zone_are_joined_only_with_a_warning(read, monkeypatch):
    monkeypatch.setattr("tzlocal.get_localzone_name", lambda: "Europe/Rome")
    files = {"utc.csv": local("UTC", "%FT%TZ"), "plain.csv": local("Europe/Rome", "%F %T")}
    said = notes(read(files, timezone=None))
    assert "plain.csv: has times without a zone" in said and "read as Europe/Rome" in said
    assert "without a zone" not in notes(read(files, timezone="Europe/Rome"))
    assert "without a zone" not in notes(read({"plain.csv": files["plain.csv"]}, timezone=None))


@pytest.mark.parametrize("named", ["CET/CEST", "CST"])
def test_a_header_that_names_no_single_offset_is_noted(read, named):
    history = read(local("UTC", "%F %R", header=f"Time ({named})"))
    assert f"says {named}; read as UTC; if that is wrong, give --timezone" in notes(history)
