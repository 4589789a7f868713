"""What the default model learns from: the rows, and the features that are worth having."""

from dataclasses import replace

import numpy as np

from trainer.dataset.features import MIN_SPANS, FeatureSet
from trainer.dataset.imputation import impute
from trainer.dataset.prepare import HELD_OUT_SHARE, Dataset
from trainer.dataset.threads import parallel_map
from trainer.dataset.tuning import ModelSettings
from trainer.regression.cross_validation import BLOCKS
from trainer.regression.dead_time import Signals, find_delays
from trainer.regression.hybrid import Linear, Samples, sparse_outputs


def learning_samples(
    dataset: Dataset, physical: np.ndarray, virtual: np.ndarray, settings: ModelSettings
) -> tuple[FeatureSet, Samples, np.ndarray]:
    """The features, the samples in time order, and the dataset's row of each sample.

    Delays are among the features only if they lower the error. The held-out rows have no say.
    """
    inputs = impute(dataset.inputs(physical))
    rows = learning_rows(dataset, physical, virtual, settings)
    features = _feature_set(dataset, inputs.shape[1], settings)
    y = impute(dataset.channels[rows]).take(dataset.columns(virtual), axis=1)
    measured = ~np.isnan(dataset.targets(virtual, rows))
    samples = Samples(features.compute(dataset, inputs, rows), y, measured, inputs.shape[1])
    count = learning_count(dataset.held_out[rows])
    if delays := _delays(dataset, inputs, features, samples[:count], rows[:count], settings):
        delayed = replace(features, delays=delays)
        x, filled = delayed.compute_filled(dataset, inputs, rows)
        # Rows with unfilled delays would spoil the fit. The gateway widens its bands for them.
        richer, judged = replace(samples, x=x), np.flatnonzero(filled[:count])
        if filled.mean() > 1 / 2 and _improves(samples, richer, judged, settings):
            return delayed, richer[filled], rows[filled]
    return features, samples, rows


def learning_count(held_out: np.ndarray) -> int:
    """How many samples come before those on which errors are measured."""
    count = int((~held_out).sum())
    # If the held-out rows have too few or too many of the samples, as when the virtual sensors
    # were unplugged early, the last fifth of the samples is used instead.
    if not 0.6 * len(held_out) < count < 0.95 * len(held_out):
        count = round(len(held_out) * (1 - HELD_OUT_SHARE))
    return count


def _feature_set(dataset: Dataset, channels: int, settings: ModelSettings) -> FeatureSet:
    """Uses all moving-average spans if `max_features` allows; else every second, as many as fit."""
    spans, room = settings.ewma_spans, max(settings.max_features // channels - 1, 0)
    spans = spans if len(spans) <= room else spans[1::2][:room]
    return FeatureSet.supported_by(dataset, spans, settings.harmonics)


def learning_rows(
    dataset: Dataset, physical: np.ndarray, virtual: np.ndarray, settings: ModelSettings
) -> np.ndarray:
    """The rows to learn from, in time order. Thinning a long history spares the rare readings."""
    rows = dataset.usable_rows(dataset.columns(physical), 1, virtual)
    stride = len(rows) // settings.max_rows + 1
    rare = virtual[dataset.reading_counts[virtual] < settings.rare_readings]
    spared = dataset.measured[:, rare][rows].sum(axis=1) > 0
    spared &= np.cumsum(spared) % (spared.sum() // settings.max_rows + 1) == 0
    return rows[spared | (np.arange(len(rows)) % stride == 0)]


def _delays(
    dataset: Dataset,
    inputs: np.ndarray,
    features: FeatureSet,
    samples: Samples,
    rows: np.ndarray,
    settings: ModelSettings,
) -> tuple[tuple[int, float], ...]:
    """The signals that the outputs follow after a dead time, each with that time in seconds."""
    search, period = settings.dead_time, dataset.history.period
    longest = min(search.longest, int(np.bincount(dataset.history.assets).max()) // MIN_SPANS)
    if not longest or len(rows) < 2 * BLOCKS or samples.x.shape[1] > settings.max_features:
        return ()
    spans = features.ewma_spans[features.ewma_spans <= search.longest_span * period] / period
    signals = Signals(inputs, spans, dataset.elapsed / period, longest)
    found: list[tuple[int, int]] = []
    for output in sparse_outputs(samples.measured, settings)[: search.max_sparse_outputs]:
        own = samples.measured[:, output]
        # With few readings, a fit to every feature would leave no error for a delay to explain.
        few = own.sum() < search.rows_per_feature * samples.x.shape[1]
        x = samples.x[own, : samples.channels if few else None]
        found += find_delays(signals, rows[own], x, samples.y[own][:, [output]], search)
    dense = samples.measured.mean(axis=0) >= 1 - settings.sparse_share
    if dense.any():
        found += find_delays(signals, rows, samples.x, samples.y[:, dense], search)
    distinct = list(dict.fromkeys(found))[: search.max_delays]
    return tuple((signal, delay * period) for signal, delay in distinct)


def _improves(plain: Samples, richer: Samples, judged: np.ndarray, settings: ModelSettings) -> bool:
    """Whether the richer features are much better for some output, and no worse on the whole.

    `judged` are the indices of the samples to compare them on.
    """
    if len(judged) < 2 * BLOCKS:
        return False
    before, after = (_linear_errors(each[judged], settings) for each in (plain, richer))
    shares = after / before
    return bool(shares.min() < settings.dead_time.error_share and np.log(shares).mean() < 0)


def _linear_errors(samples: Samples, settings: ModelSettings) -> np.ndarray:
    """Each output's squared error on the later half of the samples, in two forecasts."""

    def forecast(quarter: int) -> np.ndarray:
        start, end = (len(samples.x) * each // 4 for each in (quarter, quarter + 1))
        later = samples[start:end]
        residuals = Linear(samples[:start], settings).residuals(later)
        return (residuals**2 * later.measured).sum(axis=0, dtype=float)

    return np.sum(parallel_map(forecast, (2, 3)), axis=0) + 1e-12
