"""Chooses the physical sensors, which stay plugged in, by the error of estimating the others.

1. PCA gives a number of clusters, and FAC2T (ant colony clustering) a representative of each.
2. A stepwise search improves on those, scoring each choice by a cross-validated ridge model.
   It keeps spares, against which the gateway can check the inputs that matter most.
3. Backward elimination drops sensors that depend on the others only nonlinearly, such as a square
   or a product. Neural networks are too slow to try on every candidate, so this step uses ridge
   regression on hinge functions max(z - knot, 0) and pairwise products.

Shapes: T rows, N sensors, D devices (groups of sensors that are unplugged together) and C channels
(a z-score for each sensor, or a sine and a cosine for an angle).
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from trainer.dataset.constraints import Constraints
from trainer.dataset.features import FeatureSet
from trainer.dataset.imputation import impute, moments
from trainer.dataset.options import Options
from trainer.dataset.prepare import Dataset
from trainer.dataset.tuning import SearchSettings
from trainer.regression.cross_validation import BlockMoments
from trainer.selection.fac2t import cluster_sensors, representatives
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


def choose_sensors(dataset: Dataset, constraints: Constraints, options: Options) -> Selection:
    """The choice is a proposal: the final model has yet to be validated on it."""
    settings, rng = options.search, np.random.default_rng(options.seed)
    count, width = len(dataset.sensors), len(dataset.owners)
    channels = impute(dataset.channels, rng)
    stride = len(channels) // settings.max_rows + 1
    grams = block_grams(channels[::stride, :count])
    gram = grams.sum(axis=0)
    cluster_count = constraints.count or component_count(gram, options.fac2t.explained_variance)
    clusters = cluster_sensors(grams, cluster_count, rng, extended=True, settings=options.fac2t)
    if not constraints.free.any() or constraints.count == count:
        return Selection(constraints.sensors_on(~constraints.emulated), clusters, {})
    start = constraints.devices_with(representatives(correlation(gram), clusters))
    if not settings.stepwise:
        chosen = start & constraints.free | constraints.kept
        return Selection(constraints.sensors_on(chosen), clusters, {})

    # The search imitates the final model, and only "ann" has moving averages and nonlinear terms.
    hybrid, narrow = options.regressor == "ann", width <= settings.max_dynamic_channels
    table, owners, targets = _design(dataset, channels, hybrid and narrow, stride, settings, rng)
    origins = settings.origins if narrow else settings.origins[::2]
    penalty = settings.penalty
    if constraints.count is None:
        # The penalty biases an estimate by about its own size, so it stays far below any tolerance.
        penalty = float(np.clip(constraints.scaled_tolerances.min() / 30, 1e-5, penalty))
    sweep = Sweep(
        *BlockMoments(table).folds(origins, settings.prior),
        devices=[np.flatnonzero(np.isin(owners, device)) for device in constraints.devices],
        shared=np.flatnonzero(owners < 0),
        targets=targets,
        penalty=penalty,
    )
    max_changes = int(settings.max_updates / (len(origins) * (table.shape[1] + width) ** 2))
    search = StepwiseSearch(sweep, constraints, dataset.owners, max_changes, settings)
    all_or_none = np.full(len(constraints.devices), constraints.count is None)
    chosen = search.best(
        [start, all_or_none], spare_finder(dataset, constraints, clusters, options)
    )
    if hybrid and constraints.count is None:
        sweep.choose(chosen)
        rows = table[:, [np.arange(width), targets]]
        chosen = _eliminate_nonlinear(
            sweep, constraints, rows, dataset.owners, search.lacks_spares, settings
        )
    spares = search.spares(chosen)
    curve = search.curve(chosen, CURVE_POINTS)
    return Selection(constraints.sensors_on(chosen), clusters, curve, spares)


def spare_finder(
    dataset: Dataset, constraints: Constraints, clusters: np.ndarray, options: Options
) -> SpareFinder | None:
    """None if the user wants no spares, or has fixed the number of sensors or all their roles."""
    if not options.spares or constraints.count is not None or not constraints.free.any():
        return None
    _, covariance = moments(dataset.channels)
    return SpareFinder(covariance, dataset.owners, clusters, constraints, options.search.spares)


def _design(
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
    parts = [features.compute(dataset, channels, stride)]
    owners = [dataset.owners] * (1 + len(features.ewma_spans))
    owners.append(np.full(2 * len(features.harmonics), -1))
    if dynamic:
        parts.append(settings.absolute_value_scale * np.abs(parts[0][:, :width]))
        owners.append(dataset.owners)
    targets = np.arange(width)
    if sparse.size:
        targets[sparse] = sum(map(len, owners)) + np.arange(len(sparse))
        measured = dataset.targets(np.arange(len(dataset.sensors)), slice(None, None, stride))
        parts.append(impute(measured, rng)[:, sparse])
    table = np.hstack(parts)[dataset.usable_rows(slice(None), stride)]
    return table, np.concatenate(owners), targets


def _eliminate_nonlinear(
    sweep: Sweep,
    constraints: Constraints,
    rows: np.ndarray,
    owners: np.ndarray,
    lacks_spares: Callable[[], bool],
    settings: SearchSettings,
) -> np.ndarray:
    """The mask [D] `sweep.chosen`, without the devices that a nonlinear model can replace.

    `rows` [T, 2, C] are the channels as inputs and as targets, and `owners` [C] their sensors.
    """
    devices = constraints.device_of[owners]
    inputs = np.flatnonzero(sweep.chosen[devices])
    if len(inputs) > settings.max_nonlinear_channels:
        return sweep.chosen.copy()
    z, targets = rows[:: len(rows) // settings.max_nonlinear_rows + 1].swapaxes(0, 1)
    knots = np.array(settings.hinge_knots)
    first, second = inputs[np.array(np.triu_indices(len(inputs)))]
    hinges = np.maximum(z[:, inputs, None] - knots, 0).reshape(len(z), -1)
    table = np.hstack((z[:, inputs], hinges, z[:, first] * z[:, second], targets))
    singles = np.concatenate((inputs, inputs.repeat(len(knots))))
    # [2, features] the devices that each feature is computed from
    needs = devices[np.array([np.append(singles, first), np.append(singles, second)])]
    moments = BlockMoments(table)
    training, validation = moments.folds(settings.nonlinear_origins, settings.nonlinear_prior)
    outputs = np.arange(needs.shape[1], table.shape[1])
    limits = (settings.tolerance_slack * constraints.scaled_tolerances)[owners] ** 2

    def worst_ratio(device: int, linear_errors: np.ndarray) -> float:
        """The worst squared error / limit without this device, using the better of both models."""
        chosen = sweep.chosen & (np.arange(len(sweep.chosen)) != device)
        used = np.flatnonzero(chosen[needs].all(axis=0))
        xx, xy = np.s_[:, used[:, None], used], np.s_[:, used[:, None], outputs]
        penalty = settings.nonlinear_penalty * np.eye(len(used))
        weights = np.linalg.solve(training[xx] + penalty, training[xy])
        change = (weights * (validation[xx] @ weights - 2 * validation[xy])).sum(axis=1)
        errors = (validation[:, outputs, outputs] + change).mean(axis=0)
        return float((np.minimum(errors, linear_errors) / limits)[~chosen[devices]].max())

    staying = constraints.kept.copy()
    while sweep.chosen.sum() > 1 and (removable := sweep.chosen & ~staying).any():
        candidates = np.flatnonzero(removable).tolist()
        ratios = list(map(worst_ratio, candidates, sweep.neighbours(removable).mean(axis=0)))
        if min(ratios) > 1:
            break
        device = candidates[int(np.argmin(ratios))]
        sweep.toggle(device)
        if lacks_spares():
            sweep.toggle(device)
            staying[device] = True
    return sweep.chosen.copy()
