import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

import softgauge
from edge.engine.records import Quality
from edge.errors import InputError
from edge.fleet import NEWCOMER
from testbed.machines import machines
from tests import pumps
from trainer.commands.summary import print_summary
from trainer.replay import replay


def errors_of(bundle, table):
    """One asset's RMS errors by sensor, with its virtual sensors unplugged, and all its results."""
    results = replay(bundle, pumps.unplugged(table, bundle))
    names = [sensor.name for sensor in bundle.virtual_of(bundle.profile(table["asset"][0]))]
    differences = {
        n: results.values[:, pumps.column(bundle, n)] - table[n].to_numpy() for n in names
    }
    return {name: np.sqrt(np.nanmean(each**2)) for name, each in differences.items()}, results


def virtual_names(bundle, asset):
    return {sensor.name for sensor in bundle.virtual_of(bundle.profile(asset))}


def small(count=3, rows=400):
    return machines(count, rows, sensors=9)


def test_a_sensor_is_freed_only_where_it_holds_and_exists():
    bundle = pumps.training().bundle
    assert virtual_names(bundle, "pump-0") == {*pumps.ESTIMATED}
    assert virtual_names(bundle, "pump-2") == {*pumps.ESTIMATED} - {"suction_pressure"}
    assert virtual_names(bundle, "pump-3") == {*pumps.ESTIMATED} - {"flow"}


@pytest.mark.parametrize("number", range(4))
def test_each_assets_estimates_keep_its_own_tolerances_on_later_rows(number):
    bundle, later = pumps.training().bundle, pumps.later(number)
    errors, results = errors_of(bundle, later)
    covered = []
    for sensor in bundle.virtual_of(bundle.profile(f"pump-{number}")):
        assert (
            errors[sensor.name] < sensor.tolerance <= 0.301 * pumps.past(number)[sensor.name].std()
        )
        at = pumps.column(bundle, sensor.name)
        covered.append(
            abs(results.values[:, at] - later[sensor.name].to_numpy()) < results.bands[:, at]
        )
    assert np.mean(covered) > 0.8


def test_the_gateways_engine_gives_the_errors_that_are_reported():
    training = pumps.training()
    held_out, names = training.held_out, [sensor.name for sensor in training.bundle.estimated]
    for asset, member in enumerate(training.members):
        rows = held_out.assets == asset
        errors = np.sqrt(np.mean((held_out.truth[rows] - held_out.estimates[rows]) ** 2, axis=0))
        for name in virtual_names(training.bundle, member.name):
            assert (
                0.3 * member.errors[name] < errors[names.index(name)] < 1.01 * member.errors[name]
            )


def test_an_unseen_machine_is_not_good_where_machines_differ():
    bundle = pumps.training().bundle
    assert virtual_names(bundle, "new") == {"discharge_pressure", "motor_current"}
    assert {*pumps.LACKING}.isdisjoint(sensor.name for sensor in bundle.physical_of(NEWCOMER))
    _, results = errors_of(bundle, pumps.later(9))
    for sensor in bundle.virtual_of(NEWCOMER):
        assert sensor.error > sensor.tolerance
        assert (results.qualities[:, pumps.column(bundle, sensor.name)] != Quality.GOOD).all()


def test_an_unseen_machine_is_good_where_machines_are_alike():
    table = machines(5, 2000, sensors=9, difference=0)
    known, new = table.filter(pl.col("asset") != "pump-4"), table.filter(asset="pump-4")
    bundle = softgauge.train(known, emulate="flow", keep="[!f]*", **pumps.READING).bundle
    errors, results = errors_of(bundle, new)
    assert errors["flow"] < bundle.virtual[0].tolerance
    assert (results.qualities[:, -1] == Quality.GOOD).mean() > 0.8


