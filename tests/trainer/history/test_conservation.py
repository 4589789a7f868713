import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.histories import every, notes, table, timed_table, wave
from trainer.history import stages as pipeline
from trainer.history.raw_table import RawTable
from trainer.history.read import ReadOptions, read_history

ROWS = 40
STRAY_ROWS = ["no time", "short", "repeat", "far", "unset"]
STRAY_COLUMNS = {"remark": "checked", "spare": "", "fixed": "7", "seen": "2020-01-01 08:00"}


@settings(max_examples=120)
@given(
    st.booleans(),
    st.sampled_from([",", ";", "\t"]),
    st.dictionaries(st.integers(2, ROWS - 3), st.sampled_from(STRAY_ROWS), max_size=2),
    st.lists(st.sampled_from(list(STRAY_COLUMNS)), unique=True),
    st.integers(1, 3),
    st.booleans(),
)
def test_every_row_and_column_is_in_the_table_or_in_a_note(
    tmp_path_factory, long, separator, strays, extra, files, titled
):
    """Every reading is a number of its own, so each can be looked for in the result."""
    header = ["time", *extra, *(["sensor", "value"] if long else ["a", "b"])]
    readings = np.random.default_rng(0).permutation(2 * ROWS).reshape(-1, 2) + 0.5
    stamps, rows = list(map(str, every(60, ROWS))), []
    for at, (a, b) in enumerate(readings.tolist()):
        stray = strays.get(at)
        stamp = {"no time": "", "far": "2036-02-07 06:28:16", "unset": "1970-01-01 00:00:07"}
        start = [stamp.get(stray, stamps[at]), *(STRAY_COLUMNS[name] for name in extra)]
        own = [[*start, "a", a], [*start, "b", b]] if long else [[*start, a, b]]
        if stray == "short":
            own[-1].pop()
        rows += [[*own[0][:-1], 1000 + at]] * (stray == "repeat") + own
    folder = tmp_path_factory.mktemp("history")
    for file, some in enumerate(np.array_split(np.arange(len(rows)), files)):
        lines = [["Plant 7"]] * titled + [header] + [rows[at] for at in some]
        (folder / f"{file}.csv").write_text(
            "".join(f"{separator.join(map(str, r))}\n" for r in lines)
        )

    history = read_history(folder, ReadOptions(timezone="UTC"))
    said, found = notes(history), set(history.readings.ravel().tolist())
    assert history.names == ["a", "b"]
    assert all(re.search(f"(?m)^{name}: .*; left out", said) for name in extra)
    absent = [row for row in rows if not {c for c in row if not isinstance(c, str)} <= found]
    absent += [row for row in rows if isinstance(row[-1], str)]
    counts = re.findall(r"(\d+) rows? .*; (?:left out|the last one counts|read once)", said)
    assert sum(map(int, counts)) == len(absent) or "files disagree" in said
    assert {value for value in found if np.isfinite(value)} <= {c for row in rows for c in row}


def test_a_stage_that_drops_a_row_without_a_note_stops_the_reader(read, monkeypatch):
    def forgetful(table, drop, reason, notes):
        return replace(table, cells=table.cells.filter(~drop), lines=table.lines[~drop])

    monkeypatch.setattr(RawTable, "without_rows", forgetful)
    with pytest.raises(RuntimeError, match=r"lost 1 rows of .*0.csv"):
        read(timed_table(a=wave(9)) + ",4.5\n")


@pytest.mark.parametrize(
    ("stage", "lost"), [("without_estimates", 'column "b"'), ("merge", 'sensor "b"')]
)
def test_so_does_one_that_drops_a_column_or_a_sensor(read, monkeypatch, stage, lost):
    forgetful = {
        "without_estimates": lambda table, notes: replace(table, cells=table.cells.drop("b")),
        "merge": lambda pieces, notes: pieces[:1],
    }
    monkeypatch.setattr(pipeline, stage, forgetful[stage])
    with pytest.raises(RuntimeError, match=f"lost {lost}"):
        read(timed_table(a=wave(9), b=wave(9, 1)))


def test_a_plain_file_gets_no_note(read):
    assert read(timed_table(a=wave(9)).replace("\n", ",\n\n")).notes == ()
    long = {"time": sorted(every(60, 9) * 2), "sensor": ["a", "b"] * 9, "value": wave(18)}
    assert read(table(long)).notes == ()


def test_readings_that_no_frame_holds_are_counted(read):
    fast = [f"{t},a,{v}\n" for t, v in zip(every(20, 90), wave(90), strict=True)]
    slow = [f"{t},{n},{v}\n" for n in "bc" for t, v in zip(every(60, 30), wave(30), strict=True)]
    history = read("time,sensor,value\n" + "".join(fast + slow))
    lost = 150 - np.isfinite(history.readings).sum()
    assert lost and f"{lost} readings had a later one in the same frame" in notes(history)
    assert "only the last of each period" in notes(read(timed_table(a=wave(60)), period=300))
