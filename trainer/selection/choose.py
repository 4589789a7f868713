"""Chooses the physical sensors, which stay plugged in, by the error of estimating the others.

1. PCA gives a number of clusters, and FAC2T (ant colony clustering) a representative of each.
2. A stepwise search improves on those, scoring each choice by a cross-validated ridge model.
   It keeps spares from those clusters, against which the gateway can check the main inputs. A wide
   table is first searched in groups of clusters.
3. Backward elimination drops sensors that depend on the others only nonlinearly.

Shapes: N sensors, D devices (groups of sensors that are unplugged together) and C channels
(a z-score for each sensor, or a sine and a cosine for an angle).
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from trainer.dataset.constraints import Constraints
from trainer.dataset.features import FeatureSet
from trainer.dataset.imputation import impute, moments
from trainer.dataset.options import Options
from trainer.dataset.prepare import Dataset
from trainer.dataset.tuning import SearchSettings
from trainer.regression.cross_validation import BlockMoments
from trainer.selection.fac2t import cluster_sensors, representatives
from trainer.selection.groups import merge_clusters
from trainer.selection.kmeans import kmeans
from trainer.selection.nonlinear import eliminate_nonlinear
from trainer.selection.pca import block_grams, component_count, correlation
from trainer.selection.spares import SpareFinder
from trainer.selection.stepwise import StepwiseSearch
from trainer.selection.sweep import Sweep

CURVE_POINTS = 40  # enough for the report's chart


@dataclass(frozen=True)
class Selection:
    """The sensors that stay physical, and what was learnt in choosing them."""

    physical: np.ndarray  # indices of the dataset's sensors, in rising order
    clusters: np.ndarray  # [N] FAC2T's label for each sensor
    curve: dict[int, float]  # by number kept: the others' mean RMS error, in standard deviations
    spares: dict[int, int] = field(default_factory=dict)  # by device: the sensor that it checks
    # If all stay: tolerances, in each sensor's unit, at which some could go.
    would_free: dict[int, float] = field(default_factory=dict)
    # By physical sensor: the multiple of all the tolerances at which it is expected to go too.
    frees_at: dict[int, float] = field(default_factory=dict)


class Chooser:
    """Proposes choices, which the final model has yet to be validated on.

    Errors and limits are [N] RMS errors of the search's ridge model, in standard deviations.
    """

    def __init__(self, dataset: Dataset, constraints: Constraints, options: Options) -> None:
        self._dataset, self._constraints, self._settings = dataset, constraints, options.search
        self._rng = np.random.default_rng(options.seed)
        # The search imitates the final model. Only "ann" has moving averages and nonlinear terms.
        self._hybrid = options.regressor == "ann"
        self._wide = len(dataset.owners) > options.search.max_dynamic_channels
        self._channels = impute(dataset.channels, self._rng)
        self._stride = len(self._channels) // options.search.max_rows + 1
        grams = block_grams(self._channels[:: self._stride, : len(dataset.sensors)])
        self._correlation = correlation(grams.sum(axis=0))
        self._clusters = _cluster(grams, constraints.count, self._rng, options)
        self.finder = None
        if options.spares and constraints.count is None and constraints.free.any():
            covariance, settings = moments(dataset.channels)[1], options.search.spares
            self.finder = SpareFinder(
                covariance, dataset.owners, self._clusters, constraints, settings
            )

    def proposals(self) -> Iterator[Selection]:
        """The best choice of the wanted count, or else the cheapest at each tolerance factor."""
        constraints, clusters, settings = self._constraints, self._clusters, self._settings
        start = constraints.devices_with(representatives(self._correlation, clusters))
        if not constraints.free.any() or constraints.count == len(clusters):
            yield Selection(constraints.sensors_on(~constraints.emulated), clusters, {})
        elif not settings.stepwise:
            chosen = start & constraints.free | constraints.kept
            yield Selection(constraints.sensors_on(chosen), clusters, {})
        else:
            for factor in settings.tolerance_factors[: 1 if self._wide else None]:
                search, chosen = self._searched(factor * constraints.scaled_tolerances, start)
                spares, curve = search.spares(chosen), search.curve(chosen, CURVE_POINTS)
                yield Selection(constraints.sensors_on(chosen), clusters, curve, spares)

    def easiest(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The sensors of up to `count` devices that are estimated best, and the errors then."""
        tolerances = self._constraints.scaled_tolerances
        search = self._search(self._sweep(), tolerances, 0)
        chosen = search.without_easiest(count)
        return self._constraints.sensors_on(~chosen), search.errors(chosen)

    def frees_at(self, selection: Selection) -> dict[int, float]:
        """The value of `Selection.frees_at`. Spares stay."""
        constraints = self._constraints
        if not constraints.free.any():
            return {}
        search = self._search(self._sweep(), constraints.scaled_tolerances, 0)
        chosen = constraints.devices_with(selection.physical)
        spares = np.isin(range(len(chosen)), list(selection.spares))
        ratios = search.elimination_ratios(chosen, spares, CURVE_POINTS)[constraints.device_of]
        return {sensor: ratio for sensor, ratio in enumerate(ratios.tolist()) if ratio < np.inf}

    def _searched(self, limits: np.ndarray, start: np.ndarray) -> tuple[StepwiseSearch, np.ndarray]:
        """A finished search, and the devices [D] that it keeps."""
        by_tolerance, max_updates = self._constraints.count is None, self._settings.max_updates
        starts = [start, np.full(len(start), by_tolerance)]
        if self._wide and by_tolerance:
            # Swaps are the slow part of a search, and are left to the groups.
            starts, max_updates = [self._best_by_group(limits, start)], 0
        search = self._search(self._sweep(), limits, max_updates)
        chosen = search.best(starts, self.finder)
        if self._hybrid and by_tolerance:
            search.sweep.choose(chosen)
            table, _, targets = self._design
            chosen = eliminate_nonlinear(
                search, table, targets, self._dataset.owners, self._settings
            )
        return search, chosen

    def _best_by_group(self, limits: np.ndarray, start: np.ndarray) -> np.ndarray:
        """[D] the devices kept when each group of related sensors is searched on its own."""
        constraints, owners, settings = self._constraints, self._dataset.owners, self._settings
        groups = merge_clusters(self._correlation, self._clusters, settings.group_sensors)
        groups = groups[[device[0] for device in constraints.devices]]
        chosen = np.zeros(len(start), bool)
        for group in np.unique(groups):
            devices = groups == group
            sensors = constraints.sensors_on(devices)
            search = StepwiseSearch(
                self._sweep(devices),
                constraints.only(devices),
                sensors.searchsorted(owners[np.isin(owners, sensors)]),
                limits[sensors],
                settings.max_updates * devices.mean() ** 2,
                settings,
            )
            chosen[devices] = search.best([start[devices]], None)
        return chosen

    def _search(self, sweep: Sweep, limits: np.ndarray, max_updates: float) -> StepwiseSearch:
        owners = self._dataset.owners
        return StepwiseSearch(sweep, self._constraints, owners, limits, max_updates, self._settings)

    def _sweep(self, devices: np.ndarray | slice = slice(None)) -> Sweep:
        """A regression among the sensors of some devices, none of which is chosen yet."""
        constraints, (_, owners, targets) = self._constraints, self._design
        members = [constraints.devices[d] for d in np.arange(len(constraints.devices))[devices]]
        sensors = np.concatenate(members)
        targets = targets[np.isin(self._dataset.owners, sensors)]
        inputs = np.flatnonzero(np.isin(owners, sensors) | (owners < 0))
        columns, penalty = np.union1d(inputs, targets), self._settings.penalty
        if constraints.count is None:
            # The penalty biases an estimate by about its own size, so must be far below tolerances.
            penalty = float(np.clip(constraints.scaled_tolerances.min() / 30, 1e-5, penalty))
        training, validation = (m.take(columns, 1).take(columns, 2) for m in self._folds)
        return Sweep(
            training,
            validation,
            devices=[np.flatnonzero(np.isin(owners[inputs], device)) for device in members],
            shared=np.flatnonzero(owners[inputs] < 0),
            targets=columns.searchsorted(targets),
            penalty=penalty,
        )

    @cached_property
    def _design(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        dynamic = self._hybrid and not self._wide
        return _design_matrix(
            self._dataset, self._channels, dynamic, self._stride, self._settings, self._rng
        )

    @cached_property
    def _folds(self) -> tuple[np.ndarray, np.ndarray]:
        origins = self._settings.origins[:: 2 if self._wide else 1]
        return BlockMoments(self._design[0]).folds(origins, self._settings.prior)


def _cluster(
    grams: np.ndarray, count: int | None, rng: np.random.Generator, options: Options
) -> np.ndarray:
    """Each sensor's cluster. Without a `count` of clusters, PCA gives one."""
    gram = grams.sum(axis=0)
    count = count or component_count(gram, options.fac2t.explained_variance)
    if options.search.clustering == "random":
        return rng.permutation(len(gram)) % count
    if options.search.clustering == "kmeans":
        return kmeans(np.abs(gram)[None], count, rng)[0]
    return cluster_sensors(grams, count, rng, extended=True, settings=options.fac2t)


def _design_matrix(
    dataset: Dataset,
    channels: np.ndarray,
    dynamic: bool,
    stride: int,
    settings: SearchSettings,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The design matrix, each input column's sensor, and each channel's target column.

    Rows are in time order. Time-of-day columns belong to no sensor, which is given as -1.
    """
    width = len(dataset.owners)
    missing_share = 1 - dataset.measured.mean(axis=0)[dataset.owners]
    sparse = np.flatnonzero(missing_share > settings.max_missing_share)
    if sparse.size:
        # Gaps were imputed from sensors that may be unplugged, which would make a sparse sensor
        # look a better input than it is. So imputed inputs are shrunk towards the mean.
        shrinkage = (1 - 2 * missing_share).clip(0).astype(np.float32)
        channels = np.where(np.isnan(dataset.channels), shrinkage * channels, channels)
    features = FeatureSet()
    if dynamic:
        features = FeatureSet.supported_by(dataset, settings.ewma_spans, settings.harmonics)
    rows = dataset.usable_rows(slice(None), stride)
    parts = [features.compute(dataset, channels, rows * stride)]
    owners = [dataset.owners] * (1 + len(features.ewma_spans))
    owners.append(np.full(2 * len(features.harmonics), -1))
    if dynamic:
        parts.append(settings.absolute_value_scale * np.abs(parts[0][:, :width]))
        owners.append(dataset.owners)
    targets = np.arange(width)
    if sparse.size:
        targets[sparse] = sum(map(len, owners)) + np.arange(len(sparse))
        measured = dataset.targets(np.arange(len(dataset.sensors)), slice(None, None, stride))
        parts.append(impute(measured, rng)[np.ix_(rows, sparse)])
    return np.hstack(parts), np.concatenate(owners), targets
