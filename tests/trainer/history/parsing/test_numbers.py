import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.histories import column, timed_table, wave
from trainer.history.parsing.numbers import parse_number


@given(
    st.integers(-(10**12), 10**12),
    st.sampled_from([(".", ""), (".", ","), (",", ""), (",", "."), (",", "\xa0"), (".", "'")]),
)
def test_a_number_reads_back_in_every_convention(hundredths, marks):
    text = f"{hundredths / 100:,.2f}".translate(dict(zip(b".,", marks, strict=True)))
    assert parse_number(text, ".") == parse_number(text, ",") == (hundredths / 100, "")


@pytest.mark.parametrize("text", ["1_0", "1N.50", "12:30", "1.2.3", "1,23,4.5", "<0.5", "0x1F"])
def test_what_only_resembles_a_number_is_none(text):
    assert parse_number(text) is None


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["ON", "off", "unavailable", "On"], [1, 0, None, 1]),
        (["True", "False", "", "1"], [1, 0, None, 1]),
        (["Running", "Stopped", "Running"], [1, 0, 1]),
        (["2.5", "OFF", "#DIV/0!", "NaN", "-inf", "3"], [2.5, None, None, None, None, 3]),
        (["\u22122", "(3)", "4-", "\uff15\uff0e5"], [-2, -3, -4, 5.5]),
    ],
)
def test_words_are_states_or_missing_readings(read, cells, values):
    assert column(read(timed_table(a=cells, b=wave(len(cells)))), "a") == values


@pytest.mark.parametrize(
    "cells",
    [
        [f"{110 + i},{118 - i},{112 + i % 3}" for i in range(12)],
        [f"{200 + i} {310 + i}" for i in range(12)],
        [f"{i},{i * 40},{i + 95}" for i in range(12)],
        [f"{100 + i},{300 + i},{90 + 2 * i}" for i in range(12)],
        [f"[{i}, 2]" for i in range(12)],
    ],
    ids=lambda cells: cells[0],
)
def test_a_list_in_a_cell_is_text(read, cells):
    assert read(timed_table(a=[f'"{cell}"' for cell in cells], b=wave(12))).names == ["b"]


@pytest.mark.parametrize("step", [7, 1_234_567, 100_000, 250])
def test_a_number_with_thousands_separators_is_no_list(read, step):
    values = [110_118_112 + step * i for i in range(12)]
    assert column(read(timed_table(a=[f'"{v:,}"' for v in values], b=wave(12))), "a") == values


@pytest.mark.parametrize(
    "words",
    [("Occupied", "Unoccupied"), ("OCC", "UNOCC"), ("Enabled", "Disabled"), ("Alarm", "Normal")],
)
def test_other_pairs_of_words_are_states_and_the_gateway_is_to_be_told(read, words):
    history = read(timed_table(a=[*words] * 6, b=wave(12)))
    assert (history.sensors[0].kind, column(history, "a")) == ("state", [1, 0] * 6)
    assert f"{words[0].lower()}: 1" in history.notes[0].action
