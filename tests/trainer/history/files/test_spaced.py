import pytest

from tests.histories import column, every, notes, times, wave

STAMPS = every(3600, 24)
A, B = wave(24), wave(24, 1)


def text(header, row, b=B):
    rows = (row.format(t=t, a=x, b=y) for t, x, y in zip(STAMPS, A, b, strict=True))
    return "\n".join([header, *rows]) + "\n"


@pytest.mark.parametrize(
    ("header", "row", "names"),
    [
        ("time a b", "{t:%F %T} {a} {b}", "a,b"),
        ("date time a b", "{t:%F %T} {a} {b}", "a,b"),
        ("date time a b", "{t:%F %-I:%M %p} {a} {b}", "a,b"),
        ("time a b", "{t:%F %T} UTC {a} {b}", "a,b"),
        ("time a (C) b [l/s]", "{t:%FT%T} {a} {b}", "a (C),b [l/s]"),
        ('"time" "air temp" "b"', '"{t:%F %T}" {a} {b}', "air temp,b"),
        ("# date time a b", "{t:%Y%m%d %H%M} {a} {b}", "a,b"),
        (
            "Date        Time   Air temp  Wet bulb",
            "{t:%d.%m.%Y %k:%M} {a:10.4f} {b:9.4f}",
            "Air temp,Wet bulb",
        ),
        (
            "Time              Air temp  Wet bulb\n" + "-" * 40,
            "{t:%F %k:%M}  {a:<9.4f} {b:<9.4f}",
            "Air temp,Wet bulb",
        ),
        (
            f"{'In':>36}\nDate        Time      Temp      Temp",
            "{t:%F %R}{a:10.4f}{b:10.4f}",
            "Temp,In Temp",
        ),
        (
            f"Station 7 on the hill\n\ntime{'a':>22}{'b':>10}\n{'hPa':>26}{'m/s':>10}",
            "{t:%F %R}{a:10.4f}{b:10.4f}",
            "a,b",
        ),
    ],
)
def test_columns_may_be_separated_or_aligned_by_spaces(read, header, row, names):
    history = read(text(header, row))
    assert history.names == names.split(",")
    assert times(history) == [f"{stamp.isoformat()}Z" for stamp in STAMPS]
    assert history.readings.T.tolist() == [A, B]


def test_spaces_may_separate_decimal_commas(read):
    assert column(read(text("time a b", "{t:%F %T} {a} {b}").replace(".", ",")), "b") == B


@pytest.mark.parametrize("word", ["MM", "M", "NA", "n/a", "---", "***", "x", "NaN", "miss", "//"])
@pytest.mark.parametrize("row", ["{t:%Y %m %d %H} {a} {b}", "{t:%Y %m %d %H} {a:9} {b:>9}"])
def test_any_word_may_stand_for_a_missing_reading(read, word, row):
    gappy = [value if i % 4 == 3 else word for i, value in enumerate(B)]
    history = read(text("YYYY MM DD hh a b", row, gappy))
    assert column(history, "a") == A
    assert column(history, "b") == [None if cell == word else cell for cell in gappy]


def test_an_empty_cell_of_an_aligned_table_shifts_nothing(read):
    gappy = [value if i % 3 else "" for i, value in enumerate(B)]
    history = read(text(f"time{'b':>22}{'a':>10}", "{t:%F %R}{b:>10}{a:>10}", gappy))
    assert (column(history, "a"), column(history, "b")) == (A, [cell or None for cell in gappy])


def test_without_alignment_a_line_that_lacks_a_field_is_left_out(read):
    gappy = [value if i % 5 else "" for i, value in enumerate(B)]
    history = read(text("time b a", "{t:%FT%T} {b} {a}", gappy).replace("  ", " "))
    assert column(history, "b") == [cell for cell in gappy if cell]
    assert "5 rows with too few fields, from line 2" in notes(history)


def test_long_form_may_be_separated_by_spaces(read):
    history = read(text("time sensor value", "{t:%F %T} a {a}\n{t:%F %T} b {b}"))
    assert (column(history, "a"), column(history, "b")) == (A, B)
