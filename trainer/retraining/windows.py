"""Which rows to learn from: all of them, or those since one of the plant's changes.

The estimates and the monitor each get their own window. Each later window is compared with the
best so far: a trial model is fitted to either, without the last fifth of the shorter, and both are
measured on that fifth. The shorter must be clearly better to be chosen, because the longer has seen
more conditions than the latest rows can test.

After a clear step in the estimates' errors, the shorter is chosen without a trial. The earlier rows
no longer describe the plant, and would spoil the bands and the measured errors.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from edge.bundle import Bundle
from edge.monitor.model import LEVEL, Gaussian, MonitorModel
from trainer.dataset.features import FeatureSet
from trainer.dataset.imputation import impute
from trainer.dataset.options import Options
from trainer.dataset.prepare import HELD_OUT_SHARE, Dataset, prepare
from trainer.dataset.tuning import RetrainingSettings
from trainer.history.table import History
from trainer.regression.hybrid import Hybrid, Samples
from trainer.replay import readings_of, replay_batches
from trainer.retraining.changes import change_times, step_size
from trainer.retraining.findings import Comparison
from trainer.retraining.old_replay import OldReplay, only_rows

# From a dataset of the physical sensors alone, and the most cells to fit to, as `fit_monitor`.
MonitorFit = Callable[[Dataset, int], tuple[MonitorModel, np.ndarray]]

EVERYTHING = -np.inf  # the start of the longest window


class _Trial(NamedTuple):
    """How a monitor does on rows without faults."""

    rows: int
    alarms: float  # the share of the rows in which it has an episode open
    detection_limit: float  # the offset in one sensor at which it reports drift (geometric mean)


def estimates_window(replayed: OldReplay, old: Bundle, options: Options) -> float:
    """The time from which the virtual sensors are best learnt."""
    settings, history = options.retraining, replayed.history
    starts = _later_starts(replayed, replayed.errors, settings)
    if not starts:
        return EVERYTHING
    dataset, best = _dataset(history, replayed, with_virtual=True), EVERYTHING
    features = FeatureSet(old.estimators[0].ewma_spans, old.estimators[0].harmonics)
    physical = np.arange(len(replayed.physical))
    for previous, start in pairwise([EVERYTHING, *starts]):
        later = history.times >= start
        enough = dataset.measured[later].sum(axis=0) >= settings.min_readings
        if not (virtual := np.setdiff1d(np.flatnonzero(enough), physical)).size:
            break
        errors = replayed.errors[:, virtual - len(physical)]
        step = step_size(errors[(history.times >= previous) & ~later], errors[later])
        if (
            step > settings.clear_step
            or _gain(dataset, features, physical, virtual, (best, start), options)
            > settings.window_gain
        ):
            best = start
    return best


def _gain(
    dataset: Dataset,
    features: FeatureSet,
    physical: np.ndarray,
    virtual: np.ndarray,
    starts: tuple[float, float],
    options: Options,
) -> float:
    """The factor by which the errors are lower when learning from the second start."""
    rows = dataset.usable_rows(dataset.columns(physical), 1, virtual)
    times = dataset.history.times[rows]
    if np.count_nonzero(times >= starts[1]) < options.retraining.min_readings:
        return 0.0
    split = _last_fifth(times, starts[1])
    parts = [(times >= start) & (times < split) for start in starts] + [times >= split]
    taken = [rows[part][:: part.sum() // options.retraining.trial_rows + 1] for part in parts]
    wanted, places = np.unique(np.concatenate(taken), return_inverse=True)
    inputs = impute(dataset.inputs(physical))
    samples = Samples(
        features.compute(dataset, inputs, wanted),
        impute(dataset.channels[wanted]).take(dataset.columns(virtual), axis=1),
        ~np.isnan(dataset.targets(virtual, wanted)),
        inputs.shape[1],
    )
    *windows, latest = np.split(places, np.cumsum([len(each) for each in taken[:2]]))
    longer, shorter = (_squared_errors(samples[w], samples[latest], options) for w in windows)
    # Each sensor's error is taken as a multiple of its better one, so that none outweighs the rest.
    least = np.minimum(longer, shorter)
    return float(np.sqrt(np.mean(longer / least) / np.mean(shorter / least)))


def _squared_errors(learnt: Samples, latest: Samples, options: Options) -> np.ndarray:
    model = Hybrid(learnt, options.model, np.random.default_rng(options.seed))
    return np.exp(model.blend_errors(latest)).sum(axis=1).min(axis=0)


def monitor_window(
    replayed: OldReplay, old: Bundle, fit: MonitorFit, settings: RetrainingSettings
) -> tuple[float, Comparison]:
    """The time from which the monitor is best learnt, and how it then compares with the old one."""
    history = replayed.history
    # Residuals move with the weather too. That is a change only where the old monitor says so.
    signals = np.column_stack(
        (replayed.residuals, np.full(len(replayed.drift), 2 * settings.least_change))
    )
    signals *= replayed.drift[:, None]
    starts = [EVERYTHING, *_later_starts(replayed, signals, settings)]

    @cache
    def trial(start: float | None, split: float) -> _Trial:
        """Of a new monitor from `start` to `split`, or of the old one, on the rows after that."""
        model = replayed.monitor
        if start is not None:
            learnt = only_rows(history, (history.times >= start) & (history.times < split))
            model = fit(_dataset(learnt, replayed), settings.trial_cells)[0]
        return _try_monitor(model, replayed, old, split, settings)

    best, old_rows = 0, old.training.get("rows", 0) / (len(old.fleet.names) if old.fleet else 1)
    for index, start in enumerate(starts[1:], 1):
        split = _last_fifth(history.times, start)
        longer, shorter = trial(starts[best], split), trial(start, split)
        # A monitor that has seen few conditions is always the more sensitive, and alarms later.
        if np.count_nonzero(history.times >= start) < old_rows:
            shorter = shorter._replace(detection_limit=longer.detection_limit)
        margin = settings.alarm_margin + settings.alarm_rows / shorter.rows
        if _compare(shorter, longer, margin, settings).verdict == "worse":
            best = index
    # The new monitor must have seen some of what came after the next change, as the final one will.
    split = _last_fifth(history.times, starts[min(best + 1, len(starts) - 1)])
    before, after = trial(None, split), trial(starts[best], split)
    return starts[best], _compare(before, after, settings.alarm_margin, settings)


def physical_since(replayed: OldReplay, start: float) -> Dataset:
    """What a monitor learns from."""
    return _dataset(only_rows(replayed.history, replayed.history.times >= start), replayed)


def _later_starts(
    replayed: OldReplay, signals: np.ndarray, settings: RetrainingSettings
) -> list[float]:
    """The changes after which every physical sensor was read; none if the user gave the start."""
    history = replayed.history
    if not history.given_starts.isdisjoint(history.asset_names):
        return []
    read = np.isfinite(readings_of(replayed.physical, history, slice(None)))
    # A sensor that reports only changes needs no new reading.
    least = [0 if sensor.reports_changes else settings.min_checks for sensor in replayed.physical]
    times = history.times
    return [
        start
        for start in change_times(times, signals, settings)
        if (read[(times >= start) & (times < _last_fifth(times, start))].sum(axis=0) >= least).all()
    ]


def _compare(old: _Trial, new: _Trial, margin: float, settings: RetrainingSettings) -> Comparison:
    """By their alarms. Within `margin`, the new monitor is worse if it is far less sensitive."""
    if old.alarms > settings.max_error_ratio * new.alarms + margin:
        return Comparison("better", old.alarms, new.alarms)
    if new.alarms > settings.max_error_ratio * old.alarms + margin:
        return Comparison("worse", old.alarms, new.alarms)
    insensitive = new.detection_limit > settings.max_limit_ratio * old.detection_limit
    return Comparison("worse" if insensitive else "the same", old.alarms, new.alarms, insensitive)


def _try_monitor(
    model: MonitorModel,
    replayed: OldReplay,
    old: Bundle,
    since: float,
    settings: RetrainingSettings,
) -> _Trial:
    history = replayed.history
    times = np.sort(history.times)
    latest = only_rows(history, history.times >= max(since, times[-settings.trial_rows :][0]))
    bundle = replace(
        old,
        physical=replayed.physical,
        virtual=(),
        constant=(),
        estimators=(old.estimators[0].only([]),),
        monitor=model,
        fleet=None,
    )
    parts = [(r.anomaly | r.drift, r.fault, r.substituted) for r in replay_batches(bundle, latest)]
    of_plant, fault, substituted = map(np.concatenate, zip(*parts, strict=True))
    # A sensor whose readings have been left out is rightly reported as silent.
    read = np.isfinite(readings_of(replayed.physical, latest, slice(None)))
    alarms = of_plant | fault & (substituted & read).any(axis=1)

    modes = zip(model.whitening, model.autoregression, strict=True)
    precisions = np.array([Gaussian(*mode).root_precisions[LEVEL] for mode in modes])
    offsets = np.sqrt(model.count * np.exp(model.score_limits[-1])) * model.scales / precisions
    return _Trial(len(alarms), float(alarms.mean()), float(np.exp(np.log(offsets).mean())))


def _last_fifth(times: np.ndarray, start: float) -> float:
    """When the last fifth of the rows from `start` on begins."""
    return float(np.quantile(times[times >= start], 1 - HELD_OUT_SHARE, method="higher"))


def _dataset(history: History, replayed: OldReplay, with_virtual: bool = False) -> Dataset:
    """The physical sensors, on the old bundle's scales, and then perhaps the virtual ones."""
    sensors = replayed.physical + replayed.virtual * with_virtual
    columns = [history.names.index(sensor.name) for sensor in sensors]
    return prepare(history.only(columns), {sensor.name: sensor for sensor in sensors})
