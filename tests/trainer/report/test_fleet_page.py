import csv
import re
from dataclasses import replace

import pytest

from tests import pumps
from tests.command_line import softgauge
from trainer.history.summary import duration
from trainer.history.table import Choice


def test_the_work_list_has_each_assets_own_devices_and_decisions():
    training = pumps.training()
    rows = list(csv.DictReader(training.work_list().decode("utf-8-sig").splitlines()))
    listed = {(row["asset"], row["device"]): row for row in rows}
    decisions = training.decisions()["asset", "sensor", "decision"].rows()
    assert {key: row["decision"] for key, row in listed.items()} == {
        (asset, sensor): decision for asset, sensor, decision in decisions
    }
    assert ("pump-2", "suction_pressure") not in listed
    kept = listed["pump-3", "flow"]
    assert kept["decision"] == "keep" and float(kept["error"]) > float(kept["tolerance"])


def test_the_saving_uses_each_assets_own_cost():
    training = pumps.training()
    own = {name: {"flow": Choice(cost=cost)} for name, cost in (("pump-1", 500), ("pump-3", 9000))}
    history = replace(training.history, choices={"flow": Choice(cost=100)}, asset_choices=own)
    case = replace(training, history=history).business_case
    assert (case.freed.cost, case.all.cost) == (700, 9700)
    assert (case.grid[0].asset, case.grid[-1].asset) == ("pump-1", "pump-3")


def test_a_looser_tolerance_frees_what_an_asset_keeps_for_its_error():
    items = pumps.training().business_case.items
    ratios = {item.device: item.frees_at for item in items if item.asset == "pump-3"}
    # Noise is estimated by its mean, and the default tolerance is 30% of the spread.
    assert ratios["flow"] == pytest.approx(1 / 0.3, rel=0.2)
    assert {ratios[name] for name in pumps.KEPT} == {float("inf")}


def test_the_report_gives_the_time_covered_and_every_asset():
    training = pumps.training()
    page = " ".join(training.render().split())
    length = duration(pumps.ROWS * training.bundle.period)
    assert f"rests on {length} of readings of 4 assets" in page
    assert page.index('id="business-case"') < page.index("By sensor")
    assets = page[page.index('id="assets"') :]
    assert re.findall(r"<th>(pump-\d)", assets) == ["pump-2", "pump-3", "pump-0", "pump-1"]


def test_replay_says_nothing_of_a_sensor_that_an_asset_lacks(tmp_path):
    pumps.training().save(tmp_path / "bundle")
    pumps.later(2).drop("asset", *pumps.LACKING).write_parquet(tmp_path / "pump-2.parquet")
    outputs = ["-o", tmp_path / "out.csv", "--report", tmp_path / "r.html"]
    ran = softgauge(
        "replay", tmp_path / "bundle", tmp_path / "pump-2.parquet", "--asset-files", *outputs
    )
    assert (ran.status, ran.err) == (0, "")
    with (tmp_path / "out.csv").open() as file:
        assert {row["basin_level.quality"] for row in csv.DictReader(file)} == {""}
    assert "basin_level" not in (tmp_path / "r.html").read_text("utf-8")


def test_replay_says_when_an_asset_is_not_one_of_the_bundle(tmp_path):
    pumps.training().save(tmp_path / "bundle")
    pumps.later(0).drop("asset").write_parquet(path := tmp_path / "pump0.parquet")
    command = ["replay", tmp_path / "bundle", path, "-o", tmp_path / "out.csv"]
    assert "pump0: is not among the bundle's assets" in softgauge(*command, "--asset-files").err
    assert "give --asset-files" in softgauge(*command).err
