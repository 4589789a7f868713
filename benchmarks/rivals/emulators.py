"""Other ways to choose sensors and estimate the rest. Each takes z-scored rows [T, N]."""

from collections.abc import Sequence

import numpy as np

from trainer.selection.fac2t import cluster_sensors, representatives
from trainer.selection.pca import block_grams, correlation

PENALTIES = np.logspace(-5, 0, 11)  # per row
LAGS = (0, 1, 2, 4, 8, 16, 32)  # rows


def ridge_errors(gram: np.ndarray, kept: list[int]) -> np.ndarray:
    """[N] in-sample squared errors, from a covariance matrix."""
    weights = np.linalg.solve(gram[np.ix_(kept, kept)] + 1e-6 * np.eye(len(kept)), gram[kept])
    return gram.diagonal() - (weights * gram[kept]).sum(axis=0)


def greedy_order(
    z: np.ndarray, groups: list[list[int]], given: Sequence[int] = ()
) -> list[list[int]]:
    """Groups of sensors in the order in which each lowers the total error most."""
    gram, left, order = z.T @ z / len(z), list(groups), []
    while left:
        kept = [sensor for group in (given, *order) for sensor in group]
        order.append(min(left, key=lambda group: ridge_errors(gram, kept + group).sum()))
        left.remove(order[-1])
    return order


def ridge(z: np.ndarray, kept: list[int], later: np.ndarray, judged=slice(None)) -> np.ndarray:
    """Estimates of all sensors in `later`, with the penalty that did best on the last fifth."""

    def estimates(rows: np.ndarray, penalty: float, others: np.ndarray) -> np.ndarray:
        mean = rows.mean(axis=0)
        gram = (rows - mean).T @ (rows - mean) / len(rows)
        weights = np.linalg.solve(
            gram[np.ix_(kept, kept)] + penalty * np.eye(len(kept)), gram[kept]
        )
        return (others - mean)[:, kept] @ weights + mean

    early, late = np.split(z, [int(0.8 * len(z))])
    errors = [((estimates(early, each, late) - late)[:, judged] ** 2).sum() for each in PENALTIES]
    return estimates(z, PENALTIES[np.argmin(errors)], later)


def greedy_and_ridge(z: np.ndarray, count: int, later: np.ndarray, seed: int):
    kept = [group[0] for group in greedy_order(z, [[i] for i in range(z.shape[1])])[:count]]
    return kept, ridge(z, kept, later)


def with_lags(
    z: np.ndarray, kept: list[int], later: np.ndarray, lags: Sequence[int] = LAGS
) -> list[np.ndarray]:
    """The kept sensors at each lag, in `z` and in `later`. Each starts without a past."""
    return [
        np.hstack([rows[np.maximum(np.arange(len(rows)) - lag, 0)][:, kept] for lag in lags])
        for rows in (z, later)
    ]


def ridge_with_lags(z: np.ndarray, kept: list[int], later: np.ndarray, seed: int, lags=LAGS):
    """On the given sensors. The penalty is chosen by the error of the others alone."""
    x, x_later = with_lags(z, kept, later, lags)
    virtual, inputs = np.setdiff1d(np.arange(z.shape[1]), kept), list(range(x.shape[1]))
    tables = np.hstack((x, z[:, virtual])), np.hstack((x_later, later[:, virtual]))
    estimates, outputs = later.copy(), slice(len(inputs), None)
    estimates[:, virtual] = ridge(tables[0], inputs, tables[1], outputs)[:, outputs]
    return kept, estimates


def boosting_with_lags(z: np.ndarray, kept: list[int], later: np.ndarray, seed: int):
    """On the given sensors: scikit-learn's default gradient boosting for each of the others."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    (x, x_later), estimates = with_lags(z, kept, later), later.copy()
    for sensor in np.setdiff1d(np.arange(z.shape[1]), kept):
        model = HistGradientBoostingRegressor(random_state=seed).fit(x, z[:, sensor])
        estimates[:, sensor] = model.predict(x_later)
    return kept, estimates


def pysensors_qr(z: np.ndarray, count: int, later: np.ndarray, seed: int):
    from pysensors.basis import SVD
    from pysensors.reconstruction import SSPOR

    model = SSPOR(basis=SVD(n_basis_modes=count, random_state=seed), n_sensors=count)
    kept = model.fit(z, quiet=True, seed=seed).get_selected_sensors()
    return list(kept), model.predict(later[:, kept], method="unregularized")


def paper_on_scikit_learn(z: np.ndarray, count: int, later: np.ndarray, seed: int):
    """FAC2T's clusters come from Softgauge's own quick code, which flatters this rival's time."""
    from sklearn.neural_network import MLPRegressor

    grams = block_grams(z)
    labels = cluster_sensors(grams, count, np.random.default_rng(seed))
    kept = representatives(correlation(grams.sum(axis=0)), labels)
    virtual = np.setdiff1d(np.arange(z.shape[1]), kept)
    network = MLPRegressor(
        hidden_layer_sizes=(50,) * 10, batch_size=256, early_stopping=True, random_state=seed
    )
    estimates = later.copy()
    estimates[:, virtual] = network.fit(z[:, kept], z[:, virtual]).predict(later[:, kept])
    return list(kept), estimates
