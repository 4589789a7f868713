"""`--method paper`: the FAC2T paper's pipeline, as published.

PCA gives a number of clusters, FAC2T (ant colony clustering of the sensors) finds them, and one
sensor of each stays physical (plugged in). A regressor estimates the others, the virtual sensors,
from the physical ones' present values. Clusters are added until every error is within tolerance.
"""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module

import numpy as np

from edge.engine.runtime import Model
from edge.errors import InputError
from trainer.dataset.constraints import Constraints
from trainer.dataset.features import FeatureSet
from trainer.dataset.imputation import impute
from trainer.dataset.options import Options, Progress
from trainer.dataset.prepare import HELD_OUT_SHARE, Dataset
from trainer.export.tflite import Graph
from trainer.regression import ann
from trainer.regression.fit import Fit, error_floor, rms, scaled_errors
from trainer.selection.choose import Selection
from trainer.selection.fac2t import cluster_sensors, representatives
from trainer.selection.pca import block_grams, component_count, correlation


def select(
    dataset: Dataset, constraints: Constraints, options: Options, progress: Progress
) -> tuple[Selection, Callable[[], Fit]]:
    """The first choice within tolerance, and a function that fits its model to all rows."""
    if len(constraints.devices) < len(dataset.sensors):
        raise InputError(
            "--method paper chooses single sensors, and the sheet groups some as devices"
        )
    rng = np.random.default_rng(options.seed)
    free = np.flatnonzero(constraints.free)
    kept = np.flatnonzero(constraints.kept)
    grams = block_grams(impute(dataset.channels[~dataset.held_out])[:, free]) if free.size else None
    if constraints.count is not None:
        count = constraints.count - len(kept)
    elif grams is None:
        count = 0
    else:
        components = component_count(grams.sum(axis=0), options.fac2t.explained_variance)
        count = max(min(components, len(free) - 1), 1)

    curve: dict[int, float] = {}
    while True:
        progress(f"Trying {count + len(kept)} physical sensors")
        labels, physical = np.arange(len(dataset.sensors)) + len(free), kept
        if grams is not None and count:
            labels[free] = cluster_sensors(grams, count, rng, settings=options.fac2t)
            chosen = representatives(correlation(grams.sum(axis=0)), labels[free])
            physical = np.union1d(kept, free[chosen])
        virtual = dataset.others(physical)
        fit, final_fit = fit_regressor(dataset, physical, virtual, options)
        errors = rms(fit.errors)
        if np.isfinite(errors).any():
            curve[len(physical)] = float(np.nanmean(errors))
        within = errors <= constraints.scaled_tolerances[virtual]
        missed = int((~within & ~constraints.emulated[virtual]).sum())
        if constraints.count is not None or not missed:
            return Selection(physical, labels, curve), final_fit
        # The paper adds one cluster at a time, which would train a network for nearly every count.
        count += max(1, missed // 2)


def fit_regressor(
    dataset: Dataset, physical: np.ndarray, virtual: np.ndarray, options: Options
) -> tuple[Fit, Callable[[], Fit]]:
    """A fit without the rows held out for validation, and a function that refits on all rows.

    The first uses the last tenth of its rows for early stopping. The second keeps its errors.
    """
    x = impute(dataset.inputs(physical))
    held_out = np.flatnonzero(dataset.held_out)
    if virtual.size:
        y = dataset.targets(virtual)
        learning = dataset.position < (1 - HELD_OUT_SHARE) * 0.9
        stopping = ~learning & ~dataset.held_out
        model, refit = _fit_with_refit(x[learning], y[learning], x[stopping], y[stopping], options)
    else:
        # With nothing to estimate, a dummy model is written, so the output has the same files.
        graph = Graph(x.shape[1])
        model = graph.finish(graph.dense(graph.input, np.zeros((x.shape[1], 1)), 0))
    errors = scaled_errors(dataset, virtual, held_out, Model(model)(x[held_out]))
    rows = np.arange(len(x))
    floor = error_floor(dataset, virtual, rows, Model(model), x)
    fit = Fit(virtual, FeatureSet(), model, model, held_out, errors, x, rows, floor)
    return fit, lambda: replace(fit, model=refit(x, y)) if virtual.size else fit


def _fit_with_refit(
    x: np.ndarray, y: np.ndarray, x_valid: np.ndarray, y_valid: np.ndarray, options: Options
) -> tuple[bytes, Callable[[np.ndarray, np.ndarray], bytes]]:
    """A model of these rows, and a function that fits other rows in the same way."""
    if options.regressor == "ann":
        return ann.fit_with_refit(x, y, x_valid, y_valid, options.seed)
    # Imported by name, so that scikit-learn, which is slow to load, is loaded only for SVR.
    regressor = import_module(f"trainer.regression.{options.regressor}")

    def fit(inputs: np.ndarray, targets: np.ndarray) -> bytes:
        return regressor.fit(inputs, targets, x_valid, y_valid, options.seed)

    return fit(x, y), fit
