"""Calibrating a fitted model: its bands, and the limits within which the gateway trusts it.

    band          see `trainer.calibration.bands`
    residual      what the other inputs do not predict of one, with cross-validated control limits
    sensitivity   how far f(x) moves when one input moves by 1
    warm-up       the mean square of f(x without its EWMAs and delays) - f(x): the variance that
                  an estimate has in addition while they are still empty

f is the model, and x and f(x) are in standard deviations.
"""

import numpy as np

from edge.batch import Batch
from edge.engine.channels import Channels
from edge.engine.parity import FAST, PRESENT, SPANS, moving_averages, residual_matrix
from edge.estimator import Estimator
from trainer.calibration.bands import fit_bands
from trainer.calibration.spots import fit_spot_weights
from trainer.calibration.stationarity import slow_shares
from trainer.dataset.imputation import DIAGONAL_LOADING, impute, moments
from trainer.dataset.prepare import HELD_OUT_SHARE, Dataset, chunks
from trainer.dataset.tuning import CalibrationSettings
from trainer.regression.fit import Fit, Predictor
from trainer.selection.evidence import sensitivities

LIMIT_CELLS = 1_000_000  # residuals that the limits are quantiles of, which bounds the memory
RELATION_CELLS = 4_000_000  # readings that each fold's relations are fitted to, for speed
TEST_ROWS = 4  # stored in the bundle, for the gateway to check its runtime with


