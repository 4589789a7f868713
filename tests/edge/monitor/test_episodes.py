from itertools import pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.batch import Batch
from edge.memory import Memory
from edge.monitor.episodes import Conditions, Description, Episodes, EpisodeSettings


def run(raised, *, growing=None, cuts=(), together=False, period=1.0):
    """Severities and events, for a column of wanted severities per condition."""
    raised = np.array(raised, np.int8).reshape(len(raised), -1)
    count = raised.shape[1]
    episodes = Episodes("drift", count, "abc", Memory(1), EpisodeSettings(4, 50, 100))
    severities, events = [], []
    for start, end in pairwise([0, *sorted(set(cuts)), len(raised)]):
        part, grows = raised[start:end], None if growing is None else growing[start:end, None]
        severity, found = episodes.step(
            Batch(np.zeros(len(part), int)),
            np.arange(start, end, dtype=float),
            np.full(len(part), period),
            Conditions(part, part == 0, grows),
            lambda row, c, part=part: Description(
                members := np.flatnonzero(part[row]) if together else [c], "", (), members
            ),
            lambda sensors: "over",
        )
        severities.append(severity)
        events += found
    return np.concatenate(severities), events


def story(events):
    return [(event.state, event.time, event.severity) for event in events]


def test_an_episode_ends_after_the_off_delay_under_the_id_that_it_started_with():
    severity, events = run([0, 2, 2, 0, 0, 0, 0, 0])
    assert severity.ravel().tolist() == [0, 2, 2, 2, 2, 2, 0, 0]
    start, end = (event.payload("pump") for event in events)
    assert start["episode"] == end["episode"] and start["id"] != end["id"]


def test_the_off_delay_is_a_time_and_not_a_count_of_frames():
    assert story(run([2] + [0] * 20, period=0.25)[1])[1] == ("end", 16, 2)


def test_a_flickering_condition_soon_stays_in_one_episode():
    _, events = run(([2] + [0] * 15) * 6 + [0] * 60)
    assert [event.state for event in events] == ["start", "end"] * 2


def test_a_return_after_a_long_calm_has_the_usual_off_delay():
    _, events = run(([2] + [0] * 3) * 9 + [0] * 80 + [2] + [0] * 9)
    assert story(events)[2:] == [("start", 116, 2), ("end", 120, 2)]


def test_a_notice_that_grows_into_an_alarm_ends_and_starts_anew():
    assert story(run([1, 1, 2, 1])[1]) == [("start", 0, 1), ("end", 2, 1), ("start", 2, 2)]


def test_a_standing_alarm_becomes_a_notice_without_an_event_until_it_grows():
    severity, events = run([2] * 200, growing=np.arange(200) == 150)
    assert severity[[100, 101, 149, 150], 0].tolist() == [2, 1, 1, 2]
    assert story(events) == [("start", 0, 2), ("end", 150, 2), ("start", 150, 2)]


def test_conditions_of_one_cause_share_an_episode_until_the_last_is_calm():
    _, events = run([[2, 0, 2]] * 2 + [[0, 0, 2]] * 9 + [[0, 0, 0]] * 5, together=True)
    assert [(e.sensors, e.time) for e in events] == [(("a", "c"), 0), (("a", "c"), 14)]


@settings(max_examples=30)
@given(st.integers(0, 999), st.lists(st.integers(1, 399), max_size=60), st.booleans())
def test_every_start_has_one_end_however_the_frames_are_batched(seed, cuts, together):
    rng = np.random.default_rng(seed)
    raised = rng.choice(3, (40, 3), p=[0.7, 0.1, 0.2]).repeat(rng.integers(1, 30, 40), axis=0)
    raised = np.vstack((np.resize(raised, (340, 3)), np.zeros((60, 3))))
    (whole, events), cut = run(raised, together=together), run(raised, cuts=cuts, together=together)
    assert (whole == cut[0]).all() and events == cut[1]
    ids = {state: [] for state in ("start", "end")}
    for event in events:
        ids[event.state].append(event.payload("pump")["episode"])
    assert sorted(ids["start"]) == sorted(ids["end"]) == sorted(set(ids["end"]))
