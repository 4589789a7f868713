"""A sample of a fleet's rows, whose size does not depend on the number of assets."""

import hashlib
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from trainer.dataset.prepare import Dataset, prepare
from trainer.dataset.tuning import FleetSettings
from trainer.fleet.workers import Workers
from trainer.history.asset import Asset
from trainer.history.fleet import FleetHistory
from trainer.history.table import History


class Sample(Dataset):
    """A dataset of several assets, each of which has its own last fifth held out."""

    @classmethod
    def of(cls, dataset: Dataset) -> "Sample":
        return cls(**{name: getattr(dataset, name) for name in dataset.__dataclass_fields__})

    @cached_property
    def position(self) -> np.ndarray:
        """[T] each row's place in time, from 0 to 1, among the rows of its own asset."""
        assets = self.history.assets
        counts = np.bincount(assets)
        return (np.arange(len(assets)) - (counts.cumsum() - counts)[assets]) / counts[assets]


def draw_sample(
    fleet: FleetHistory, seed: int, settings: FleetSettings, workers: Workers
) -> History:
    """Stretches of the histories of some assets, which between them have every sensor."""
    rows = min(settings.sample_rows, settings.sample_cells // len(fleet.shared.sensors))
    shuffled = sorted(
        fleet.assets, key=lambda a: hashlib.sha256(f"{seed} {a.name}".encode()).digest()
    )
    chosen: dict[str, Asset] = {}
    for name in fleet.shared.names:
        owners = [asset for asset in shuffled if name in asset.sensors]
        if owners and not any(name in asset.sensors for asset in chosen.values()):
            chosen[owners[0].name] = owners[0]
    least = rows // settings.sample_assets
    for asset in shuffled[: settings.most_sample_assets]:
        if sum(min(each.frames, least) for each in chosen.values()) + least <= rows:
            chosen[asset.name] = asset
    assets = [asset for asset in fleet.assets if asset.name in chosen]
    limit = _equal_share(np.array([asset.frames for asset in assets]), rows)
    return fleet.history(workers.map(partial(_stretches, limit, settings.stretch_rows), assets))


def read_asset(asset: Asset) -> History:
    """Its history, without the readings of sensors that the sheet ignores in this asset."""
    history = asset.read()
    roles = {name: choice.role for name, choice in history.choices.items()}
    ignored = np.array([roles.get(name) == "ignore" for name in history.names])
    if ignored.any():
        return replace(history, readings=np.where(ignored, np.nan, history.readings))
    return history


def aligned(sample: Dataset) -> Sample:
    """The sample with each asset's levels shifted and scaled to those of a typical asset.

    What is left are the relations between sensors, without the machines' offsets and gains.
    """
    history, count = sample.history, len(sample.sensors)
    parts = [history.rows_of(asset) for asset in range(len(history.asset_names))]
    scores = [np.ma.masked_invalid(sample.channels[rows, :count].astype(float)) for rows in parts]
    means = np.ma.vstack([each.mean(axis=0) for each in scores]).filled(0.0)
    spreads = np.ma.masked_equal(np.ma.vstack([each.std(axis=0) for each in scores]), 0)
    gains = (np.ma.median(spreads, axis=0) / spreads).filled(1.0)
    levels = np.array([sensor.kind == "level" for sensor in sample.sensors])
    centres = np.array([sensor.mean for sensor in sample.sensors])
    readings = history.readings.copy()
    for rows, mean, gain in zip(parts, means, gains, strict=True):
        moved = centres + gain * (readings[rows] - centres - mean * sample.standard_deviations)
        readings[rows] = np.where(levels, moved, readings[rows])
    sensors = tuple(
        replace(s, min=None, max=None, non_negative=False) if s.kind == "level" else s
        for s in history.sensors
    )
    return Sample.of(prepare(replace(history, sensors=sensors, readings=readings)))


def _equal_share(lengths: np.ndarray, total: int) -> int:
    """The highest limit on each length with which they add up to no more than `total`.

    >>> _equal_share(np.array([10, 100, 200]), 110)
    50
    """
    lengths = np.sort(lengths)
    shorter = lengths.cumsum() - lengths
    return int(((total - shorter) // np.arange(len(lengths), 0, -1)).max())


def _stretches(limit: int, stretch: int, asset: Asset) -> History:
    """At most `limit` of the asset's rows, in evenly spaced runs that end with its last row."""
    history = read_asset(asset)
    if len(history.times) <= limit:
        return history
    count = max(limit // stretch, 1)
    starts = np.linspace(len(history.times) - limit // count, 0, count).astype(int)[::-1]
    rows = (starts[:, None] + np.arange(limit // count)).ravel()
    return replace(
        history,
        readings=history.readings[rows],
        times=history.times[rows],
        assets=history.assets[rows],
    )
