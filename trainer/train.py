"""The training pipeline: from recorded readings (a history) to a gateway's models (a bundle)."""

from dataclasses import replace

from edge.errors import InputError
from trainer.calibration import validation
from trainer.calibration.assemble import assemble
from trainer.dataset.constraints import resolve
from trainer.dataset.options import Options, Progress
from trainer.dataset.roles import training_dataset
from trainer.dataset.threads import one_blas_thread, task_threads
from trainer.fleet.pipeline import long_enough, retrain_fleet, train_fleet
from trainer.fleet.workers import Workers
from trainer.history.fleet import FleetHistory
from trainer.history.table import History, Note
from trainer.methods import paper, refined
from trainer.report.training import Training
from trainer.retraining.carry_over import carry_over, plan_for_plant, retraining_dataset

__all__ = ["Options", "Training", "train"]

MIN_ROWS = 50  # leaves ten to measure errors on


@one_blas_thread()
def train(
    history: History | FleetHistory,
    options: Options | None = None,
    progress: Progress = lambda step: None,
    workers: Workers | None = None,
) -> Training:
    """Chooses the sensors that must stay plugged in, and fits a model that estimates the others.

    Several assets are trained as a fleet, on `workers`, which are by default this machine's cores.
    To retrain `options.previous`, read the history with `ReadOptions().for_bundle(previous)`.
    """
    options, workers = options or Options(), workers or Workers()
    old = options.previous
    fleet = FleetHistory.of(history) if isinstance(history, History) else history
    if old and old.fleet:
        return Training.of_fleet(retrain_fleet(fleet, old, options, progress, workers), options)
    if len(fleet.assets) == 1:
        return train_plant(replace(fleet.assets[0].read(), notes=fleet.notes), options, progress)
    if not old and long_enough(fleet):
        return Training.of_fleet(train_fleet(fleet, options, progress, workers), options)
    pooled = history if isinstance(history, History) else fleet.history()
    return train_plant(pooled if old else _with_common_sensors(pooled), options, progress)


def _with_common_sensors(history: History) -> History:
    """Without the sensors that some asset lacks, since a bundle that names none gives each all."""
    present = history.present[history.present.any(axis=1)]
    common = [column.all() for column in present.T]
    problem = f"no asset has {MIN_ROWS} rows"
    if not any(common):
        raise InputError(f"too few rows: {problem}, and no sensor is in all the assets")
    pairs = zip(history.names, common, strict=True)
    notes = (
        Note("", problem, "pooled into one bundle that treats all assets alike"),
        *(Note(name, "is not in every asset", "left out") for name, kept in pairs if not kept),
    )
    columns = [column for column, kept in enumerate(common) if kept]
    return replace(history.only(columns), notes=(*history.notes, *notes))


@one_blas_thread()
@task_threads()
def train_plant(
    history: History, options: Options, progress: Progress = lambda step: None
) -> Training:
    """A bundle that names no assets, and treats them all alike."""
    rows, old = len(history.times), options.previous
    if rows < MIN_ROWS:
        raise InputError(f"too few rows: the history has {rows}, and training needs {MIN_ROWS}")

    progress(f"Preparing {rows:,} rows of {len(history.sensors)} sensors")
    plan = plan_for_plant(history, old, options, progress) if old else None
    if old and plan:
        dataset, options = retraining_dataset(plan.history, old, options)
    else:
        dataset = training_dataset(history, options)
    constraints = resolve(dataset, options)

    method = paper if options.method == "paper" else refined
    selection, final_fit = method.select(dataset, constraints, options, progress)
    fit = final_fit()
    del final_fit  # it holds the samples and the earlier fits

    progress("Calibrating the bands and the monitor")
    bundles = assemble(dataset, constraints, fit, options, plan.monitor if plan else None)

    progress("Replaying the latest rows through the gateway's engine")
    searched = method is refined and bool(constraints.free.any())
    bundles, held_out = validation.measure_errors(dataset, bundles, fit, searched)
    retraining = None
    if old and plan:
        bundles, retraining = carry_over(plan, dataset, fit, bundles, old, options)
        held_out = validation.replay_held_out(dataset, bundles.validation)

    return Training.of(dataset, constraints, selection, bundles, held_out, retraining, options)
