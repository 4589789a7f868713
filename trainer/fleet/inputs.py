"""Chooses the inputs of a fleet's shared model: the sensors that stay physical in every asset.

The usual search is run on all the sampled assets together, with their offsets and gains taken out.
Where machines differ in how their sensors are related, that makes every sensor look necessary. So
it is also run on a few single assets. Each proposal is then tried on several assets, each with its
own correction, and the one that leaves the least cost plugged in is taken.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from edge.errors import InputError
from trainer.dataset.constraints import Constraints, resolve
from trainer.dataset.options import Options
from trainer.dataset.prepare import Dataset, prepare
from trainer.fleet.correction import fit_correction
from trainer.fleet.member import decide
from trainer.fleet.sample import aligned
from trainer.fleet.shared import shared_model, typical_histories, validation_fit
from trainer.fleet.workers import Workers
from trainer.history.table import History, Note
from trainer.methods import paper, refined
from trainer.selection.choose import Selection


class _Proposal(NamedTuple):
    """The result of a search among some of the fleet's sensors."""

    selection: Selection
    sensors: np.ndarray  # the fleet's index of each sensor that was searched
    spares: dict[int, int]  # by the fleet's index of a spare sensor, that of the one it checks


def choose_inputs(
    sample: Dataset, constraints: Constraints, options: Options, workers: Workers
) -> Selection:
    """`physical` holds the inputs. The clusters and the curve are those of all assets together."""
    quicker = replace(options.model, max_rows=options.fleet.trial_rows)
    options, everything = replace(options, model=quicker), len(sample.sensors)
    open_choice = constraints.free.any() and constraints.count != everything
    singles = typical_histories(sample, options.fleet.searched_assets if open_choice else 0)
    pooled, *others = workers.map(partial(_search, sample, options), [None, *singles])
    selections = {pooled.selection.physical.tobytes(): pooled.selection}
    for proposal in filter(None, others):
        unsearched = np.setdiff1d(pooled.selection.physical, proposal.sensors)
        wanted = np.union1d(proposal.sensors[proposal.selection.physical], unsearched)
        devices = (constraints.devices_with(wanted) | constraints.kept) & ~constraints.emulated
        physical = constraints.sensors_on(devices)
        if physical.size and constraints.count in (None, len(physical)):
            spares = {int(constraints.device_of[s]): of for s, of in proposal.spares.items()}
            selection = replace(pooled.selection, physical=physical, spares=spares, would_free={})
            selections.setdefault(physical.tobytes(), selection)
    candidates = list(selections.values())
    if len(candidates) == 1:
        return candidates[0]
    trials = workers.map(partial(_trial, sample, options), [each.physical for each in candidates])
    losses = list(trials)
    return candidates[losses.index(min(losses))]


def _search(sample: Dataset, options: Options, single: History | None) -> _Proposal | None:
    """The search of one asset, or of all. None if that asset cannot meet the options alone."""
    dataset: Dataset
    if single is None:
        dataset, sensors = aligned(sample), np.arange(len(sample.sensors))
        constraints = resolve(dataset, options)
    else:
        sensors = np.flatnonzero(single.present[0])
        lacking = (Note(name, "", "") for name in single.names)  # so that globs still match them
        dataset = prepare(replace(single.only(sensors.tolist()), notes=(*single.notes, *lacking)))
        try:
            constraints = resolve(dataset, options)
        except InputError:
            return None
    method = paper if options.method == "paper" else refined
    selection, _ = method.select(dataset, constraints, options, lambda step: None)
    spares = {
        int(sensors[constraints.devices[device][0]]): int(sensors[checked])
        for device, checked in selection.spares.items()
    }
    return _Proposal(selection, sensors, spares)


def _trial(sample: Dataset, options: Options, inputs: np.ndarray) -> tuple[float, float]:
    """The cost that stays plugged in, if that is open; then the mean of (error / tolerance)^2."""
    shared = shared_model(sample, inputs, validation_fit(sample, inputs, options)[0])
    cost, ratios = 0.0, [0.0]
    for history in typical_histories(sample, options.fleet.typical_assets):
        dataset = shared.dataset(history)
        decision = decide(dataset, fit_correction(dataset, shared, options).fit, options)
        constraints, virtual = decision.constraints, decision.virtual
        cost += constraints.cost_of(np.flatnonzero(dataset.history.present[0] & ~virtual))
        ratios += (decision.errors / constraints.scaled_tolerances)[virtual].tolist()
    return cost * (options.physical is None), float(np.nanmean(np.square(ratios)))
