import copy
import tracemalloc

import numpy as np
import pytest

from edge.errors import InputError
from edge.mcstream import MCStream
from edge.memory import Memory

ROWS = np.random.default_rng(0).normal(size=(600, 3))


def fresh(**options):
    return MCStream(3, 0.9, memory=100, capacity=32, **options)


def test_nothing_is_normal_before_anything_is_trusted():
    stream = fresh()
    stream.learn(ROWS[0])
    assert stream.score(ROWS[0]) == stream.score_many(ROWS)[0] == np.inf


def test_learn_returns_the_earlier_score_whatever_was_scored_in_between():
    expected, stream, row = fresh().learn_many(ROWS), fresh(), np.empty(3)
    for index, score in enumerate(expected):
        row[:] = ROWS[index]
        assert stream.score(row) == score
        if index % 2:
            row[:] = 0
            stream.score(row)
            row[:] = ROWS[index]
        assert stream.learn(row) == score


def test_a_row_learnt_twice_after_one_score_is_searched_for_again():
    stream = fresh(min_points=1)
    stream.score(ROWS[0])
    assert [stream.learn(ROWS[0]), stream.learn(ROWS[0])] == [np.inf, 0]


def test_scores_agree_singly_and_in_bulk_and_change_nothing():
    state = np.zeros(MCStream.state_size(3, 32))
    stream = fresh(state=state)
    stream.learn_many(ROWS)
    before = state.copy()
    assert stream.score_many(ROWS) == pytest.approx([stream.score(row) for row in ROWS])
    assert (state == before).all()


def test_a_large_offset_changes_no_score():
    assert fresh().learn_many(ROWS + 1e9) == pytest.approx(fresh().learn_many(ROWS), abs=1e-5)


def test_streams_in_shared_memory_are_snapshot_restored_and_forgotten_from_outside():
    memory = Memory(2)
    states = memory.allocate("modes", MCStream.state_size(3, 32))
    stream, neighbour = fresh(state=states[0]), fresh(state=states[1])
    first = stream.learn_many(ROWS[:300])
    snapshot = memory.snapshot(2)
    second = stream.learn_many(ROWS[300:])
    stream.score(ROWS[300])
    memory.restore(snapshot)
    assert (stream.learn_many(ROWS[300:]) == second).all()
    memory.forget(0)
    assert (stream.learn_many(ROWS[:300]) == first).all()
    assert neighbour.rows == 0


def test_noise_takes_no_more_memory():
    stream = MCStream(3, 0.01, capacity=32)
    stream.learn_many(ROWS)
    tracemalloc.start()
    for _ in range(5):
        stream.learn_many(ROWS)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 3000  # under a byte a row


def reloaded(stream, folder):
    stream.save(folder / "stream")
    assert [path.name for path in folder.iterdir()] == ["stream"]
    return MCStream.load(folder / "stream")


@pytest.mark.parametrize("clone", [reloaded, lambda stream, _: copy.deepcopy(stream)])
def test_a_clone_carries_on_exactly_as_the_original(clone, tmp_path):
    stream = fresh(weight_rule="paper", min_points=3)
    stream.learn_many(ROWS[:300])
    stream.macro_clusters()
    other = clone(stream, tmp_path)
    assert (other.learn_many(ROWS[300:]) == stream.learn_many(ROWS[300:])).all()
    assert [other.predict(row) for row in ROWS] == [stream.predict(row) for row in ROWS]


@pytest.mark.parametrize(
    "damage",
    [
        lambda saved: b"",
        lambda saved: bytes(len(saved)),
        lambda saved: saved[:-30],
        lambda saved: saved[:900] + bytes(20) + saved[920:],
    ],
)
def test_a_damaged_file_is_refused(damage, tmp_path):
    stream, path = fresh(), tmp_path / "stream"
    stream.learn_many(ROWS)
    stream.save(path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match="stream: damaged"):
        MCStream.load(path)


def test_a_missing_file_and_a_later_format_are_named(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="stream: No such file"):
        MCStream.load(tmp_path / "stream")
    with monkeypatch.context() as later:
        later.setattr("edge.mcstream.stream.FILE_FORMAT", 2)
        fresh().save(tmp_path / "stream")
    with pytest.raises(InputError, match="format 2; this version reads format 1"):
        MCStream.load(tmp_path / "stream")


@pytest.mark.parametrize("verb", ["learn", "score", "predict"])
@pytest.mark.parametrize(
    ("vector", "message"),
    [
        ([1, 2], r"3 numbers, got shape \(2,\)"),
        (5, r"3 numbers, got shape \(\)"),
        ([1, np.nan, 3], r"at \[1\] is nan"),
        ([1, None, 3], r"at \[1\] is nan"),
        ([1, 2, -np.inf], r"at \[2\] is -inf"),
        ([1e200, 2, 3], r"at \[0\] is 1e\+200"),
        ([1, "warm", 3], "array of numbers.*warm"),
        ({"a": 1, "b": 2, "c": 3}, "array of numbers.*dict"),
    ],
)
def test_a_bad_vector_is_refused_with_the_cause(verb, vector, message):
    stream = fresh()
    with pytest.raises(ValueError, match=message):
        getattr(stream, verb)(vector)
    assert stream.rows == 0


def test_one_bad_row_refuses_the_whole_batch():
    stream = fresh()
    with pytest.raises(ValueError, match=r"at \[1, 2\] is nan"):
        stream.learn_many([[1, 2, 3], [1, 2, np.nan]])
    assert stream.rows == 0


@pytest.mark.parametrize(
    "mistake",
    [
        {"radius": 0},
        {"radius": np.nan},
        {"radius": "1"},
        {"dimensions": 0},
        {"memory": 0.5},
        {"capacity": -1},
        {"weight_rule": "cedas"},
        {"state": np.zeros(5)},
        {"state": np.zeros(MCStream.state_size(3), np.float32)},
    ],
)
def test_a_bad_setting_is_named(mistake):
    with pytest.raises(ValueError, match=f"{next(iter(mistake))} is .*; expected"):
        MCStream(**{"dimensions": 3, "radius": 1} | mistake)