def calibrate(
    dataset: Dataset,
    physical: np.ndarray,
    fit: Fit,
    settings: CalibrationSettings,
    shared: Estimator | None = None,
) -> Estimator:
    """Everything that the gateway needs in order to run `fit.model` on the `physical` sensors.

    An asset of a fleet takes its spot weights, and the shape of its bands, from the `shared` one.
    """
    inputs, everything = dataset.encoding(physical), impute(dataset.inputs(physical))
    # The model knows only the rows in which there was something to learn.
    known: np.ndarray = np.any(dataset.measured.take(fit.virtual, axis=1), axis=1)
    known |= not known.any()
    channels = everything if known.all() else everything[known]
    mean, whitening = _gaussian(channels)

    model = fit.runnable()
    points = fit.sample[:: len(fit.sample) // TEST_ROWS + 1]
    outputs = dataset.encoding(fit.virtual)
    columns = np.full((2, len(fit.virtual)), -1)
    columns[0] = np.arange(len(fit.virtual))
    columns[1, outputs.angles] = np.arange(len(fit.virtual), len(outputs.owners))
    if shared:
        spot_ages, spot_weights = shared.spot_ages, shared.spot_weights
    else:
        spot_ages, spot_weights = fit_spot_weights(dataset, fit, settings)
    shape = shared.log_scale_weights if shared else None
    sensitivity, history = sensitivities(dataset, physical, fit), dataset.history
    band, scale = fit_bands(
        dataset, fit, mean, whitening, sensitivity[inputs.owners], settings.bands, shape
    )
    length = max(float(np.ptp(history.times)), history.period)
    growth = history.timed * settings.ageing_rate * slow_shares(dataset)[fit.virtual]
    # A change before a sensor's last true readings was both learnt and validated.
    gapless = dataset.reading_counts[fit.virtual] == len(history.times)
    distinct = (*fit.virtual[gapless][:1], *fit.virtual[~gapless])  # one stands for all of those
    read = (history.times[dataset.measured[:, sensor]] for sensor in distinct)
    ends = (np.quantile(times, 1 - HELD_OUT_SHARE) for times in read if times.size)
    end = history.times.max()
    return Estimator(
        model=fit.model,
        input_limits=_widened_range(channels, settings.input_headroom),
        ewma_spans=fit.features.ewma_spans,
        delayed_signals=np.array([signal for signal, _ in fit.features.delays], np.intp),
        delays=np.array([seconds for _, seconds in fit.features.delays], float),
        harmonics=fit.features.harmonics,
        outputs=columns,
        band=band,
        **scale._asdict(),
        sensitivity=sensitivity,
        warm_up_variance=_warm_up_variance(model, fit, len(mean), outputs),
        ageing=growth * band**2 / length,
        ageing_period=np.array([end, settings.ageing_lengths * length, min(ends, default=end)]),
        input_range=_widened_range(channels, settings.trusted_headroom),
        input_mean=mean,
        whitening=whitening,
        residual_limits=_residual_limits(dataset, everything, known, settings),
        plausible=_plausible_range(dataset, fit.virtual, settings.implausible_ranges),
        spot_ages=spot_ages,
        spot_weights=spot_weights,
        test_features=points,
        test_outputs=model(points),
    )


def _gaussian(channels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean [C], and a matrix [C, C] that turns the centred channels into white noise."""
    mean, covariance = moments(channels)
    variances, axes = np.linalg.eigh(covariance)
    return mean, axes / np.sqrt(variances + DIAGONAL_LOADING)


def _residual_limits(
    dataset: Dataset, channels: np.ndarray, known: np.ndarray, settings: CalibrationSettings
) -> np.ndarray:
    """[2, 3, C] the usual range of the residuals, and of their EWMAs, in the `known` rows.

    Each block of time is predicted by the relations of the other blocks. Slow signals correlate by
    chance, so the residuals of a fit on its own rows are smaller than any that follow.
    """
    history, width, count = dataset.history, channels.shape[1], int(known.sum())
    edges = np.quantile(dataset.position[known], np.linspace(0, 1, settings.residual_folds + 1))
    folds = edges[1:-1].searchsorted(dataset.position)
    sample = np.flatnonzero(known)[:: count * width // RELATION_CELLS + 1]
    relations = []
    for fold in range(settings.residual_folds):
        others = sample[folds[sample] != fold]
        mean, whitening = _gaussian(channels[others if others.size else sample])
        relations.append((mean, residual_matrix(whitening)[0]))

    state, kept = np.zeros((len(history.asset_names), len(SPANS), width)), []
    stride = count * width // LIMIT_CELLS + 1
    for rows in chunks(*channels.shape):
        present, periods = channels[rows].astype(float), dataset.elapsed[rows] / history.period
        for fold, (mean, matrix) in enumerate(relations):
            inside = folds[rows] == fold
            present[inside] = (present[inside] - mean) @ matrix
        residuals = moving_averages(Batch(history.assets[rows]), state, periods, present)
        kept.append(residuals[known[rows]][::stride].astype(np.float32))
    residuals, tail = np.concatenate(kept), settings.residual_tail
    low, high = np.quantile(residuals, [tail, 1 - tail], axis=0)
    deviations = _later_deviations(np.sqrt(np.square(residuals).mean(axis=0)), count)
    least = np.array(settings.least_deviations)[:, None] * deviations
    return np.array((np.minimum(low, -least), np.maximum(high, least)))


def _later_deviations(deviations: np.ndarray, rows: int) -> np.ndarray:
    """[3, C] the RMS of the residuals and their EWMAs on later rows, from those of a history.

    A history holds too few independent values of a slow signal to show its range. But if a residual
    has the correlation time t, its EWMA of span s has the share t / (t + s) of its variance. So the
    fast EWMA gives t. The history's own mean is uncertain too, by 2 t / rows of that variance.
    """
    fast = np.minimum((deviations[FAST] / (deviations[PRESENT] + 1e-9)) ** 2, 0.999)
    time = SPANS[FAST] * fast / (1 - fast)
    shares = time / (time + SPANS[:, None])
    shares[PRESENT] = 1
    return deviations[PRESENT] * np.sqrt(shares + np.minimum(2 * time / rows, 1))


def _warm_up_variance(model: Predictor, fit: Fit, channels: int, outputs: Channels) -> np.ndarray:
    """[spans + delays, virtual sensors]. They are zeroed from the longest, which fills last."""
    spans, delays = fit.features.ewma_spans, [seconds for _, seconds in fit.features.delays]
    edges = channels + np.cumsum([0] + [channels] * len(spans) + [1] * len(delays))
    warmed_up = model(fit.sample)

    def without(parts: np.ndarray) -> np.ndarray:
        features = fit.sample.copy()
        for part in parts:
            features[:, edges[part] : edges[part + 1]] = 0
        changes = (model(features) - warmed_up)[:, : len(outputs.owners)]
        return np.bincount(outputs.owners, np.square(changes).mean(axis=0), len(outputs.mean))

    order = np.argsort([*spans, *delays])[::-1]
    totals = [without(order[:count]) for count in range(len(order) + 1)]
    variances = np.diff(np.maximum.accumulate(totals), axis=0)[order.argsort()]
    # A gap in the readings empties one delay at a time.
    for part in range(len(spans), len(order)):
        variances[part] = np.maximum(variances[part], without(np.array([part])))
    return variances


def _widened_range(channels: np.ndarray, headroom: float) -> np.ndarray:
    low, high = channels.min(axis=0).astype(float), channels.max(axis=0).astype(float)
    return np.stack((low - headroom * (high - low), high + headroom * (high - low)))


def _plausible_range(dataset: Dataset, virtual: np.ndarray, ranges: float) -> np.ndarray:
    low, high = dataset.extremes[:, virtual]
    margin = ranges * np.maximum(high - low, 1.0)
    return np.stack((low - margin, high + margin))
