"""The refined choice: FAC2T's representatives, improved by their error on later rows."""

import numpy as np

from trainer.examples import Examples
from trainer.inputs import Layout, features, filled
from trainer.methods.fit import Choice
from trainer.regression.timeline import Outlook, Timeline
from trainer.request import Request
from trainer.selection.blocks import block_grams, correlation
from trainer.selection.fac2t import cluster_sensors
from trainer.selection.pca import starting_count
from trainer.selection.representatives import representatives
from trainer.selection.search import Search
from trainer.selection.sweep import Sweep

OUTLOOK = Outlook(forgetting=6, wander=50)
ORIGINS = (8, 10, 12, 14, 16, 18)
SPANS = (6, 60)  # periods
PENALTY = 0.01
MOST_ROWS = 100_000
# Beyond this many channels the search sees only present values, on half the folds.
WIDE = 160
# Matrix entries that swaps may touch in all: a bound on time that is the same on any machine.
EFFORT = 1.5e10
CURVE_POINTS = 40
# A bend in each channel stands in for what the networks can do. It is small, so that the penalty
# falls harder on it: bends extrapolate badly.
BEND = 0.3
# The real model, with its networks and more rows, does better than the search's, and is checked.
OPTIMISM = 1.1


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
    layout = Layout.suited(examples, SPANS, (1, 2)) if rich else Layout()
    table = features(examples, channels, layout, stride)
    shared = np.arange(width * (1 + len(layout.spans)), table.shape[1])
    owners = np.concatenate((np.tile(examples.owners, 1 + len(layout.spans)), shared * 0 - 1))
    if rich:
        table = np.hstack((table, BEND * np.abs(table[:, :width])))
        owners = np.concatenate((owners, examples.owners))
    allowed = request.tolerances / [sensor.deviation for sensor in examples.sensors]
    origins = ORIGINS if width <= WIDE else ORIGINS[::2]
    sweep = Sweep(
        *Timeline(table[examples.learnable(slice(None), stride)]).folds(origins, OUTLOOK),
        units=[np.flatnonzero(np.isin(owners, unit)) for unit in request.units],
        shared=shared,
        targets=np.arange(width),
        # The penalty biases an estimate by about its own size, which a tolerance must dwarf.
        penalty=PENALTY if request.count else float(np.clip(allowed.min() / 30, 1e-5, PENALTY)),
    )
    patience = int(EFFORT / (len(origins) * (len(owners) + width) ** 2))
    search = Search(sweep, request, examples.owners, OPTIMISM * allowed, patience)
    from_clusters = np.array([np.isin(unit, leaders).any() for unit in request.units])
    everything_or_nothing = np.full(len(request.units), request.count is None)
    chosen = search.best([from_clusters, everything_or_nothing])
    return Choice(request.sensors(chosen), labels, search.curve(chosen, CURVE_POINTS))
