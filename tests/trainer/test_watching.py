"""The monitor as a user meets it: trained on a table, and replayed over another."""

import re
import warnings

import numpy as np
import polars as pl
import pytest

import softgauge
from edge.events import Severity
from tests.command_line import softgauge as command
from tests.histories import every
from tests.watching import NAMES, plant

QUICK = {"physical": "all", "regressor": "lbfr", "timezone": "UTC"}
INCIDENT = slice(1200, 1240)


def table(values, **more):
    """A row every minute, of readings around 50."""
    readings = dict(zip(NAMES, (50 + 10 * values).T, strict=True))
    return pl.DataFrame({"time": every(60, len(values)), **readings, **more})


def with_incident(values, rows):
    values[rows, [0, 2, 5]] += [12, -3, 3] * np.random.default_rng(0).uniform(0.6, 1, (40, 3))
    return values


def heights(figure, series):
    """The height in percent of a chart's line, by column."""
    path = re.search(rf'class="line {series}" d="([^"]+)"', figure)[1]
    x, y = np.array(re.findall(r"-?\d+", path), int).reshape(-1, 2).cumsum(axis=0).T
    return np.interp(np.linspace(x[0], x[-1], 100), x, 100 - y / 2)


@pytest.fixture(scope="module")
def training():
    return softgauge.train(table(plant(3000, seed=0), standby=np.zeros(3000)), **QUICK)


@pytest.fixture(scope="module")
def unclean():
    return table(with_incident(plant(3000, seed=0), INCIDENT))


@pytest.fixture(scope="module")
def unclean_training(unclean):
    return softgauge.train(unclean, **QUICK)


@pytest.fixture(scope="module")
def charts(training, tmp_path_factory):
    """By title, those of a replay in which two sensors shift for good half way through."""
    folder, values = tmp_path_factory.mktemp("replay"), plant(1000)
    values[500:, [0, 5]] += [4, -3]
    training.save(folder / "bundle")
    table(values).write_csv(folder / "in.csv")
    outputs = ["-o", folder / "out.csv", "--report", folder / "report.html"]
    assert command("replay", folder / "bundle", folder / "in.csv", *outputs).status == 0
    page = (folder / "report.html").read_text(encoding="utf-8")
    return dict(re.findall(r"<figcaption>\s*<b>(.*?)</b>(.*?)</figure>", page, re.DOTALL))


def test_a_standby_pump_that_never_ran_in_the_history_raises_an_event_when_it_starts(training):
    running = (np.arange(400) >= 200) & (np.arange(400) < 300)
    readings = table(plant(400), standby=running.astype(float))
    results, events = softgauge.replay(training, readings, events=True)
    assert [(e["kind"], e["state"], e["sensors"]) for e in events] == [
        ("anomaly", "start", ["standby"]),
        ("anomaly", "end", ["standby"]),
    ]
    assert events[0]["time"] == f"{readings['time'][200].isoformat()}Z"
    assert (events[0]["details"][0]["value"], events[0]["details"][0]["expected"]) == (1, 0)
    assert results["monitor.anomaly"].to_numpy()[200:300].all()


@pytest.mark.parametrize(
    "standby",
    [{}, {"standby": [0.0] * 50 + [None] * 350}, {"standby": [0.0] * 400}],
    ids=["never reports", "stops reporting", "stays off"],
)
def test_a_sensor_that_was_constant_in_the_history_is_not_awaited(training, standby):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        results, events = softgauge.replay(training, table(plant(400), **standby), events=True)
    assert events == [] and results["monitor.quality"].to_list() == ["good"] * 400
    assert [(s.name, s.awaited) for s in training.bundle.constant] == [("standby", False)]


def test_a_clean_history_has_no_incident(training):
    assert training.incidents == ()


def test_an_unmarked_incident_is_listed_in_the_training_and_its_report(unclean_training, tmp_path):
    (incident,) = unclean_training.incidents
    first, last = unclean_training.history.times[INCIDENT][[0, -1]]
    assert first - 1800 <= incident.start <= first and last <= incident.end <= last + 3600
    assert incident.sensor == "a1"
    unclean_training.save(tmp_path / "bundle")
    page = (tmp_path / "bundle" / "report.html").read_text(encoding="utf-8")
    assert "Suspected incidents" in page and f"<code>{incident.option}</code>" in page


def test_the_option_given_for_an_incident_leaves_it_out(unclean, unclean_training, tmp_path):
    (incident,) = unclean_training.incidents
    unclean.write_csv(tmp_path / "history.csv")
    options = [word for name, value in QUICK.items() for word in (f"--{name}", value)]
    options += incident.option.split()
    ran = command("train", tmp_path / "history.csv", "-o", tmp_path / "bundle", *options)
    assert ran.status == 0, ran.err
    page = (tmp_path / "bundle" / "report.html").read_text(encoding="utf-8")
    assert "Suspected incidents" not in page
    highest = {s.name: s.seen[1] for s in softgauge.load(tmp_path / "bundle").physical}
    assert highest["a1"] < 90 < unclean["a1"].max()


def test_an_incident_in_the_history_is_still_an_alarm_when_it_recurs(training, unclean_training):
    readings = table(with_incident(plant(600), slice(300, 340)))
    clean, unclean = (
        softgauge.replay(each, readings)["monitor.severity"].to_numpy()
        for each in (training, unclean_training)
    )
    assert (unclean[300:340] > Severity.LOW).all() and not unclean[:300].any()
    assert (clean == unclean).mean() > 0.98


def test_the_replay_report_shows_measured_against_expected_in_an_anomaly(charts):
    assert "what the other sensors expect" in charts["a1"]
    gap = heights(charts["a1"], "reading") - heights(charts["a1"], "estimate")
    assert np.abs(gap[:48]).mean() < 3 and gap[51:58].min() > 15


def test_the_replay_report_shows_the_drift_score_crossing_its_limit(charts):
    limit = 100 - int(re.search(r'"line level" d="M0 (\d+)', charts["Drift score"])[1]) / 2
    drift = heights(charts["Drift score"], "reading")
    assert drift[:48].max() < limit < drift[80:].min()


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_losing_a_tenth_of_the_readings_at_random_raises_nothing(training, seed):
    values = plant(2000, seed)
    values[1:][np.random.default_rng(seed).random(values[1:].shape) < 0.1] = np.nan
    assert softgauge.replay(training, table(values).fill_nan(None), events=True)[1] == []


def test_the_replay_report_still_shows_the_gap_while_the_change_lasts_as_drift(charts):
    gap = heights(charts["a1"], "reading") - heights(charts["a1"], "estimate")
    assert gap[80:].mean() > 15
