"""The refined choice: FAC2T's representatives, improved by their error on later rows."""

import numpy as np

from trainer.examples import Examples
from trainer.inputs import Layout, features, filled
from trainer.methods.fit import Choice
from trainer.regression.timeline import Outlook, Timeline
from trainer.request import Request
from trainer.selection.blocks import block_grams, correlation
from trainer.selection.curves import free_curved
from trainer.selection.fac2t import cluster_sensors
from trainer.selection.pca import starting_count
from trainer.selection.representatives import representatives
from trainer.selection.search import Search
from trainer.selection.sweep import Sweep

OUTLOOK = Outlook(forgetting=6, wander=50)
ORIGINS = (8, 10, 12, 14, 16, 18)
SPANS = (6, 60)  # periods
HARMONICS = (1, 2)
PENALTY = 0.01
# A bend in each channel stands in for what the networks can do. It is small, so that the penalty
# falls harder on it: bends extrapolate badly.
BEND = 0.3
# The real model, with its networks and more rows, does better than the search's, and is checked.
OPTIMISM = 1.1
GAPPY = 0.05  # share of rows in which a sensor was not measured
MOST_ROWS = 100_000
WIDE = 160  # beyond this many channels the search sees only present values, on half the folds
# Matrix entries that swaps may touch in all: a bound on time that is the same on any machine.
EFFORT = 1.5e10
CURVE_POINTS = 40


def choose(examples: Examples, request: Request, dynamic: bool, rng: np.random.Generator) -> Choice:
    """`dynamic` says that the model will have a memory, a clock and curves."""
    count, width = len(examples.sensors), len(examples.owners)
    channels = filled(examples.channels, rng)
    stride = len(channels) // MOST_ROWS + 1
    grams = block_grams(channels[::stride, :count])
    clusters = request.count or starting_count(grams.sum(axis=0))
    labels = cluster_sensors(grams, clusters, rng, extended=True)
    if not (~request.kept & ~request.emulated).any() or request.count == count:
        return Choice(request.sensors(~request.emulated), labels, {})
    leaders = representatives(correlation(grams.sum(axis=0)), labels)

    rich = dynamic and width <= WIDE
    table, owners, targets = _table(examples, channels, rich, stride, rng)
    origins = ORIGINS if width <= WIDE else ORIGINS[::2]
    sweep = Sweep(
        *Timeline(table).folds(origins, OUTLOOK),
        units=[np.flatnonzero(np.isin(owners, unit)) for unit in request.units],
        shared=np.flatnonzero(owners < 0),
        targets=targets,
        # The penalty biases an estimate by about its own size, which a tolerance must dwarf.
        penalty=PENALTY
        if request.count
        else float(np.clip(request.allowed.min() / 30, 1e-5, PENALTY)),
    )
    patience = int(EFFORT / (len(origins) * (table.shape[1] + width) ** 2))
    search = Search(sweep, request, examples.owners, OPTIMISM * request.allowed, patience)
    everything_or_nothing = np.full(len(request.units), request.count is None)
    chosen = search.best([request.units_of(leaders), everything_or_nothing])
    if dynamic and request.count is None:
        sweep.choose(chosen)
        rows = table[:, [np.arange(width), targets]]
        chosen = free_curved(sweep, request, rows, examples.owners, OPTIMISM * request.allowed)
    return Choice(request.sensors(chosen), labels, search.curve(chosen, CURVE_POINTS))


def _table(
    examples: Examples, channels: np.ndarray, rich: bool, stride: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows in time order; each input column's sensor, or -1; and each channel's target column."""
    width = len(examples.owners)
    unmeasured = 1 - examples.true.mean(axis=0)[examples.owners]
    gappy = np.flatnonzero(unmeasured > GAPPY)
    if gappy.size:
        # Gaps were filled from sensors that may go, which would make a gappy one look a fine input.
        trust = (1 - 2 * unmeasured).clip(0).astype(np.float32)
        channels = np.where(np.isnan(examples.channels), trust * channels, channels)
    layout = Layout.suited(examples, SPANS, HARMONICS) if rich else Layout()
    parts = [features(examples, channels, layout, stride)]
    owners = [*[examples.owners] * (1 + len(layout.spans)), np.full(2 * len(layout.harmonics), -1)]
    if rich:
        parts.append(BEND * np.abs(parts[0][:, :width]))
        owners.append(examples.owners)
    targets = np.arange(width)
    if gappy.size:
        targets[gappy] = sum(map(len, owners)) + np.arange(len(gappy))
        measured = examples.targets(np.arange(len(examples.sensors)), slice(None, None, stride))
        parts.append(filled(measured, rng)[:, gappy])
    return (
        np.hstack(parts)[examples.learnable(slice(None), stride)],
        np.concatenate(owners),
        targets,
    )
