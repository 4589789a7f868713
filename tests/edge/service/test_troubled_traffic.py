"""Four devices' messages, troubled at random, through a pipeline on a simulated arrival clock."""

from dataclasses import fields
from random import Random

import numpy as np
import pytest

from edge.config.settings import Limits
from edge.engine.engine import Engine
from edge.engine.records import Quality
from edge.engine.sources import Sender
from edge.events import Severity
from edge.mqtt.stats import Stats
from edge.service.journal import Journal
from edge.service.pipeline import Pipeline
from trainer.replay import join

ROUNDS, DEVICES = 300, 4
BREAK = None  # in place of a message


def messages_of(bundle, rows):
    """(arrival, device, stamp, columns, values), for rounds that arrive as they are read."""
    names = [sensor.name for sensor in bundle.physical]
    own = [list(range(device, len(names), DEVICES)) for device in range(DEVICES)]
    return [
        (row["time"] + 0.1 * device, device, row["time"], columns, [row[names[c]] for c in columns])
        for row in rows
        for device, columns in enumerate(own)
    ]


def run(bundle, messages, until=None):
    pipeline, batches = Pipeline(bundle, Limits(assets=1), messages[0][0]), []
    pipeline.set_wall_clock(pipeline.now)
    for arrival, *message in [*messages, (until or messages[-1][0] + bundle.period, BREAK)]:
        while pipeline.deadline <= arrival:
            pipeline.now = max(pipeline.now, pipeline.deadline)
            pipeline.expire()
            if pipeline.framer:
                batches.append(pipeline.step())
        pipeline.now = arrival
        if message == [BREAK]:
            pipeline.interrupt()
        else:
            device, *readings = message
            pipeline.add("pump", *readings, Sender(f"node{device}"))
        if len(pipeline.framer) > 2:
            batches.append(pipeline.step())
    return join([*batches, pipeline.step()] if pipeline.framer else batches), pipeline


def troubled(messages, period, random):
    """The messages as they arrive, and the devices whose clocks or messages were unusable."""
    loss, repeat, reorder = (random.choice([0, 0.02, 0.1]) for _ in range(3))
    begin = messages[0][0]

    def span(longest):
        start = begin + period * (random.randrange(ROUNDS - 20) - 0.5)
        return start, start + period * random.randint(1, longest)

    skews = {
        device: (*span(150), random.choice([1, -1]) * random.choice([3, 70, 200, 3600, 1e8]))
        for device in random.sample(range(DEVICES), random.randint(0, 2))
    }
    breaks = [(*span(20), random.random() < 0.5) for _ in range(random.randint(0, 2))]
    arrivals = [(start, BREAK) for start, _, _ in breaks]
    skewed, last_leaps = set(skews), {}
    for index, (arrival, device, stamp, *readings) in enumerate(messages):
        start, end, offset = skews.get(device, (0, 0, 0))
        stamp += offset * (start <= arrival < end)
        leap = random.choice([540, 1e8]) * (random.random() < 0.003)
        if leap and leap == last_leaps.get(device):  # the same leap twice in a row is a wrong clock
            skewed.add(device)
        stamp, last_leaps[device] = stamp + leap, leap
        arrival += period * 1.1 * (random.random() < reorder)
        lost = random.random() < loss
        for start, end, buffered in breaks:
            if start <= arrival < end:
                lost |= not buffered
                arrival = end + 0.3 * device + 1e-5 * index  # each uploads its backlog in turn
        if not lost:
            arrivals.append((arrival, device, stamp, *readings))
        if not lost and random.random() < repeat:
            delay, shift = random.choice([(0.05, 0), (1, 1), (100 * period, 0)])
            arrivals.append((arrival + delay, device, stamp + shift, *readings))
    last = messages[-1][0]
    return sorted((a for a in arrivals if a[0] <= last), key=lambda a: a[0]), skewed


@pytest.fixture(scope="module")
def messages(bundle, rows):
    return messages_of(bundle, rows[:ROUNDS])


@pytest.fixture(scope="module")
def untroubled(bundle, messages):
    return run(bundle, messages)[0]


@pytest.mark.parametrize("seed", [*range(12), 42, 257])
def test_no_mix_of_troubles_gives_a_wrong_estimate_marked_good(bundle, messages, untroubled, seed):
    arrivals, skewed = troubled(messages, bundle.period, Random(seed))
    results, _ = run(bundle, arrivals)

    assert (np.diff(results.times) > 0).all()
    rounds = np.rint((results.times - untroubled.times[0]) / bundle.period).astype(int)
    assert rounds.min() >= 0 and rounds.max() < ROUNDS and len(set(rounds)) > ROUNDS * 0.8

    good = (results.qualities == Quality.GOOD) & ~np.isnan(results.bands)
    wrong = good & (np.abs(results.values - untroubled.values[rounds]) > 3 * results.bands)
    assert good.any()
    assert [(rounds[row], bundle.sensors[column].name) for row, column in np.argwhere(wrong)] == []

    # A sensor may be named if its clock was wrong, or if its readings really stayed away.
    columns = {sensor.name: column for column, sensor in enumerate(bundle.sensors)}
    known = {(event.kind, event.sensors) for event in untroubled.events}
    for event in results.events:
        if event.state == "start" and (event.kind, event.sensors) not in known:
            devices = {columns[name] % DEVICES for name in event.sensors}
            recent = [a for a in arrivals if abs(event.time - bundle.period - a[0]) < bundle.period]
            on_time = {a[1] for a in recent if a[1] is not BREAK and abs(a[0] - a[2]) < 5}
            assert event.kind == "sensor_fault" and not devices & (on_time - skewed), event


