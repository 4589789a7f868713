"""How wrong virtual sensors are on later data, beside other methods.

python -m benchmarks.emulation DATA_DIR [rivals] [promises] [ablation]
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.protocol import SETS, Split, complete_rows, geometric_mean, print_table, rival_error
from benchmarks.rivals.emulators import (
    boosting_with_lags,
    greedy_and_ridge,
    paper_on_scikit_learn,
    pysensors_qr,
    ridge_with_lags,
)
from trainer.dataset.tuning import DeadTimeSettings, ModelSettings, SearchSettings
from trainer.train import Options, train

SEEDS = range(3)
SPOT_EVERY = 30


def priors_with(**changes) -> dict:
    priors = dict.fromkeys(replace(prior, **changes) for prior in ModelSettings().priors)
    return {"model": ModelSettings(priors=tuple(priors))}


# Each entry's options switch one part off.
ABLATIONS = {
    "FAC2T's representatives, without the search": {"search": SearchSettings(stepwise=False)},
    "no moving averages": {"model": ModelSettings(ewma_spans=())},
    "no time of day": {"model": ModelSettings(harmonics=())},
    "no dead time": {"model": ModelSettings(dead_time=DeadTimeSettings(longest=0))},
    "all rows weigh the same": priors_with(forgetting=0),
    "no drifting offset": priors_with(offset_variance=0),
    "no fit to changes": priors_with(autocorrelation=0),
    "one ridge penalty": {"model": ModelSettings(penalties=(1e-3,))},
    "no networks": {"model": ModelSettings(blends=((0, 0),))},
    "weights not quantised": {"model": ModelSettings(ridge_int8_terms=4, network_int8_terms=4)},
}


def quarter(split: Split) -> int:
    return round(len(split.history.sensors) / 4)


def bundle_of(split: Split, **options):
    return train(split.history, Options(physical=quarter(split), **options)).bundle


def error_of(split: Split, bundle) -> float:
    return split.error(split.columns(bundle.virtual), split.replay(bundle).estimates)


def rivals(splits: dict[str, Split]) -> None:
    rows, spots = [], []
    for split in splits.values():
        bundles = [bundle_of(split, seed=seed) for seed in SEEDS]
        runs = [
            [
                error_of(split, bundle),
                rival_error(split, paper_on_scikit_learn, quarter(split), seed),
                rival_error(split, pysensors_qr, quarter(split), seed),
                rival_error(split, greedy_and_ridge, quarter(split), seed),
                rival_error(split, ridge_with_lags, split.columns(bundle.physical), seed),
            ]
            for seed, bundle in zip(SEEDS, bundles, strict=True)
        ]
        # Boosting is slow, so it runs once.
        boosted = rival_error(split, boosting_with_lags, split.columns(bundles[0].physical), 0)
        rows.append([*np.median(runs, axis=0), boosted])
        spots.append(np.median([spot_errors(split, bundle) for bundle in bundles], axis=0))
    methods = ["Softgauge", "Paper's pipeline", "PySensors QR", "Greedy and ridge"]
    for header, errors in (
        ([*methods, "Ridge with lags", "Boosting with lags"], np.array(rows)),
        (["With spot readings", "Without", "Holding the last one"], np.array(spots)),
    ):
        ratios = [f"{geometric_mean(column / errors[:, 0]):.2f}x" for column in errors.T]
        lines = [[name, *row] for name, row in zip(splits, errors, strict=True)]
        print_table(["Set", *header], [*lines, ["Ratio, geometric mean", *ratios]])


def spot_errors(split: Split, bundle) -> list[float]:
    """On the rows between spot readings."""
    rows, truth = np.arange(len(split.test.times)), split.truth(bundle)
    results = split.replay(bundle, SPOT_EVERY)
    guesses = (
        results.values[:, len(bundle.physical) :],
        results.estimates,
        truth[rows - rows % SPOT_EVERY],
    )
    return [split.error(split.columns(bundle.virtual), g, rows % SPOT_EVERY > 0) for g in guesses]


def promises(splits: dict[str, Split]) -> None:
    rows, everything = [], []
    for name, split in splits.items():
        bundle = train(split.history, Options()).bundle
        results = split.replay(bundle)
        errors = np.abs(split.truth(bundle) - results.estimates)
        ratios = np.sqrt(np.nanmean(errors**2, axis=0)) / [s.tolerance for s in bundle.virtual]
        covered = (errors <= results.bands[:, len(bundle.physical) :]).mean(axis=0)
        everything.append((ratios, covered))
        rows.append([name, len(bundle.sensors), *promise_cells(ratios, covered)])
    total = promise_cells(*map(np.concatenate, zip(*everything, strict=True)))
    header = ["Set", "Sensors", "Virtual", "Within 1.5x tolerance", "Median band coverage"]
    print_table(header, [*rows, ["All", sum(row[1] for row in rows), *total]])


def promise_cells(ratios: np.ndarray, covered: np.ndarray) -> list:
    return [len(ratios), (ratios <= 1.5).sum(), f"{np.median(covered):.1%}" if len(ratios) else ""]


def ablation(splits: dict[str, Split]) -> None:
    def errors(changes: dict) -> np.ndarray:
        return np.array([error_of(s, bundle_of(s, **changes)) for s in splits.values()])

    whole, rows = errors({}), []
    for name, changes in ABLATIONS.items():
        ratios = errors(changes) / whole
        rows.append([name, *(f"{ratio - 1:+.1%}" for ratio in (*ratios, geometric_mean(ratios)))])
    print_table(["Change", *splits, "Geometric mean"], rows)


def main(folder: str, *parts: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        tables = {name: complete_rows(Path(folder), name) for name in SETS}
        splits = {n: Split.of(t, int(0.8 * len(t)), Path(scratch)) for n, t in tables.items()}
    for part in (rivals, promises, ablation):
        if not parts or part.__name__ in parts:
            part(splits)


if __name__ == "__main__":
    main(*sys.argv[1:])