def test_the_decisions_and_the_summary_are_by_asset(capsys):
    training = pumps.training()
    flow = training.decisions().filter(sensor="flow")
    assert flow["asset"].to_list() == list(pumps.NAMES)
    assert flow["role"].to_list() == ["virtual"] * 3 + ["physical"]
    assert flow["remark"][-1] == "over its tolerance here"
    print_summary(training)
    assert "Keep 32 of the 46 sensors of 4 assets; 14 " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "physical"),
    [
        ({"physical": "all"}, 9),
        ({"physical": 6, "spares": False}, 6),
        ({"physical": 6, "method": "paper", "regressor": "lbfr"}, 6),
    ],
)
def test_a_number_of_physical_sensors_holds_in_every_asset(options, physical):
    training = softgauge.train(small(), **options, **pumps.READING)
    bundle = training.bundle
    assert [len(bundle.physical_of(profile)) for profile in range(4)] == [physical] * 4
    assert np.isfinite(replay(bundle, pumps.unplugged(small(), bundle)).values).all()
    assert training.headline in training.render()


def test_the_sheet_holds_for_each_asset_and_a_device_goes_whole(tmp_path):
    (sheet := tmp_path / "sheet.csv").write_text(
        "name,asset,device,role,tolerance\n"
        "flow,,meter,,\nsuction_pressure,,meter,,\n"
        "flow,pump-1,,keep,\nflow,pump-2,,,0.001\ndischarge_pressure,pump-0,,ignore,\n"
    )
    keep = ["ambient*", "mains*", "pump*", "valve*", "basin*", "discharge*"]
    table = small(rows=2000)
    bundle = softgauge.train(table, sheet=sheet, keep=keep, tolerance="60%", **pumps.READING).bundle
    freed = [virtual_names(bundle, name) for name in pumps.NAMES[:3]]
    assert freed == [{"flow", "suction_pressure"}, set(), set()]
    assert "discharge_pressure" not in [sensor.name for sensor in bundle.physical_of(1)]


def test_an_asset_with_too_few_rows_is_served_as_a_newcomer():
    training = softgauge.train(small()[:-370], physical="all", **pumps.READING)
    assert training.bundle.fleet.names == ("pump-0", "pump-1")
    assert any("pump-2" in note.problem and "new asset" in note.action for note in training.notes)


def test_a_sensor_that_never_changed_in_an_asset_stays_there():
    table = small(rows=1500)
    table = table.with_columns(flow=pl.when(asset="pump-1").then(7.0).otherwise("flow"))
    training = softgauge.train(table, keep="[!f]*", tolerance="80%", **pumps.READING)
    assert training.members[1].reasons["flow"] == "it never changed in this asset"
    assert virtual_names(training.bundle, "pump-1") == set()


def test_retraining_relearns_adds_and_carries_over_assets():
    old = pumps.training().bundle
    longer = {n: pumps.pump(n)[1500:] for n in (0, 1, 9)}
    refitted = longer[0].with_columns(pl.col("motor_current") + 20)
    biased = pl.col("pump_speed") + 0.4 * pl.int_range(pl.len())
    unplugged = longer[1].with_columns(
        biased, *(pl.lit(None, pl.Float64).alias(n) for n in pumps.ESTIMATED)
    )
    table = pl.concat([refitted, unplugged, longer[9]])
    training = softgauge.train(table, previous=old, **pumps.READING)
    new, members = training.bundle, {member.name: member for member in training.members}

    assert new.fleet.names == (*pumps.NAMES, "pump-9")
    assert new.estimators[0].model == old.estimators[0].model
    assert all(virtual_names(new, name) == virtual_names(old, name) for name in pumps.NAMES)
    assert (
        errors_of(new, refitted)[0]["motor_current"]
        < 3
        < members["pump-0"].old_errors["motor_current"]
    )
    assert "motor_current" in virtual_names(new, "pump-9")
    assert {*members["pump-1"].carried} == {*pumps.ESTIMATED}
    assert any(sensor.unchecked for sensor in new.virtual_of(new.profile("pump-1")))
    assert new.fleet.profile_identity(2) == old.fleet.profile_identity(2)
    assert errors_of(new, pumps.later(2))[0] == pytest.approx(errors_of(old, pumps.later(2))[0])
    assert "carried over" in training.decisions().filter(asset="pump-2")["remark"]


