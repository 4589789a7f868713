import csv
from dataclasses import replace

import pytest

from edge.sensor import Sensor
from tests.examples import ar1, history_of, pairs
from trainer.history.table import Choice
from trainer.report.business_case import MAX_GRID_ASSETS, BusinessCase, Total, WorkItem
from trainer.report.markup import fill
from trainer.train import Options, train


def opening(case):
    page = fill("business_case.html", case=case, noun="device")
    return " ".join(page.split())


def work_list(data):
    return list(csv.DictReader(data.decode("utf-8-sig").splitlines()))


@pytest.fixture(scope="module")
def history():
    """As `pairs`, with a sensor that follows "a" to within half of its own spread."""
    columns = pairs()
    columns["=rough"] = columns["a"] + 0.6 * ar1(2000, seed=7, memory=0)
    return history_of(columns, a2={"device": "probe"}, b2={"device": "probe"})


@pytest.fixture(scope="module")
def costed(history):
    choices = {
        "a": Choice("keep", cost=1),
        "b": Choice("keep"),
        "a2": Choice(cost=40),
        "battery": Choice("ignore", cost=55),
        "=rough": Choice(cost=7.5),
    }
    devices = dict.fromkeys(("a2", "b2", "battery"), "probe")
    return train(replace(history, choices=choices, devices=devices), Options(spares=False))


def test_a_device_saves_the_highest_cost_among_its_rows_of_the_sheet(costed):
    case = costed.business_case
    assert (case.freed, case.all) == (Total(1, 55, 0), Total(5, 63.5, 2))
    assert "leave out 2 devices with no cost in the sheet." in opening(case)


def test_the_report_opens_with_the_business_case(costed):
    page = costed.render()
    assert page.index("</h1>") < page.index("Saving") < page.index("Depends mostly on")


def test_the_forecast_for_a_looser_tolerance_comes_true(costed):
    freed = {factor: total.devices for factor, total in costed.business_case.by_tolerance.items()}
    assert (freed[1], freed[1.5], freed[2], freed[3]) == (1, 1, 2, 2)
    looser = train(costed.history, Options(tolerance="60%", spares=False))
    assert looser.business_case.freed == costed.business_case.by_tolerance[2]


def test_the_work_list_is_saved_with_the_bundle_and_names_stay_text(costed, tmp_path):
    costed.save(tmp_path)
    first, *others = work_list((tmp_path / "worklist.csv").read_bytes())
    worst = max(costed.bundle.virtual, key=lambda sensor: sensor.error / sensor.tolerance)
    assert (first["device"], first["cost"], first["sensor"]) == ("probe", "55", worst.name)
    assert float(first["error"]) == pytest.approx(worst.error, rel=1e-3)
    costs = {row["device"]: row["cost"] for row in others if row["decision"] == "keep"}
    assert costs == {"a": "1", "b": "", "lone": "", "'=rough": "7.5"}


def test_without_costs_no_money_is_shown_and_a_missed_tolerance_saves_nothing(history):
    case = train(history, Options(emulate=["lone", "a2"], regressor="lbfr")).business_case
    decisions = {item.device: item.decision for item in case.items}
    assert (decisions["lone"], decisions["probe"]) == ("emulated", "can go")
    assert case.freed.devices == list(decisions.values()).count("can go")
    assert "currency" not in opening(case)
    assert "Cost of" not in opening(case)


def test_the_grid_starts_with_the_asset_that_saves_most_and_the_work_list_has_all():
    sensor = Sensor("t", error=0.5, tolerance=1.0)
    count = MAX_GRID_ASSETS + 5
    items = [WorkItem(f"<{n}>", "probe", "can go", n, 1, sensor, 0.5) for n in range(count)]
    items.append(WorkItem("<9>", "extra", "keep", None, 1, None, float("inf")))
    case = BusinessCase(items, provisional=["<0>"])
    assert [row.asset for row in case.grid] == [f"<{n}>" for n in range(count - 1, 4, -1)]
    assert [cell and cell.device for cell in case.grid[0].cells] == ["probe", None]
    assert "<9>" not in opening(case)
    decisions = [row["decision"] for row in work_list(case.work_list())]
    assert len(decisions) == len(items)
    assert decisions[:2] == ["may go after a shadow run", "can go"]
