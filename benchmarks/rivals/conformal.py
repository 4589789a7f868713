"""Other ways to give an estimate a 90% band, from MAPIE. Each returns [rows, 2] low and high."""

import numpy as np
from mapie.regression import ConformalizedQuantileRegressor, SplitConformalRegressor
from scipy.signal import lfilter
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression

SPANS = (3, 12, 48, 200)


def split_conformal(truth: np.ndarray, estimates: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Around the `later` estimates of a given model, from its held-out `estimates`."""
    identity = LinearRegression().fit([[0], [1]], [0, 1])
    known = np.isfinite(truth + estimates)
    conformal = SplitConformalRegressor(identity, confidence_level=0.9, prefit=True)
    conformal.conformalize(estimates[known, None], truth[known])
    return conformal.predict_interval(later[:, None])[1][:, :, 0]


def conformalised_quantiles(x: np.ndarray, y: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Gradient boosting on the first four fifths, conformalised on the last."""
    x, y, later = with_averages(x)[np.isfinite(y)], y[np.isfinite(y)], with_averages(later)
    cut = len(y) * 4 // 5
    trees = HistGradientBoostingRegressor(loss="quantile", max_iter=60, random_state=0)
    conformal = ConformalizedQuantileRegressor(trees, confidence_level=0.9)
    conformal.fit(x[:cut], y[:cut]).conformalize(x[cut:], y[cut:])
    return np.sort(conformal.predict_interval(later)[1][:, :, 0], axis=1)


def with_averages(x: np.ndarray) -> np.ndarray:
    averages = (lfilter([1 / span], [1, 1 / span - 1], x - x[0], axis=0) + x[0] for span in SPANS)
    return np.hstack([x, *averages])
