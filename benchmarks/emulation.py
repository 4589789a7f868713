"""How wrong virtual sensors are on later data, beside other methods.

python -m benchmarks.emulation DATA_DIR [rivals] [promises] [earlier] [ablation]

`rivals` also prints the error with spot readings: every virtual sensor reports once in 30 rows, and
errors are on the rows in between. `ablation` switches one part of the method off at a time, with a
quarter of the sensors kept and one seed. `benchmarks.protocol` defines the split and the error.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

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
EARLIER_SHARES = (0.6, 0.8, 0.9)
PROMISE_HEADER = ["Freed", "Within tolerance", "Within 1.5x", "Later / reported", "Band coverage"]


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
        lines = [[name, *row] for name, row in zip(splits, errors, strict=True)]
        print_table(["Set", *header], [*lines, *ratio_rows(errors)])


def ratio_rows(errors: np.ndarray) -> list[list[str]]:
    """Each method's errors over the first method's, from an array of [sets, methods]."""
    ratios = np.sort(errors / errors[:, :1], axis=0).T
    return [
        ["Ratio, geometric mean", *(f"{geometric_mean(each):.2f}" for each in ratios)],
        ["Without its highest", *(f"{geometric_mean(each[:-1]):.2f}" for each in ratios)],
        ["Range", *(f"{each[0]:.2f}-{each[-1]:.2f}" for each in ratios)],
    ]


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
    outcomes = {name: freed(split) for name, split in splits.items()}
    rows = [[name, *promise_cells([outcome])] for name, outcome in outcomes.items()]
    without_spares = [freed(split, spares=False) for split in splits.values()]
    rows += [["All", *promise_cells(outcomes.values())]]
    rows += [["All, `--no-spares`", *promise_cells(without_spares)]]
    print_table(["Set", *PROMISE_HEADER], rows)


def earlier_promises(tables: dict[str, pl.DataFrame], scratch: Path) -> None:
    """The same on the first rows of each set, which are split four to one as usual."""
    rows = []
    for share in EARLIER_SHARES:
        parts = [table[: int(share * len(table))] for table in tables.values()]
        outcomes = [freed(Split.of(part, int(0.8 * len(part)), scratch)) for part in parts]
        rows.append([f"the first {share:.0%}", *promise_cells(outcomes)])
    print_table(["Rows used", *PROMISE_HEADER], rows)


def freed(split: Split, **options) -> np.ndarray:
    """[3, virtual sensors] later error / tolerance, later / reported error, and band coverage."""
    bundle = train(split.history, Options(**options)).bundle
    results = split.replay(bundle)
    errors = np.abs(split.truth(bundle) - results.estimates)
    later = np.sqrt(np.nanmean(errors**2, axis=0))
    return np.array(
        [
            later / [sensor.tolerance for sensor in bundle.virtual],
            later / [sensor.error for sensor in bundle.virtual],
            (errors <= results.bands[:, len(bundle.physical) :]).mean(axis=0),
        ]
    )


def promise_cells(outcomes) -> list:
    ratios, growth, covered = np.hstack(list(outcomes))
    if not ratios.size:
        return [0, 0, 0, "", ""]
    counts = [len(ratios), (ratios <= 1).sum(), (ratios <= 1.5).sum()]
    return [*counts, f"{np.median(growth):.2f}", f"{np.median(covered):.1%}"]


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
        if not parts or "earlier" in parts:
            earlier_promises(tables, Path(scratch))
    for part in (rivals, promises, ablation):
        if not parts or part.__name__ in parts:
            part(splits)


if __name__ == "__main__":
    main(*sys.argv[1:])
