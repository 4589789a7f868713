import html
import re
from dataclasses import replace

import numpy as np
import pytest

from edge.bundle import load_bundle
from firmware_sim.plant import simulate
from trainer.calibration.validation import HeldOut, Outage
from trainer.history.options import ReadOptions
from trainer.history.read import read_history
from trainer.history.table import Note
from trainer.report.clusters import picture
from trainer.retraining.findings import Comparison, Retraining
from trainer.train import Options, Training, train

render = Training.render


def section(page, name):
    markup = page.split(f'<section id="{name}">')[1].split("</section>")[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def with_errors(training, errors, devices=("",) * 24, **changes):
    """The ten physical and fourteen virtual sensors, all with a tolerance of 1."""
    sensors = [replace(s, device=d) for s, d in zip(training.bundle.sensors, devices, strict=True)]
    virtual = [
        replace(s, error=error, tolerance=1.0)
        for s, error in zip(sensors[10:], errors, strict=True)
    ]
    bundle = replace(training.bundle, physical=tuple(sensors[:10]), virtual=tuple(virtual))
    return replace(training, bundle=bundle, **{"provisional": (), **changes})


def test_the_bundle_holds_the_report_with_its_parts_in_order(bundle_path):
    page = (bundle_path / "report.html").read_text(encoding="utf-8")
    parts = ["decision", "curve", "clusters", "estimates", "failures", "data"]
    assert re.findall(r'<section id="(\w+)"', page) == parts


@pytest.mark.parametrize(
    ("errors", "sentence"),
    [
        ([0.5] * 14, "Keep 10 of the 24 sensors; the other 14 can go."),
        (
            [0.5] * 12 + [1.1, None],
            "Keep 10 of the 24 sensors; of the other 14, 12 can go and 2 missed the tolerance.",
        ),
        ([2.0] * 14, "Keeping 10 of the 24 sensors is too few: the other 14 missed the tolerance."),
    ],
)
def test_only_sensors_within_tolerance_are_said_to_go(plant_training, errors, sentence):
    assert section(render(with_errors(plant_training, errors)), "decision").startswith(sentence)


def test_one_bad_sensor_holds_back_its_whole_device(plant_training):
    devices = ["panel"] * 10 + ["north"] * 7 + ["south"] * 7
    text = section(render(with_errors(plant_training, [0.5] * 13 + [3], devices)), "decision")
    assert "Keep 1 of the 3 devices" in text
    assert "Can go: 1 device (north)" in text
    assert "not within tolerance: 1 device (south)" in text


@pytest.mark.parametrize(
    ("errors", "count", "ending"),
    [
        ([0.5] * 14, 14, "the other 14 must be checked against true readings."),
        (
            [0.5] * 13 + [3],
            2,
            "11 can go, 2 must be checked against true readings and 1 missed the tolerance.",
        ),
    ],
)
def test_an_unchecked_sensor_is_not_said_to_go(plant_training, errors, count, ending):
    training = with_errors(plant_training, errors)
    virtual = [replace(s, unchecked=i < count) for i, s in enumerate(training.bundle.virtual)]
    training = replace(training, bundle=replace(training.bundle, virtual=tuple(virtual)))
    assert training.headline.endswith(ending)
    assert training.decisions()["decision"].to_list()[10 : 10 + count] == ["emulated"] * count
    before, after = section(render(training), "decision").split("unchecked since the plant drifted")
    assert after.startswith(f": {count} sensors")
    tables = before.partition("The decision in detail")[2]
    assert tables and virtual[0].name in after.split() and virtual[0].name not in tables.split()
    assert training.business_case.freed.devices == sum(
        sensor.error <= sensor.tolerance and not sensor.unchecked for sensor in virtual
    )


def test_a_provisional_promise_never_says_that_a_sensor_can_go(plant_training):
    training = with_errors(plant_training, [0.5] * 14, provisional=("only ten days",))
    text = section(render(training), "decision")
    assert re.search("Provisional: run in shadow first.*only ten days", text)
    assert "can go" not in text.lower()


def test_the_worst_estimate_is_drawn_first(plant_training):
    training = with_errors(plant_training, np.arange(14.0))
    drawn = re.findall(r"<figcaption>\s*<b>(.*?)</b>", render(training))
    assert drawn == [sensor.name for sensor in reversed(training.bundle.virtual)]


def test_the_most_harmful_failure_comes_first_with_what_it_costs(plant_training):
    harmless = Outage(0.25, np.full(14, 0.5))
    harmful = Outage(None, np.array([np.inf, 2.0, *[0.5] * 12]))
    training = with_errors(plant_training, [0.5] * 14, outages=(harmless,) * 9 + (harmful,))
    failed, unknown, worse = (sensor.name for sensor in training.bundle.sensors[9:12])
    assert (
        f"estimates {failed} no stand-in Unknown: {unknown} {worse}: error rises from 0.5 to 2"
    ) in section(render(training), "failures")


def test_a_failure_that_could_not_be_measured_is_not_called_harmless(plant_training):
    training = replace(plant_training, outages=(Outage(None, np.full(14, np.nan)),) * 10)
    assert section(render(training), "failures").count("not measured") == 10


def test_sensors_with_the_same_problem_share_a_row(plant_training):
    notes = Note("a", "is empty", "left out"), Note("b", "is empty", "left out")
    assert "a and b is empty left out" in section(
        render(replace(plant_training, notes=notes)), "data"
    )


def test_the_picture_shows_each_sensor_once_and_links_end_at_their_names(plant_training):
    drawn = picture(plant_training.bundle, plant_training.clusters, plant_training.correlation)
    names = [name for c in drawn.clusters for name in c.physical + c.virtual] + drawn.apart
    assert sorted(names) == sorted(plant_training.history.names)
    edges = np.cumsum([0] + [cluster.rows for cluster in drawn.clusters])
    for link in drawn.links:
        assert link.source in drawn.clusters[edges.searchsorted(link.start) - 1].physical
        assert link.target in drawn.clusters[edges.searchsorted(link.end) - 1].virtual


def test_a_bundle_that_only_monitors_says_so(plant_history):
    training = train(plant_history, Options(physical="all"))
    assert training.headline.startswith("Keep all 24 sensors")
    page = render(training)
    assert 'id="estimates"' not in page and "Effect on" not in section(page, "failures")
    assert all(name in section(page, "failures") for name in plant_history.names)


def test_a_retraining_is_compared_with_the_old_bundle(plant_training):
    relearnt, carried = (sensor.name for sensor in plant_training.bundle.virtual[:2])
    retraining = Retraining(
        Comparison("the same"),
        {relearnt: Comparison("better", 0.875, 0.5)},
        carried=(carried,),
        plug_in=("north",),
    )
    text = section(
        render(with_errors(plant_training, [0.5] * 14, retraining=retraining)), "decision"
    )
    assert re.search(f"Old bundle.*{relearnt} 0.5.*0.875.*{carried} 0.5.*carried over", text)
    assert re.search("plugging back in.*: north", text)


def test_a_hundred_noisy_sensors_fit_in_three_megabytes(tmp_path):
    simulate(1000, sensors=100).write_csv(tmp_path / "wide.csv")
    history = read_history([tmp_path / "wide.csv"], ReadOptions(timezone="UTC"))
    training = train(history, Options(physical=1, regressor="lbfr"))
    noise = np.random.default_rng(0).uniform(1, 100, (3, 5000, 99))
    times = history.times[0] + history.period * np.arange(5000)
    held_out = HeldOut(np.zeros(5000, int), times, *noise)
    page = render(replace(training, held_out=held_out))
    assert page.count("<figure>") == 99
    assert len(page.encode()) < 3_000_000


def test_a_saved_training_is_a_bundle_with_its_report(plant_training, tmp_path):
    plant_training.save(str(tmp_path / "bundle"))
    assert load_bundle(tmp_path / "bundle").fingerprint == plant_training.bundle.fingerprint
    assert (tmp_path / "bundle/report.html").read_text("utf-8") == plant_training.render()


def test_the_decisions_have_a_row_for_each_sensor_and_free_only_whole_devices(plant_training):
    devices = ["panel"] * 10 + ["north"] * 7 + ["south"] * 7
    table = with_errors(plant_training, [0.5] * 12 + [3, None], devices).decisions()
    assert table["sensor"].to_list() == [sensor.name for sensor in plant_training.bundle.sensors]
    assert table["decision"].to_list() == ["keep"] * 10 + ["can go"] * 7 + ["emulated"] * 7
    assert table.select("device", "role", "remark", "error", "tolerance")[
        [0, 10, 22, 23]
    ].rows() == [
        ("panel", "physical", None, None, None),
        ("north", "virtual", None, 0.5, 1),
        ("south", "virtual", "over its tolerance", 3, 1),
        ("south", "virtual", "not measured", None, 1),
    ]
