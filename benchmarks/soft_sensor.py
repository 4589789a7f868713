"""A soft sensor for the butane in a debutanizer column, beside other methods.

python -m benchmarks.soft_sensor DATA_DIR
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.protocol import Split, complete_rows, print_table
from benchmarks.rivals.emulators import boosting_with_lags, ridge_with_lags
from trainer.dataset.tuning import ModelSettings
from trainer.regression.dead_time import dead_times
from trainer.train import Options, train

SEEDS = range(3)
HISTORY_SHARES = (0.5, 0.4, 0.6, 0.8)
MODELS = {
    "Softgauge": ModelSettings(),
    "Softgauge, without the fit to changes": ModelSettings(priors=ModelSettings().priors[:2]),
}
RIVALS = {
    "Ridge on 30 lags": partial(ridge_with_lags, lags=range(31)),
    "Boosting with lags": boosting_with_lags,
}


def errors(split: Split) -> list[float]:
    """The RMS error of each of the MODELS, as the median of the seeds, and of the RIVALS."""
    history, truth = split.history, split.test.readings[:, -1]
    *kept, butane = history.names

    def rms(estimates: np.ndarray) -> float:
        """An unknown estimate counts as the history's mean."""
        estimates = np.nan_to_num(estimates, nan=history.readings[:, -1].mean())
        return float(np.sqrt(np.mean((estimates - truth) ** 2)))

    found = []
    for model in MODELS.values():
        options = (Options(keep=tuple(kept), emulate=(butane,), model=model, seed=s) for s in SEEDS)
        bundles = [train(history, each).bundle for each in options]
        found.append(float(np.median([rms(split.replay(b).estimates[:, 0]) for b in bundles])))
        if delays := dead_times(bundles[0]):
            print(f"With {len(history.times)} rows: {delays}")
    mean, deviation = history.readings.mean(axis=0), history.readings.std(axis=0)
    past, later = ((each.readings - mean) / deviation for each in (history, split.test))
    for rival in RIVALS.values():
        _, estimates = rival(past, list(range(len(kept))), later, 0)
        found.append(rms((estimates * deviation + mean)[:, -1]))
    return found


def main(folder: str) -> None:
    table = complete_rows(Path(folder), "debutanizer")
    with tempfile.TemporaryDirectory() as scratch:
        splits = [Split.of(table, int(s * len(table)), Path(scratch)) for s in HISTORY_SHARES]
    rows = zip([*MODELS, *RIVALS], *map(errors, splits), strict=True)
    print_table(["History", *(f"first {share:.0%}" for share in HISTORY_SHARES)], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
