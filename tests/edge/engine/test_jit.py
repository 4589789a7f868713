"""Replayed frames must give what the ordinary step gives, and most frames must be replayed."""

import tracemalloc
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from edge.engine.engine import Engine
from edge.engine.records import UNAVAILABLE, Frames
from edge.engine.settings import CommissioningSettings, JitSettings, Settings
from tests import pumps
from tests.examples import ar1, history_of, part
from trainer.replay import join, readings_of
from trainer.train import Options, train

NEVER = JitSettings(most_frames=0)
AT_ONCE = JitSettings(misses=1, size=1 << 30)
ROWS = 400


@cache
def every_kind():
    """A plant with two modes, dead time, and a counter, an angle, a switch and a constant."""
    a, b, c, noise = ar1(3400, 0, 0.8), ar1(3400, 1), ar1(3400, 2), ar1(3400, 3, 0) / 20
    running = np.arange(3400) // 170 % 2
    columns = {
        "a": a,
        "b": b + 12 * running,
        "meter": (8 + c).cumsum(),
        "vane": (30 * b) % 360,
        "running": running,
        "late": np.roll(a, 7) + noise,
        "power": c + noise,
        "other_vane": (30 * (b + noise)) % 360,
        "lamp": running,
    }
    angle, state = {"kind": "angle", "min": 0.0, "max": 360.0}, {"kind": "state", "states": (0, 1)}
    kinds = {"meter": {"kind": "counter"}, "vane": angle, "other_vane": angle}
    history = history_of(columns, running=state, lamp=state, **kinds)
    options = Options(physical=5, keep=tuple(columns)[:5])
    bundle = train(part(history, slice(3000)), options).bundle
    assert bundle.estimators[0].delays.size and bundle.monitor.mode_count > 1
    standby = replace(bundle.physical[0], name="standby", mean=0.0)
    return replace(bundle, constant=(standby,)), part(history, slice(3000, None))


@cache
def fleet():
    bundle = pumps.training().bundle
    return bundle, pumps.history(pumps.later(0, 2, 3, pumps.NEWCOMER), bundle)


@pytest.fixture(params=["plant", "every kind", "fleet"])
def case(request):
    """A bundle, its assets' names, and healthy frames in which every sensor is read."""
    if request.param == "plant":
        training = request.getfixturevalue("plant_training")
        bundle, history = training.bundle, part(training.history, slice(-ROWS, None))
    else:
        bundle, history = {"every kind": every_kind, "fleet": fleet}[request.param]()
    rows = history.times.argsort(kind="stable")[:ROWS]
    readings, times = readings_of(bundle.inputs, history, slice(None))[rows], history.times[rows]
    return bundle, history.asset_names, Frames(history.assets[rows], times, times, readings)


def run(bundle, names, frames, settings, size=1, **others):
    engine = Engine(bundle, len(names), Settings(jit=settings, **others))
    engine.keep_past(1 << 20)
    for asset, name in enumerate(names):
        engine.assign(asset, name)
    starts = range(0, len(frames.times), size)
    return engine, [engine.step(frames.only(slice(at, at + size))) for at in starts]


def unplugged(bundle, names, frames):
    readings = frames.readings.copy()
    for asset, name in enumerate(names):
        virtual = {sensor.name for sensor in bundle.virtual_of(bundle.profile(name))}
        columns = [sensor.name in virtual for sensor in bundle.inputs]
        readings[np.ix_(frames.assets == asset, columns)] = np.nan
    return replace(frames, readings=readings)


def troubled(bundle, frames, seed):
    """With losses, faults, rounding, an anomaly, gaps, a burst, a mute and a doubtful clock."""
    rng, physical, readings = np.random.default_rng(seed), bundle.physical, frames.readings.copy()
    spells = [slice(start, start + 40) for start in rng.integers(ROWS - 40, size=9)]
    one, other = rng.permutation(len(physical))[:2]
    readings[spells[0], one] = UNAVAILABLE
    readings[spells[1], other] += 5 * physical[other].deviation
    readings[spells[2], one] = readings[spells[2].start, one]
    readings[spells[3]] = readings[spells[3]].round()
    readings[spells[4]] += [rng.normal(0, 3) * sensor.deviation for sensor in bundle.inputs]
    readings[spells[5], len(physical) :] = np.nan
    readings[rng.random(readings.shape) < 0.01] = np.nan
    readings[rng.random(readings.shape) < 0.002] = -9999
    steps = np.diff(frames.times, prepend=frames.times[0]) * rng.uniform(0.9, 1.1, ROWS)
    steps[rng.integers(ROWS, size=3)] *= 30
    steps[spells[6]] /= 4
    times, (muted, clock) = frames.times[0] + steps.cumsum(), np.zeros((2, ROWS), bool)
    muted[spells[7]] = clock[spells[8]] = True
    unconfirmed = rng.random((ROWS, len(physical))) < 0.02
    return Frames(frames.assets, times, times, readings, clock, unconfirmed, muted)


