import numpy as np
import polars as pl

import softgauge
from trainer.dataset.prepare import prepare
from trainer.dataset.tuning import FleetSettings
from trainer.fleet.sample import Sample, aligned, draw_sample
from trainer.fleet.workers import Workers
from trainer.history.fleet import FleetHistory


def history(lengths):
    """Asset n has an offset of 10 n and a gain of n + 1. Only the last has the sensor `rare`."""
    rng, parts = np.random.default_rng(0), []
    for number, rows in enumerate(lengths):
        level = 10 * number + (number + 1) * rng.standard_normal(rows)
        rare = rng.standard_normal(rows) if number == len(lengths) - 1 else None
        table = pl.DataFrame({"level": level, "rare": rare}).cast(pl.Float64)
        parts.append(table.with_columns(asset=pl.lit(f"m{number:02}")))
    return softgauge.read_history(pl.concat(parts), asset_column="asset", period=60)


def test_a_sample_is_bounded_and_has_every_sensor():
    settings = FleetSettings(sample_rows=1000, sample_assets=4, stretch_rows=100)
    fleet = FleetHistory.of(history([600] * 30))
    sample = draw_sample(fleet, 0, settings, Workers("threading"))
    assert np.bincount(sample.assets).tolist() == [250] * 4
    assert sample.present.any(axis=0).all()
    assert sample.times.max() == fleet.assets[0].end


def test_each_asset_has_its_own_last_fifth_held_out():
    sample = Sample.of(prepare(history([100, 1000])))
    assert np.flatnonzero(sample.held_out).tolist() == [*range(80, 100), *range(900, 1100)]


def test_aligned_assets_have_one_mean_and_one_spread():
    levels = aligned(prepare(history([500] * 3))).channels[:, 0].reshape(3, -1)
    np.testing.assert_allclose(levels.mean(axis=1), 0, atol=1e-3)
    np.testing.assert_allclose(levels.std(axis=1), 1, atol=1e-3)
