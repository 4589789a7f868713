import numpy as np
import pytest

from edge.bundle import load_bundle
from edge.config.settings import Limits
from edge.mqtt.stats import Stats
from edge.mqtt.values import Rejected
from edge.service.pipeline import Pipeline
from edge.service.state import State


def play(pipeline, rows, asset="pump"):
    columns = list(range(len(pipeline.bundle.physical)))
    for row in rows:
        values = [row[sensor.name] for sensor in pipeline.bundle.physical]
        pipeline.add(asset, row["time"], columns, values)
    return pipeline.step()


def saved(bundle, rows, file):
    pipeline, state = Pipeline(bundle, Limits(assets=3), 0), State(file, Stats())
    play(pipeline, rows[500:520], "fan")
    play(pipeline, rows[:200])
    state.changed(0, urgent=False)
    state.close(pipeline)
    return pipeline


def restored(bundle, file):
    pipeline = Pipeline(bundle, Limits(assets=5), 0)
    State(file, Stats()).restore(pipeline)
    return pipeline


def test_junk_names_take_no_known_assets_place_and_give_way_to_real_ones(bundle, rows):
    pipeline = Pipeline(bundle, Limits(assets=2), 0)
    play(pipeline, rows[:20])
    play(pipeline, rows[900:901], "junk")
    for name in ("fan", "a\nb", "x" * 200):
        with pytest.raises(Rejected):
            play(pipeline, rows[:1], name)
    assert pipeline.make_room() == {}
    pipeline.now = 86_400
    assert list(pipeline.make_room().values()) == ["junk"]
    fresh = play(Pipeline(bundle, Limits(), 0), rows[:5])
    np.testing.assert_array_equal(play(pipeline, rows[:5], "fan").values, fresh.values)


def test_a_backlog_after_a_silence_gives_what_live_traffic_would_have(bundle, rows):
    live, delayed = Pipeline(bundle, Limits(), 0), Pipeline(bundle, Limits(), 0)
    play(live, rows[:50])
    play(delayed, rows[:50])
    delayed.now = 86_400
    delayed.framer.expire(delayed.now)
    assert delayed.framer.take_silent()
    np.testing.assert_equal(vars(play(delayed, rows[50:99])), vars(play(live, rows[50:99])))


def test_a_restored_gateway_carries_on_as_if_it_had_never_stopped(tmp_path, bundle, rows):
    unbroken = play(saved(bundle, rows, tmp_path / "s"), rows[200:260])
    resumed = play(restored(bundle, tmp_path / "s"), rows[200:260])
    np.testing.assert_allclose(resumed.values, unbroken.values, rtol=1e-6)
    np.testing.assert_allclose(resumed.score, unbroken.score, rtol=1e-6)
    afresh = play(restored(bundle, None), rows[200:260])
    assert not np.allclose(afresh.score, unbroken.score)


def test_after_a_restart_every_input_is_stale_until_it_is_heard(tmp_path, bundle, rows):
    saved(bundle, rows, tmp_path / "s")
    pipeline = restored(bundle, tmp_path / "s")
    pipeline.add("pump", rows[200]["time"], [0], [rows[200][bundle.physical[0].name]])
    pipeline.stop_waiting()
    pipeline.framer.flush()
    assert pipeline.step().substituted[0, 1:].all()


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: bytes(len(data)),
        lambda data: data[:-100],
        lambda data: data[:5000] + bytes(b ^ 255 for b in data[5000:5400]) + data[5400:],
    ],
    ids=["empty", "nuls", "cut", "flipped"],
)
def test_a_damaged_state_is_set_aside(tmp_path, bundle, rows, damage):
    file = tmp_path / "s"
    saved(bundle, rows, file)
    file.write_bytes(damage(file.read_bytes()))
    assert restored(bundle, file).assets.names == []
    assert [each.name for each in tmp_path.iterdir()] == ["s.unused"]


def test_state_is_never_applied_to_another_bundle(
    tmp_path, bundle, other_bundle_path, rows, caplog
):
    saved(bundle, rows, tmp_path / "s")
    assert restored(load_bundle(other_bundle_path), tmp_path / "s").assets.names == []
    assert "learnt with another bundle" in caplog.text


def test_state_is_written_rarely(tmp_path, bundle, rows):
    pipeline, state = Pipeline(bundle, Limits(), 0), State(tmp_path / "s", Stats())
    play(pipeline, rows[:5])
    for pipeline.now in range(0, 3500, 100):
        state.changed(pipeline.now, urgent=False)
        state.save_if_due(pipeline)
    assert list(tmp_path.iterdir()) == []