def assert_same(first, second):
    (engine, steps), (other, other_steps) = first, second
    found, expected = (
        vars(join(each))
        | kept.memory.snapshot(kept.memory.capacity)
        | {"past": kept.past[0].snapshot()["rows"]}
        for kept, each in ((engine, steps), (other, other_steps))
    )
    said, expected_said = (
        [(e.asset, e.time, e.kind, e.state, e.sensors, e.message) for e in each.pop("events")]
        for each in (found, expected)
    )
    assert said == expected_said
    for name, array in expected.items():
        if array is None or array.dtype.names:
            for field in () if array is None else array.dtype.names:
                np.testing.assert_allclose(found[name][field], array[field], 1e-3, 1e-5)
            continue
        assert found[name].dtype == array.dtype, name
        np.testing.assert_allclose(1.0 * found[name], 1.0 * array, 1e-6, 1e-6, err_msg=name)


@pytest.mark.parametrize("seed", range(2))
def test_replay_changes_no_result_event_or_state(case, seed):
    bundle, names, frames = case
    frames = troubled(bundle, unplugged(*case) if seed else frames, seed)
    engine, steps = replayed = run(bundle, names, frames, AT_ONCE)
    assert_same(replayed, run(bundle, names, frames, NEVER))
    assert any(step.events for step in steps)
    assert min(engine.jit.hits) > engine.jit.frames / 2


@pytest.mark.parametrize("shadow", [False, True])
def test_most_frames_of_a_healthy_plant_are_replayed(case, shadow):
    bundle, names, frames = case
    frames = frames if shadow else unplugged(*case)
    engine, _ = replayed = run(bundle, names, frames, JitSettings())
    assert min(engine.jit.hits) > 0.8 * engine.jit.frames
    assert_same(replayed, run(bundle, names, frames, NEVER))


def test_a_step_of_a_few_frames_is_replayed_too(case):
    bundle, names, frames = case
    frames = unplugged(*case)
    (engine, steps), (_, direct) = (run(bundle, names, frames, s, 3) for s in (AT_ONCE, NEVER))
    assert engine.jit.hits[0] > ROWS / 2
    for name in ("assets", "times", "values", "qualities", "score"):
        found, expected = (getattr(join(each), name) for each in (steps, direct))
        np.testing.assert_allclose(found, expected, 1e-4, 1e-4)


def test_a_plant_whose_sensors_keep_stepping_is_replayed(plant_training):
    bundle, history = plant_training.bundle, part(plant_training.history, slice(-ROWS, None))
    readings = readings_of(bundle.inputs, history, slice(None)).astype(float)
    readings[:, len(bundle.physical) :] = np.nan
    readings[:, 0] += 4 * bundle.physical[0].deviation * np.cos(np.arange(ROWS))
    readings[:, 3] += 4 * bundle.physical[3].deviation * np.sin(np.arange(ROWS))
    frames = Frames(history.assets, history.times, history.times, readings)
    engine, steps = replayed = run(bundle, [""], frames, JitSettings())
    assert steps[-1].anomaly[0] and min(engine.jit.hits) > 0.7 * ROWS
    assert_same(replayed, run(bundle, [""], frames, NEVER))


def test_an_asset_is_replayed_once_it_is_commissioned():
    bundle = pumps.training().bundle
    history = pumps.history(pumps.later(pumps.NEWCOMER), bundle)
    readings = readings_of(bundle.inputs, history, slice(None))
    frames = Frames(history.assets, history.times, history.times, readings)
    brief = CommissioningSettings(phase_frames=50, phase_seconds=0, least_readings=20)
    replayed, direct = (
        run(bundle, history.asset_names, frames, each, commissioning=brief)
        for each in (JitSettings(), NEVER)
    )
    engine = replayed[0]
    assert all("tested_error" in entry for entry in engine.shadow(0).values())
    assert min(engine.jit.hits) > pumps.LATER / 2
    assert_same(replayed, direct)


def test_paths_keep_within_their_memory_and_are_renewed():
    bundle, history = every_kind()
    readings = readings_of(bundle.inputs, history, slice(None))
    frames = troubled(bundle, Frames(history.assets, history.times, history.times, readings), 0)
    settings = JitSettings(misses=1, size=600_000, renew_after=150)
    tracemalloc.start()
    engine, steps = run(bundle, [""], frames, settings)
    hits, full = engine.jit.hits, tracemalloc.get_traced_memory()[0]
    engine.jit.clear()
    freed = full - tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    # The last path may overshoot the limit.
    assert min(hits) > 0 and 0 < freed < 2 * settings.size
    assert_same((engine, steps), run(bundle, [""], frames, NEVER))