def test_a_backlog_from_each_device_in_turn_gives_the_results_of_live_traffic(
    bundle, messages, untroubled
):
    end, live = messages[-1][0] + 1, 50 * DEVICES
    backlog = sorted(messages[live:], key=lambda message: message[1])
    late = [(end + 1e-4 * index, *message[1:]) for index, message in enumerate(backlog)]
    results, pipeline = run(bundle, messages[:live] + late)
    assert (results.events, pipeline.framer.drops) == (untroubled.events, {})
    for field in fields(results)[:-1]:
        expected = getattr(untroubled, field.name)
        np.testing.assert_allclose(getattr(results, field.name), expected, rtol=1e-4, atol=1e-5)


def lagging(messages, since, until=np.inf):
    return [
        (arrival, device, stamp - 3600 * (device == 1 and since <= index // DEVICES < until), *rest)
        for index, (arrival, device, stamp, *rest) in enumerate(messages)
    ]


def test_a_lagging_clock_is_one_notice_and_no_alarm(bundle, messages):
    results, pipeline = run(bundle, lagging(messages, 20, 60)[: 100 * DEVICES])
    start, end = results.events
    assert (start.kind, start.severity, end.started) == ("sensor_fault", Severity.LOW, start.time)
    assert start.sensors == tuple(sensor.name for sensor in bundle.physical[1::DEVICES])
    assert "'node1' is 60 min behind" in start.message
    assert results.substituted[25:60, 1].all() and results.fault[25:60].all()
    assert (results.severity.max(), results.severity[-1]) == (Severity.LOW, 0)
    assert pipeline.open_episodes(0) == {}


def test_a_device_that_dies_with_a_wrong_clock_is_still_reported_silent(bundle, messages):
    sent = lagging(messages, 20)[: 100 * DEVICES]
    results, pipeline = run(bundle, [m for i, m in enumerate(sent) if m[1] != 1 or i < 200])
    notice, *faults = results.events
    assert {name for event in faults for name in event.sensors} == set(notice.sensors)
    assert results.severity[-1] > Severity.LOW
    assert set(pipeline.open_episodes(0)) == {(e.kind, e.sensors, e.clock) for e in results.events}


def test_a_clock_notice_does_not_hide_an_alarm_about_the_same_sensors(bundle, messages):
    sent = lagging(messages, 20)[: 100 * DEVICES]
    # Device 1 keeps its first sensor, and dies. Device 0 sends the rest of its readings.
    split = []
    for index, (arrival, device, stamp, columns, values) in enumerate(sent):
        if device == 1:
            split.append((arrival, 0, sent[index - 1][2], columns[1:], values[1:]))
            columns, values = columns[:1], values[:1]
        if device != 1 or index < 200:
            split.append((arrival, device, stamp, columns, values))
    results, _ = run(bundle, split)
    journal = Journal(None, Stats())
    journal.add(("pump", event.payload("pump")) for event in results.events)
    notice, alarm = journal.starts_of("pump")
    assert notice["sensors"] == alarm["sensors"] == [bundle.physical[1].name]
    assert notice["severity"] == "low" != alarm["severity"]


def test_a_reload_keeps_the_clocks_and_their_notices(bundle, messages):
    sent = lagging(messages, 20)[: 50 * DEVICES]
    _, old = run(bundle, sent, until=sent[-1][0])
    new = Pipeline(bundle, Limits(assets=1), old.now)
    new.inherit(old)
    assert new.open_episodes(0) == old.open_episodes(0) != {}
    for new.now, device, *readings in messages[50 * DEVICES : 55 * DEVICES]:
        new.add("pump", *readings, Sender(f"node{device}"))
    assert [(each.state, each.severity) for each in new.step().events] == [("end", Severity.LOW)]


@pytest.mark.parametrize(
    ("hours_ahead", "live_rounds", "doubted", "notices"),
    [
        pytest.param(8, 20, range(20), 1, id="ahead"),
        pytest.param(-8, 20, range(1, 20), 1, id="behind"),
        pytest.param(0, 20, [], 0, id="right"),
        pytest.param(-8, 0, [], 0, id="backlog"),
        pytest.param(-8, 1, [1], 0, id="backlog that pauses for one period"),
    ],
)
def test_the_engine_is_told_of_a_doubtful_time_of_day(
    monkeypatch, bundle, messages, hours_ahead, live_rounds, doubted, notices
):
    told, step = [], Engine.step

    def noting(engine, frames):
        flags = frames.doubtful_clock
        told.extend(np.zeros(len(frames.times), bool) if flags is None else flags)
        return step(engine, frames)

    monkeypatch.setattr(Engine, "step", noting)
    first = messages[0][0]
    hurry = first + live_rounds * bundle.period + 1
    sent = [
        (min(arrival, hurry) + 1e-3 * max(arrival - hurry, 0) - 3600 * hours_ahead, *rest)
        for arrival, *rest in messages[: 20 * DEVICES]
    ]
    results, _ = run(bundle, sent)
    assert np.flatnonzero(told).tolist() == list(doubted) and len(told) == 20
    assert [event.severity for event in results.events] == [Severity.LOW] * notices
