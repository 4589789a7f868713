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
