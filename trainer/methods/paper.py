"""The FAC2T paper's pipeline: PCA, clusters, representatives, a regressor, and a growing count."""

from importlib import import_module

import numpy as np

from edge.engine.runtime import Model
from edge.errors import InputError
from trainer.dataset.options import Options
from trainer.examples import HELD_OUT, Examples
from trainer.export.tflite import Graph
from trainer.inputs import Layout, filled
from trainer.methods.fit import Choice, Fit, errors_of, floor_of, rms, sample_of
from trainer.progress import Progress
from trainer.request import Request
from trainer.selection.blocks import block_grams, correlation
from trainer.selection.fac2t import cluster_sensors
from trainer.selection.pca import starting_count
from trainer.selection.representatives import representatives


def choose(
    examples: Examples, request: Request, options: Options, progress: Progress
) -> tuple[Choice, Fit]:
    if len(request.units) < len(examples.sensors):
        raise InputError(
            "--method paper chooses single sensors, and the sheet groups some as devices"
        )
    rng = np.random.default_rng(options.seed)
    free = np.flatnonzero(~request.kept & ~request.emulated)
    kept = np.flatnonzero(request.kept)
    grams = block_grams(filled(examples.channels[~examples.later])[:, free]) if free.size else None
    if request.count is not None:
        count = request.count - len(kept)
    elif grams is None:
        count = 0
    else:
        count = max(min(starting_count(grams.sum(axis=0)), len(free) - 1), 1)

    curve: dict[int, float] = {}
    while True:
        progress(f"Trying {count + len(kept)} physical sensors")
        labels, physical = np.arange(len(examples.sensors)) + len(free), kept
        if grams is not None and count:
            labels[free] = cluster_sensors(grams, count, rng)
            chosen = representatives(correlation(grams.sum(axis=0)), labels[free])
            physical = np.union1d(kept, free[chosen])
        virtual = examples.others(physical)
        fitted = fit(examples, physical, virtual, options)
        errors = rms(fitted.errors)
        if np.isfinite(errors).any():
            curve[len(physical)] = float(np.nanmean(errors))
        missed = int((~(errors <= request.allowed[virtual]) & ~request.emulated[virtual]).sum())
        if request.count is not None or not missed:
            return Choice(physical, labels, curve), fitted
        # The paper adds one at a time, which trains a network for nearly every count.
        count += max(1, missed // 2)


def fit(examples: Examples, physical: np.ndarray, virtual: np.ndarray, options: Options) -> Fit:
    """Learns from the earlier rows, whose last part says when to stop."""
    x = filled(examples.channels.take(examples.columns(physical), axis=1))
    later = np.flatnonzero(examples.later)
    if virtual.size:
        y = examples.targets(virtual)
        learning = examples.position < (1 - HELD_OUT) * 0.9
        stopping = ~learning & ~examples.later
        regressor = import_module(f"trainer.regression.{options.regressor}")
        model = regressor.fit(x[learning], y[learning], x[stopping], y[stopping], options.seed)
    else:
        # A bundle that only monitors still has a model, so that every bundle has the same files.
        graph = Graph(x.shape[1])
        model = graph.finish(graph.dense(graph.input, np.zeros((x.shape[1], 1)), 0))
    errors = errors_of(examples, virtual, later, Model(model)(x[later]))
    floor = floor_of(examples, virtual, np.arange(len(x)), model, x)
    return Fit(virtual, Layout(), model, model, later, errors, sample_of(x), floor)
