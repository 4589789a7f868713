import json

import numpy as np
import polars as pl
import pytest

from edge.bundle import load_bundle
from firmware_sim.plant import simulate
from tests import pumps
from tests.command_line import softgauge
from trainer.history.read import ReadOptions, read_history
from trainer.replay import replay


@pytest.fixture(scope="module")
def bundle(bundle_path):
    return load_bundle(bundle_path)


@pytest.fixture(scope="module")
def later(tmp_path_factory):
    """600 rows that training has not seen, with every sensor."""
    path = tmp_path_factory.mktemp("later") / "later.csv"
    simulate(4600).rows(4000, 4600).write_csv(path)
    return pl.read_csv(path)


@pytest.fixture
def physical(bundle, later):
    return later.select("time", *(sensor.name for sensor in bundle.physical))


@pytest.fixture
def run(bundle_path, tmp_path):
    def run(table, *options):
        table.write_csv(tmp_path / "in.csv")
        ran = softgauge(
            "replay", bundle_path, tmp_path / "in.csv", "-o", tmp_path / "out.csv", *options
        )
        assert ran.status == 0, ran.err
        return pl.read_csv(tmp_path / "out.csv", infer_schema_length=None), ran

    return run


def test_each_row_gives_a_row_with_measured_values_and_banded_estimates(run, bundle, physical):
    out, _ = run(physical)
    assert (
        out["time"]
        .str.to_datetime(time_zone="UTC")
        .equals(physical["time"].str.to_datetime(time_zone="UTC"))
    )
    kept, gone = bundle.physical[0].name, bundle.virtual[0].name
    assert out[kept].to_list() == physical[kept].to_list()
    assert out[f"{kept}.low"].is_null().all()
    assert (out[f"{gone}.low"] <= out[gone]).all() and (out[gone] <= out[f"{gone}.high"]).all()
    designed = 1 + 3 * len(bundle.sensors)
    monitor = [f"monitor.{part}" for part in ("score", "anomaly", "drift", "fault", "quality")]
    assert out.columns[designed : designed + 6] == [*monitor, f"{kept}.quality"]


def test_the_file_holds_exactly_what_the_library_returns(run, bundle, physical, tmp_path):
    out, _ = run(physical)
    results = replay(bundle, read_history([tmp_path / "in.csv"], ReadOptions(timezone="UTC")))
    written = out.select(sensor.name for sensor in bundle.sensors).to_numpy()
    np.testing.assert_array_equal(written, results.values)


def test_a_gap_adds_no_rows_and_a_row_without_readings_is_still_a_frame(run, bundle, physical):
    silent = physical[300:310].with_columns(pl.exclude("time").cast(pl.Float64) + None)
    out, _ = run(pl.concat([physical[:100], physical[290:300], silent], how="vertical_relaxed"))
    assert len(out) == 120
    assert out["monitor.quality"][-1] == "unknown"
    assert out[bundle.virtual[0].name][-1] is None


def test_a_constant_column_is_data_and_an_unknown_one_is_noted(run, bundle, physical):
    name = bundle.physical[0].name
    level = physical[name][0]
    out, ran = run(physical[:3].with_columns(pl.lit(level).alias(name), spare=pl.col(name)))
    assert out[name].to_list() == [level] * 3
    assert "spare: is not in the bundle" in ran.err
    assert "spare" not in out.columns


def test_true_readings_are_compared_with_the_uncorrected_estimates(run, bundle, later, physical):
    sensor = bundle.virtual[0]
    alone, ran = run(physical)
    assert "true readings" not in ran.out
    error = np.sqrt(((alone[sensor.name] - later[sensor.name]) ** 2).mean())
    _, ran = run(later)
    line = next(line for line in ran.out.splitlines() if line.startswith(f"{sensor.name} "))
    assert line.split()[-4:-2] == [f"{error:.3g}", f"{sensor.tolerance:.3g}"]


def test_a_sensor_that_falls_silent_is_in_the_events(run, bundle, physical, tmp_path):
    name = bundle.physical[0].name
    broken = physical.with_columns(pl.when(pl.int_range(pl.len()) < 300).then(name))
    out, _ = run(broken, "--events", tmp_path / "events.jsonl")
    events = [json.loads(line) for line in (tmp_path / "events.jsonl").read_text().splitlines()]
    assert any(e["kind"] == "sensor_fault" and e["sensors"] == [name] for e in events)
    assert out["monitor.fault"][-1] == 1


