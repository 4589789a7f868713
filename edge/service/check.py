"""`softgauge-edge check`: will this configuration work, here, with what the devices send?"""

import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np

from edge.bundle import Bundle
from edge.config.setup import load_setup
from edge.engine.engine import Engine
from edge.engine.records import Frames
from edge.errors import suggestion
from edge.mqtt.vocabulary import Vocabulary
from edge.service.listener import Listener
from edge.service.survey import Survey
from edge.service.tally import Tally, log

TIMED_FRAMES = 100
CLOCK_SLACK = 600  # seconds
SHOWN = 10  # names in a list


def check(file: Path, seconds: float) -> int:
    config, bundle = load_setup(file)
    cost = _time_model(bundle)
    print(f"{file} and its bundle are valid.")
    print(f"{len(bundle.physical)} physical and {len(bundle.virtual)} virtual sensors, ", end="")
    print(f"a frame every {bundle.period:g} s. One frame takes {1000 * cost:.2f} ms here.")
    if not seconds:
        return 0

    survey = Survey()
    vocabulary = Vocabulary(bundle.sensors, config.sensors, grows=True)
    listener = Listener(config, vocabulary, ZoneInfo(bundle.timezone), survey, Tally())
    log.info("listening for %g s", seconds)
    if not _listen(listener, seconds):
        print("No connection to the broker, so nothing was heard.")
        return 1
    if not listener.tally.counts["messages"]:
        print(f"Subscribed to {_some(listener.intake.filters)}, but nothing was received.")
        print("Check the topics and the broker's access rules.")
    print(*_report(bundle, survey, vocabulary.names, listener.intake.retained), sep="\n")
    if drops := listener.tally.drops:
        print("Dropped:", ", ".join(f"{count:,} {cause}" for cause, count in drops.most_common()))
    slowest = max(sensor.interval for sensor in bundle.physical)
    if slowest > seconds and not all(survey.series[c] for c in range(len(bundle.physical))):
        print(f"Some sensors report only every {slowest:g} s: try --listen {1.2 * slowest:.0f}")
    return 0


def _time_model(bundle: Bundle) -> float:
    """CPU seconds for a frame on its own, monitor included."""
    engine = Engine(bundle)
    readings = np.full((1, len(bundle.sensors)), np.nan)
    readings[0, : len(bundle.physical)] = [sensor.mean for sensor in bundle.physical]
    began = time.process_time()
    for frame in range(TIMED_FRAMES):
        when = np.array([frame * bundle.period])
        engine.step(Frames(np.zeros(1, np.intp), when, when, readings.copy()))
    return (time.process_time() - began) / TIMED_FRAMES


def _listen(listener: Listener, seconds: float) -> bool:
    """Whether the broker was reached. The time runs from then."""
    until = np.inf
    with closing(listener.turns()) as turns:
        for now in turns:
            if listener.connection.session:
                until = min(until, now + seconds)
            if now >= until or (listener.connection.problem and until == np.inf):
                break
    return until < np.inf


def _report(bundle: Bundle, survey: Survey, names: list[str], retained: set[int]) -> Iterator[str]:
    strangers = names[len(bundle.sensors) :]
    width = max(len(sensor.name) for sensor in bundle.sensors)
    yield f"\n{'sensor':{width}}  role      readings        last"
    for column, sensor in enumerate(bundle.sensors):
        physical, values = column < len(bundle.physical), survey.values(column)
        if len(values):
            notes = survey.differences(column, sensor)
            if physical and (missing := survey.assets - survey.series[column].keys()):
                notes.append(f"not heard from {_some(sorted(missing))}")
        elif column in retained:
            notes = ["not heard, but for a retained value, which is not taken as fresh"]
        else:
            notes = ["not heard" + suggestion(sensor.name, strangers[:200])]
        if physical or len(values):
            last = f"{values[-1]:.6g}" if len(values) and np.isfinite(values[-1]) else "-"
            role = "physical" if physical else "virtual"
            line = f"{sensor.name:{width}}  {role:8}  {len(values):8}  {last:>10}"
            yield f"{line}  {'; '.join(notes)}".rstrip()
    heard = sum(bool(survey.series[column]) for column in range(len(bundle.physical)))
    yield f"\nHeard {heard} of {len(bundle.physical)} physical sensors."
    if survey.assets:
        yield f"Assets: {_some(sorted(survey.assets))}"
    if strangers:
        yield f"Heard, but not in the bundle: {_some(strangers)}"
    if survey.clock_ahead is not None and abs(survey.clock_ahead) > CLOCK_SLACK:
        side = "ahead of" if survey.clock_ahead > 0 else "behind"
        hours = abs(survey.clock_ahead) / 3600
        yield f'Payload time is {hours:,.1f} h {side} this machine; check clocks and "timezone".'


def _some(names: list[str]) -> str:
    shown = ", ".join(name if name.isprintable() else repr(name) for name in names[:SHOWN])
    return f"{shown} and {len(names) - SHOWN:,} more" if len(names) > SHOWN else shown
