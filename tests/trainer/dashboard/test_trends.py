import json

import numpy as np
import orjson
import pytest

from edge.mqtt.overview import read_episode
from tests.dashboards import NOON, event, frame
from trainer.dashboard.charts import Charts
from trainer.dashboard.settings import DashboardSettings
from trainer.dashboard.trends import FrameBuffer


def trends_of(frames, **settings):
    buffer = FrameBuffer(DashboardSettings(**settings))
    for each in frames:
        buffer.take(each if isinstance(each, bytes) else orjson.dumps(each))
    return buffer.trends()


def test_only_the_latest_frames_are_kept_and_fewer_of_many_sensors():
    frames = [frame(NOON + n, dict.fromkeys("abcd", n)) for n in range(100)]
    assert trends_of(frames, chart_frames=10).sensors[0].values.tolist() == [*range(90, 100)]
    assert len(trends_of(frames, chart_values=20).times) == 5
    assert [each.name for each in trends_of(frames, chart_sensors=2).sensors] == ["a", "b"]


def test_a_line_is_not_drawn_across_a_pause():
    trends = trends_of(frame(NOON + 60 * minute) for minute in (0, 1, 2, 30, 31))
    assert np.isnan(trends.sensors[0].values).tolist() == [False] * 3 + [True] + [False] * 2
    assert (np.diff(trends.times) > 0).all()


def test_a_clock_that_is_set_back_replaces_the_frames_after_it():
    trends = trends_of(frame(NOON + second) for second in (0, 1, 2, 9000, 3))
    assert (trends.times - NOON).tolist() == [0, 1, 2, 3]


def test_a_new_bundle_keeps_the_charts_unless_its_sensors_differ():
    frames = [frame(NOON, {"a": 1, "b": 2}), frame(NOON + 1, {"b": 4, "a": 3})]
    assert [each.values.tolist() for each in trends_of(frames).sensors] == [[1, 3], [2, 4]]
    assert len(trends_of([*frames, frame(NOON + 2, {"a": 5})]).times) == 1


@pytest.mark.parametrize(
    "bad",
    [
        *(b"{", b"[]", b"null", b'{"values": 1}'),
        *(frame(values=values) for values in ({"flow": "high"}, {"flow": [1, 2]}, [1])),
        *(frame() | {key: []} for key in ("time", "score", "bands", "qualities", "values")),
    ],
)
def test_what_is_not_a_frame_changes_nothing(bad):
    assert trends_of([frame(NOON - 60), bad]).times.tolist() == [NOON - 60]


def test_a_chart_has_its_own_sensors_episodes_cut_to_its_length():
    stand_in = {"bands": {"a": 0.5}, "substituted": ["a"], "qualities": {"a": "degraded"}}
    frames = [frame(NOON, {"a": 1, "b": 2}), frame(NOON + 60, {"a": 3, "b": None}, **stand_in)]
    old = read_episode(event(time=NOON - 900, sensor="a"))
    charts = Charts(trends_of(frames), [(old, NOON - 600), (old, None)])
    a, b = charts.sensors
    assert json.loads(a.series) == {
        "values": [1, 3],
        "bands": [None, 0.5],
        "substituted": [0, 1],
        "episodes": [[*json.loads(charts.times), "medium"]],
    }
    assert (a.value, a.band, a.quality, a.implicated) == (3, 0.5, "degraded", True)
    assert (b.value, b.implicated, json.loads(b.series)["episodes"]) == (None, False, [])
