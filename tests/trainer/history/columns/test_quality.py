import pytest

from edge.errors import InputError
from tests.histories import column, every, notes, table, timed_table, wave

GAPPY = [*wave(3), None, *wave(12)[4:]]
MARKS = [
    ("0", "9"),
    ("", "M"),
    ("V", "I"),
    (" ", "Y"),
    ("{ok}", "{down}"),
    ("192", "24"),
    ("Good", "Suspect"),
    ("1", "4"),
    ("", "2"),
]


def marks(good, bad):
    return [good] * 3 + [bad] + [good] * 8


@pytest.mark.parametrize(("good", "bad"), MARKS)
@pytest.mark.parametrize("name", ["QC Code", "qc_flag", "Flag", "Qualifier", "Data Quality", "QA"])
@pytest.mark.parametrize("tag", ["Param", "Stoff"])
def test_a_quality_is_found_among_the_other_columns_of_long_form(read, good, bad, name, tag):
    rows = {
        "time": every(60, 12) * 2,
        tag: ["ozone"] * 12 + ["air"] * 12,
        "Method": [87] * 12 + [41] * 12,
        "Height": [2.5] * 12 + [1.5] * 12,
        "Value": wave(12) + wave(12, 1),
        "Unit": ["ppb"] * 12 + ["C"] * 12,
        name: marks(good, bad) + [good] * 12,
    }
    history = read(table(rows))
    assert [(s.name, s.unit) for s in history.sensors] == [("ozone", "ppb"), ("air", "C")]
    assert (column(history, "ozone"), column(history, "air")) == (GAPPY, wave(12, 1))
    assert "Method: stands beside" in notes(history)


@pytest.mark.parametrize(("good", "bad"), MARKS)
@pytest.mark.parametrize("name", ["flow_qc", "Flow QC Code", "flow flag", "QC_flow", "flowQuality"])
def test_a_quality_named_after_a_sensor_applies_to_it_alone(read, good, bad, name):
    history = read(
        timed_table(**{"flow [l/s]": wave(12), name: marks(good, bad), "b": wave(12, 1)})
    )
    assert history.names == ["flow [l/s]", "b"]
    assert (column(history, "flow [l/s]"), column(history, "b")) == (GAPPY, wave(12, 1))


@pytest.mark.parametrize("name", ["Quality", "qc", "Flag"])
def test_each_sensor_may_be_followed_by_a_quality_of_the_same_name(read, name):
    text = timed_table(a=wave(12), x=marks(0, 9), b=wave(12, 1), y=[0] * 12)
    history = read(text.replace("x,b,y", f"{name},b,{name}"))
    assert history.names == ["a", "b"]
    assert (column(history, "a"), column(history, "b")) == (GAPPY, wave(12, 1))


def test_one_quality_may_apply_to_a_whole_row_but_a_grade_or_a_status_does_not(read):
    columns = {"a": wave(12), "b": wave(12, 1)}
    assert column(read(timed_table(**columns, Quality=marks("Good", "Bad"))), "a") == GAPPY
    for other in ({"quality": [5, 6, 7] * 4}, {"Status": marks(1, 0)}, {"flag": marks(0, 1)}):
        history = read(timed_table(**columns, **other))
        assert (history.names, column(history, "a")) == (["a", "b", *other], wave(12))


def test_a_quality_and_a_unit_apply_to_the_value_beside_other_readings(read):
    rows = {"time": every(60, 12) * 2, "device": ["x"] * 12 + ["y"] * 12, "value": wave(12) * 2}
    rows |= {"unit": ["V"] * 24, "battery": wave(24, 1), "quality": marks(192, 0) + [192] * 12}
    history = read(table(rows))
    assert [(s.name, s.unit) for s in history.sensors[:2]] == [("x.value", "V"), ("x.battery", "")]
    assert (column(history, "x.value"), column(history, "x.battery")) == (GAPPY, wave(12, 1))


def test_options_say_which_columns_hold_name_value_unit_and_quality(read):
    rows = {"time": every(60, 12) * 2, "w": ["a"] * 12 + ["b"] * 12, "x": wave(12) * 2}
    text = table({**rows, "raw": wave(24, 2), "y": ["bar"] * 24, "z": marks(3, 5) + [3] * 12})
    history = read(text, name_column="w", value_column="x", unit_column="y", quality_column="z")
    assert [(s.name, s.unit) for s in history.sensors] == [("a", "bar"), ("b", "bar")]
    assert column(history, "a") == GAPPY and "raw: stands beside" in notes(history)
    with pytest.raises(InputError, match='--value-column: no column "row"; did you mean "raw"'):
        read(text, value_column="row")