def test_retraining_learns_nothing_from_logged_estimates():
    old, table = pumps.training().bundle, pumps.past(0)
    logged = replay(old, pumps.unplugged(table, old)).values
    table = table.with_columns(
        pl.Series(n, logged[:, pumps.column(old, n)]) for n in pumps.ESTIMATED
    )
    member = softgauge.train(table, previous=old, **pumps.READING).members[0]
    assert {*member.carried} == {*pumps.ESTIMATED}


def offset_machine(name, offset, rows=700):
    """Machines that differ only by an offset in `y`, which is far larger than its noise."""
    rng = np.random.default_rng(list(name.encode()))
    a, b = lfilter([0.436], [1, -0.9], rng.standard_normal((2, rows)))
    y = 2 * a + b + 3 * offset + 0.05 * rng.standard_normal(rows)
    return pl.DataFrame({"a": a, "b": b, "y": y}).with_columns(asset=pl.lit(name))


def train_offsets(*tables, **options):
    options = options or {"keep": ["a", "b"]}
    return softgauge.train(pl.concat(tables, how="diagonal"), period=60, **options, **pumps.READING)


@pytest.fixture(scope="module")
def offsets():
    return train_offsets(*map(offset_machine, "pqr", (-1, 0, 1))).bundle


@pytest.mark.parametrize("plugged_in", [700, 300])
def test_retraining_learns_from_a_new_assets_true_readings(offsets, plugged_in):
    table = offset_machine("new", 0.6).with_columns(
        y=pl.when(pl.int_range(pl.len()) < plugged_in).then("y")
    )
    training = train_offsets(table, previous=offsets)
    assert not any("own estimates" in note.problem for note in training.notes)
    assert errors_of(training.bundle, offset_machine("new", 0.6, 300))[0]["y"] < 0.1


@pytest.mark.parametrize("logged", [False, True])
def test_a_new_asset_that_is_already_unplugged_stays_a_newcomer(offsets, logged):
    table = offset_machine("new", 0.6).drop("y")
    if logged:
        table = table.with_columns(y=softgauge.replay(offsets, table, **pumps.READING)["y"])
    training = train_offsets(offset_machine("p", -1), table, previous=offsets)
    assert training.bundle.fleet.names == offsets.fleet.names
    assert virtual_names(training.bundle, "new") == {"y"}
    assert training.bundle.fleet.profile_identity(0) == offsets.fleet.profile_identity(0)
    assert "too few true readings of y (new)" in training.render()
    with pytest.raises(InputError, match=r"nothing to learn: too few true readings of y \(new\)"):
        train_offsets(table, previous=offsets)


def test_retraining_learns_nothing_from_a_commissioned_assets_logged_estimates(offsets):
    table = offset_machine("new", 0.6).with_columns(y=2.6 * pl.col("a") + 0.5 * pl.col("b") + 1.8)
    with pytest.raises(InputError, match=r"nothing to learn: .* y seem to be logged estimates"):
        train_offsets(table, previous=offsets)


def test_retraining_a_fleet_refuses_readings_that_name_no_asset(offsets):
    with pytest.raises(InputError, match=r"name no asset.*--asset-files"):
        softgauge.train(offset_machine("p", -1).drop("asset"), previous=offsets)


def test_assets_that_are_all_short_are_pooled_on_the_sensors_that_all_have():
    tables = [offset_machine(str(number), 0, 45) for number in range(8)]
    tables[::2] = [table.with_columns(extra=pl.col("a") * 2) for table in tables[::2]]
    training = train_offsets(*tables)
    assert {sensor.name for sensor in training.bundle.inputs} == {"a", "b", "y"}
    problems = {(note.subject, note.problem) for note in training.notes}
    assert {("", "no asset has 50 rows"), ("extra", "is not in every asset")} <= problems


