"""The first half of a retraining: what to learn from, and which monitor to use.

    replay the old bundle -> leave out faults -> choose the windows -> fit or keep the monitor

The second half fits the virtual sensors, and keeps the old models that are better.
"""

from dataclasses import dataclass, replace

import numpy as np

from edge.bundle import Bundle
from edge.engine.engine import Engine
from edge.monitor.explanation import listed
from edge.monitor.model import MonitorModel
from trainer.calibration.monitor.incidents import Incident, incidents
from trainer.dataset.options import Options, Progress
from trainer.dataset.tuning import RetrainingSettings
from trainer.history.table import History
from trainer.retraining.changes import open_drift
from trainer.retraining.faults import without_faults
from trainer.retraining.findings import Comparison, Retraining, moment
from trainer.retraining.old_replay import OldReplay, only_rows, replay_with_old
from trainer.retraining.windows import (
    EVERYTHING,
    MonitorFit,
    estimates_window,
    monitor_window,
    physical_since,
)


@dataclass(frozen=True)
class Plan:
    """What a retraining has decided before it fits any virtual sensor."""

    history: History  # the rows that the virtual sensors are to be learnt from
    old_errors: np.ndarray  # [those rows, virtual sensors] reading less old estimate, or NaN
    monitor: MonitorModel
    engine: Engine  # the old bundle's, after the whole history
    findings: Retraining  # so far


def plan_retraining(
    history: History,
    old: Bundle,
    options: Options,
    fit: MonitorFit,
    cells: int,
    progress: Progress = lambda step: None,
) -> Plan:
    """`history` has true readings of `old.sensors`; with a fleet's bundle, those of one asset.

    `fit` fits a monitor, the final one to at most `cells` rows times sensors.
    """
    settings = options.retraining
    progress("Replaying the history with the old bundle, to find its faults and changes")
    cleaned = without_faults(replay_with_old(history, old), settings)
    replayed, history = cleaned.replayed, cleaned.replayed.history
    if not cleaned.learnable:
        virtual = np.isin(history.names, [sensor.name for sensor in replayed.virtual])
        history = replace(history, readings=np.where(virtual, np.nan, history.readings))
        findings = Retraining(
            Comparison("not compared"), left_out=cleaned.left_out, warnings=cleaned.warnings
        )
        return Plan(history, replayed.errors_in_units, replayed.monitor, replayed.engine, findings)

    warnings = (*_drift_warnings(replayed, settings), *cleaned.warnings)
    if warnings:
        progress(f"Warning: {warnings[0]}")
    progress("Trying which rows to learn from")
    estimates_start = estimates_window(replayed, old, options)
    monitor_start, comparison = monitor_window(replayed, old, fit, settings)
    monitor, suspected = replayed.monitor, list[Incident]()
    if comparison.verdict != "worse":
        dataset = physical_since(replayed, monitor_start)
        monitor, suspect = fit(dataset, cells)
        named = bool(old.fleet) or len(history.asset_names) > 1
        suspected += incidents(dataset, np.arange(len(replayed.physical)), suspect, named=named)

    def since(start: float) -> str | None:
        return None if start == EVERYTHING else moment(history, start)

    findings = Retraining(
        monitor=comparison,
        estimates_since=since(estimates_start),
        monitor_since=since(monitor_start),
        left_out=cleaned.left_out,
        incidents=tuple(suspected),
        warnings=warnings,
    )
    rows = history.times >= estimates_start
    return Plan(
        only_rows(history, rows), replayed.errors_in_units[rows], monitor, replayed.engine, findings
    )


def _drift_warnings(replayed: OldReplay, settings: RetrainingSettings) -> list[str]:
    history, warnings = replayed.history, []
    for asset, name in enumerate(history.asset_names):
        if not (drift := open_drift(replayed, asset, settings)):
            continue
        where = f" in {name}" * (len(history.asset_names) > 1)
        subject = f"The drift of {listed(drift.sensors, 4)}{where}"
        subject += f", open since {moment(history, drift.since)},"
        if drift.growing:
            warnings.append(
                f"{subject} is still growing. The new bundle takes it as normal, which could hide "
                "wear, fouling or a leak. Inspect the machine before you use this bundle, and "
                "retrain once the drift has stopped."
            )
        elif drift.recent:
            warnings.append(
                f"{subject} is too recent to be learnt well, or to tell whether it has stopped. "
                "Retrain again when there is more history."
            )
    return warnings