def test_each_asset_has_its_own_state(run, physical):
    alone, _ = run(physical[:50])
    fleet = [physical[:50].with_columns(asset=pl.lit(name)) for name in ("a", "b")]
    out, _ = run(pl.concat(fleet).sort("time"))
    numbers = [name for name, kind in alone.schema.items() if kind.is_float()]
    second = out.filter(asset="b").select(numbers).to_numpy()
    np.testing.assert_allclose(second, alone.select(numbers).to_numpy(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("target", ["in.csv", "bundle"])
def test_neither_an_input_nor_the_bundle_is_overwritten(bundle_path, physical, tmp_path, target):
    physical.write_csv(tmp_path / "in.csv")
    output = tmp_path / "in.csv" if target == "in.csv" else bundle_path / "sensor_map.yaml"
    before = output.read_bytes()
    ran = softgauge("replay", bundle_path, tmp_path / "in.csv", "-o", output)
    assert (ran.status, output.read_bytes()) == (2, before)
    assert "is also an input" in ran.err


def test_a_file_of_another_plant_is_refused_and_the_old_output_stays(bundle_path, tmp_path):
    (tmp_path / "in.csv").write_text("a,b\n1.5,2\n3,4\n")
    (tmp_path / "out.csv").write_text("earlier")
    ran = softgauge("replay", bundle_path, tmp_path / "in.csv", "-o", tmp_path / "out.csv")
    assert ran.status == 2 and "none of the bundle's physical sensors" in ran.err
    assert (tmp_path / "out.csv").read_text() == "earlier"


@pytest.fixture
def machines(bundle, later):
    """Three assets, of which the second has a virtual sensor that reads far too high."""
    sensor = bundle.virtual[2]
    biased = later.with_columns(pl.col(sensor.name) + 10 * sensor.tolerance)
    return {"a": later[:200], "b": biased[:200], "c": later[:200]}


def test_the_summary_is_by_asset_with_the_worst_first(run, bundle, machines):
    _, ran = run(pl.concat(t.with_columns(asset=pl.lit(name)) for name, t in machines.items()))
    assets, shadows = (part.splitlines()[2:] for part in ran.out.split("\n\n")[1:])
    assert [line[0] for line in assets] == ["b", "a", "c"]
    assert shadows[0].split()[:2] == ["b", bundle.virtual[2].name]
    own = [line for line in shadows if line.split()[1] == bundle.virtual[2].name]
    assert ["over" in line.split() for line in own] == [True, False, False]


def test_asset_files_give_what_an_asset_column_gives(run, bundle_path, machines, tmp_path):
    out, ran = run(pl.concat(t.with_columns(asset=pl.lit(name)) for name, t in machines.items()))
    (folder := tmp_path / "exports").mkdir()
    for name, table in machines.items():
        table.write_csv(folder / f"{name}.csv")
    streamed = softgauge("replay", bundle_path, folder, "--asset-files", "-o", tmp_path / "out.csv")
    assert streamed.out == ran.out
    assert pl.read_csv(tmp_path / "out.csv", infer_schema_length=None).equals(out)

    (folder / "d.csv").write_text("time,other\n2024-01-01 00:00,1\n2024-01-01 00:01,2\n")
    failed = softgauge("replay", bundle_path, folder, "--asset-files", "-o", tmp_path / "new.csv")
    assert (failed.status, (tmp_path / "new.csv").exists()) == (2, False)
    assert 'asset "d"' in failed.err


def test_the_summary_says_how_far_a_new_assets_commissioning_has_come(tmp_path):
    pumps.training().save(tmp_path / "fleet")
    pumps.later(0, pumps.NEWCOMER).write_parquet(tmp_path / "in.parquet")
    files = tmp_path / "fleet", tmp_path / "in.parquet", "-o", tmp_path / "out.csv"
    ran = softgauge("replay", *files, "--asset-column", "asset", "--timezone", "UTC")
    lines = ran.out.partition("Commissioning")[2].splitlines()[1:]
    assert {line.partition(":")[0] for line in lines} == {f"pump-{pumps.NEWCOMER}"}
    assert lines[-1].endswith("learning is 17% done")


@pytest.mark.parametrize(
    ("name", "note"),
    [("pump-0", None), ("pmup-0", "pmup-0: is not among"), (None, "name no asset of the bundle")],
)
def test_a_file_of_one_asset_has_a_note_only_if_the_bundle_does_not_know_it(tmp_path, name, note):
    pumps.training().save(tmp_path / "fleet")
    table = pumps.later(0).with_columns(asset=pl.lit(name))
    (table if name else table.drop("asset")).write_parquet(tmp_path / "in.parquet")
    ran = softgauge("replay", tmp_path / "fleet", tmp_path / "in.parquet", "-o", tmp_path / "o.csv")
    assert ran.status == 0
    assert note in ran.err if note else "new asset" not in ran.err