def test_one_member_measures_no_error_for_a_newcomer_which_then_frees_nothing():
    training = train_offsets(offset_machine("p", 0), offset_machine("q", 0, 10))
    assert virtual_names(training.bundle, "p") == {"y"}
    assert virtual_names(training.bundle, "new") == set()
    assert "cannot free y: there were too few assets" in training.render()


def test_the_summary_and_the_report_say_what_a_new_asset_cannot_free(capsys):
    print_summary(pumps.training())
    for text in (capsys.readouterr().out, pumps.training().render()):
        assert "cannot free flow: it keeps what any other asset keeps, here pump-3." in text
        assert "cannot free suction_pressure: it is taken to have only" in text


def test_retraining_names_an_asset_that_lacks_a_physical_sensor():
    table = pumps.past(3).with_columns(flow=None)
    with pytest.raises(InputError, match='asset "pump-3": the history has no reading of flow'):
        softgauge.train(table, previous=pumps.training().bundle, **pumps.READING)


def test_an_assets_sensitivities_are_those_of_its_corrected_model():
    rng, parts = np.random.default_rng(0), []
    for number, gain in enumerate((1.0, -0.2, 0.5)):
        a, b, noise = rng.standard_normal((3, 1500))
        parts.append(
            pl.DataFrame({"a": a, "b": b, "y": gain * a + b + 0.02 * noise}).with_columns(
                asset=pl.lit(str(number))
            )
        )
    bundle = softgauge.train(
        pl.concat(parts), keep=["a", "b"], emulate="y", period=60, **pumps.READING
    ).bundle
    to_a = bundle.fleet.calibrations["sensitivity"][1:, 0, 0] * bundle.virtual[0].deviation
    np.testing.assert_allclose(to_a, [1.0, 0.2, 0.5], atol=0.1)


def test_angles_counters_and_states_serve_in_a_fleet(tmp_path):
    (sheet := tmp_path / "sheet.csv").write_text(
        "name,kind\nvane,angle\nheading,angle\nenergy,counter\nfast,state\n"
    )
    speed, valve = pl.col("pump_speed"), pl.col("valve_position")
    table = small(rows=1200).select(
        "time",
        "asset",
        speed,
        vane=valve * 7 % 360,
        heading=(valve * 7 + 100) % 360,
        energy=pl.when(pl.col("asset") != "pump-1").then(speed.cum_sum().over("asset") / 60),
        fast=(speed > 2100).cast(float),
    )
    options = {"keep": ["vane", "pump_speed"], "emulate": ["heading", "fast"], "sheet": sheet}
    old = softgauge.train(table, **options, **pumps.READING).bundle
    for bundle in (old, softgauge.train(table, previous=old, **pumps.READING).bundle):
        values = replay(bundle, pumps.unplugged(table, bundle)).values
        turned = values[:, pumps.column(bundle, "heading")] - table["heading"].to_numpy()
        assert np.sqrt(np.mean(((turned + 180) % 360 - 180) ** 2)) < 5
        assert (values[:, pumps.column(bundle, "fast")] == table["fast"].to_numpy()).mean() > 0.9


def test_assets_with_no_sensor_in_common_keep_their_own():
    first, second = small(2).partition_by("asset")
    parts = first.select("time", "asset", "^ambient.*$"), second.drop("^ambient.*$")
    table = pl.concat(parts, how="diagonal")
    bundle = softgauge.train(table, **pumps.READING).bundle
    values = replay(bundle, pumps.unplugged(table, bundle)).values
    assert np.isfinite(values).sum(axis=1).tolist() == [2] * 400 + [7] * 400


def test_an_asset_that_is_left_without_sensors_is_named():
    first, second = small(2).partition_by("asset")
    table = pl.concat((first.select("time", "asset", "^ambient.*$"), second), how="diagonal")
    with pytest.raises(InputError, match='asset "pump-0": all its sensors are ignored'):
        softgauge.train(table, ignore="ambient*", **pumps.READING)
