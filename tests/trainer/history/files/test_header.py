import pytest

from edge.errors import InputError
from tests.histories import column, every, notes, table, wave, workbook

COLUMNS = {"time": every(60, 12), **{i: wave(12, i) for i in range(3)}}
BODY = table(COLUMNS).split("\n", 1)[1]


def described(history):
    return " ".join(f"{sensor.name}|{sensor.unit}" for sensor in history.sensors)


@pytest.mark.parametrize(
    ("header", "sensors"),
    [
        ("time,a,b,c\n,Avg,Min,Max", "a| b| c|"),
        ("time,a,b,c\ndatetime,float,float,int", "a| b| c|"),
        ("time,a,b,c\nS/N,1001,1002,1003\nUnit,°C,psi,counts", "a|°C b|psi c|counts"),
        ("time,a,b,c\nLocation,Hall,Store,Roof\nMin,1,2,3\nMax,7,8,9\n,V,V,A", "a|V b|V c|A"),
        ("time,a,b,c\nLimit,10,20,30", "a| b| c|"),
        ("Unit,bar,V,A\ntime,a,b,c", "a|bar b|V c|A"),
        (",In,Out,In\ntime,a,b,c", "a| b| c|"),
        (",a,b,c\ntime,kWh,kW,V", "a|kWh b|kW c|V"),
        (",a,b,c\nDate,[kWh],[kW],[V]", "a|kWh b|kW c|V"),
        ("time,kWh,kW,rpm", "kWh| kW| rpm|"),
        (",7,8,9\n,a,b,c\n,Zähler,Analog,Analog\ndd.MM.yyyy HH:mm,kWh,kW,V", "a|kWh b|kW c|V"),
        (
            ",SN 1,SN 2,SN 2\n,X5,X5,X5\n,P,P,E\n,Analog,Analog,Counter\nyyyy-MM-dd,kW,kW,kWh",
            "SN 1 P|kW SN 2 P|kW SN 2 E|kWh",
        ),
        ("Time,1,2,3\nType,TK,TK,TK\nProperty,T,RH,Dew", "T| RH| Dew|"),
        ("Channel,1,2,3\nName,a,b,c\nUnits,°C,°C,%\nScale,1.0,1.0,0.1", "a|°C b|°C c|%"),
        (
            "Tag name,a,b,c\nDescription,Inlet,Outlet,Bypass\nEng. units,bar,bar,%",
            "a|bar b|bar c|%",
        ),
        ("z6,Port 1,Port 1,Port 2\n# 12,X,X,Y\nTimestamp,T,RH,T", "Port 1 T| Port 1 RH| Port 2 T|"),
        (",Wind,,Wind\ntime,Speed,Rain,Speed2", "Speed| Rain| Speed2|"),
        (",Hi,,Hi\ntime,Temp,Temp,Speed", "Hi Temp| Temp| Hi Speed|"),
        (",North,,South\ntime,T,RH,T\n,°C,%,°C", "North T|°C North RH|% South T|°C"),
        ("Start,2024-03-13 00:00,,\n2024-03-13 00:00,,,\ntime,a,a,b", "a| a (2)| b|"),
        (
            "TOA5,Site,CR300,1234\nTIMESTAMP,a,b,c\nTS,Volts,unitless,m/s\n,Smp,Avg,Avg",
            "a|Volts b|unitless c|m/s",
        ),
    ],
)
@pytest.mark.parametrize("form", ["text", "workbook"])
def test_names_and_units_are_found_among_several_rows(read, header, sensors, form):
    text = f"{header}\n{BODY}"
    history = read(text if form == "text" else workbook(a=[r.split(",") for r in text.split("\n")]))
    assert described(history) == sensors
    assert history.readings[:, 0].tolist() == wave(12)


def test_the_choice_of_header_is_shown_and_can_be_overruled(read):
    text = f"Boilers\n,East,West,Roof\ntime,a,b,c\n,V,V,kW\n{BODY}"
    assert "names taken from row 3, units from row 4 (see --header-rows)" in notes(read(text))
    assert described(read(text, header_rows=2)) == "East|V West|V Roof|kW"
    assert described(read(text, header_rows="2-4")) == "East a|V West b|V Roof c|kW"
    assert read(text, header_rows="none").names == ["column 2", "column 3", "column 4"]
    with pytest.raises(InputError, match="--header-rows: row 99 is empty"):
        read(text, header_rows=99)


def test_a_header_of_numbers_or_far_down_can_be_stated(read):
    assert read("0.5,1.5\n1,7\n2,9\n4,8\n", header_rows=1).names == ["0.5", "1.5"]
    text = "setting,1\n" * 500 + f"time,a,b,c\n{BODY}"
    assert column(read(text, header_rows=501), "a") == wave(12)


@pytest.mark.parametrize("title", ["Hilltop", "Hilltop\n47.1,8.2"])
def test_a_title_is_not_taken_for_a_missing_header(read, title):
    history = read(f"{title}\n{BODY}")
    assert (history.names[0], len(history.times)) == ("column 2", 12)


def test_a_title_that_may_be_a_short_header_names_the_option(read):
    text = "Hilltop, north\n" + table({i: wave(9, i) for i in range(7)}).split("\n", 1)[1]
    with pytest.raises(InputError, match="--header-rows"):
        read(text)
    assert len(read(text, header_rows="none").times) == 9


def test_first_rows_with_unreadable_times_are_not_taken_for_a_title(read):
    with pytest.raises(InputError, match=r'line 2: "2024-03-13 00:00:00 \?" is not a time'):
        read("time,a,b,c\n" + BODY.replace(":00,", ":00 ?,", 2))


def test_a_repeated_header_must_name_the_same_columns(read):
    lines = BODY.splitlines(keepends=True)
    first, second = "time,P [kW],T,T\n" + "".join(lines[:6]), "".join(lines[6:])
    assert len(read(f"{first}time,P [kW],T,T\n{second}time,P [kW],T,T\n,a,b,c\n").times) == 12
    with pytest.raises(InputError, match=r'line 8: a second header has "P \[W]"'):
        read(f"{first}time,P [W],T,T\n{second}")


def lvm(names, rows, mark="."):
    properties = "Channels\t2\t\nDate\t2026/03/14\t2026/03/14\nY_Unit_Label\tbar\tVolts\n"
    properties += f"X0\t0.0E+0\t0.0E+0\nDelta_X\t0.25\t0.25\n***End_of_Header***\t\t\n{names}\n"
    parts = [properties + "".join(f"{row}\n" for row in some) for some in rows]
    return ("LabVIEW Measurement\t\nTime\t10:00:00\n\n" + "\n".join(parts)).replace(".", mark)


@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize("segments", [1, 2])
@pytest.mark.parametrize("timed", [True, False])
def test_labview_files_give_units_and_period(read, mark, segments, timed):
    rows = [f"{i / 4 if timed else ''}\t{wave(12)[i]}\t{wave(12, 1)[i]}" for i in range(12)]
    parts = [rows] if segments == 1 else [rows[:6], rows[6:]]
    history = read(lvm("X_Value\tinlet\tmotor\tComment", parts, mark))
    assert (described(history), history.period) == ("inlet|bar motor|Volts", 0.25)
    assert column(history, "inlet") == wave(12)


def test_a_labview_channel_may_have_its_own_times(read):
    rows = [f"{i / 4}\t{wave(12)[i]}\t{i / 4}\t{wave(12, 1)[i]}" for i in range(12)]
    history = read(lvm("X_Value\tinlet\tX_Value\tmotor\tComment", [rows]))
    assert (history.names, column(history, "motor")) == (["inlet", "motor"], wave(12, 1))
