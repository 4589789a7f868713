"""Advice about real hardware: whole devices, and promises made from ten winter days.

python -m benchmarks.hardware DATA_DIR [devices] [short]

`devices` trains on four fifths of the house (nine nodes of two sensors) and of Beijing (twelve
stations of six), at five tolerances. The rival adds the device that lowers the total error most,
until ridge meets every tolerance on the history's last fifth. `short` trains on ten days at the
default tolerance and replays up to 190 more. Its shares are of single estimates.
"""

import re
import sys
import tempfile
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.protocol import Split, complete_rows, print_table
from benchmarks.rivals.emulators import greedy_order, ridge
from edge.engine.records import Quality
from trainer.dataset.prepare import prepare
from trainer.train import Options, train

# The house's nine nodes, and Beijing's twelve stations. Other sensors are kept.
DEVICE = {"appliances": r"(?:T|RH_)(\d)$", "beijing_air": r"([A-Za-z]+)_"}
PERCENTS = (30, 40, 50, 60, 70)
WINTERS = {
    "appliances": [datetime(2016, 1, 12), datetime(2016, 2, 1)],
    "beijing_air": [datetime(2014, 1, 10), datetime(2015, 1, 10), datetime(2016, 1, 10)],
}


def devices(folder: Path, scratch: Path) -> None:
    rows = []
    for name, pattern in DEVICE.items():
        table = complete_rows(folder, name)
        split = Split.of(table, int(0.8 * len(table)), scratch)
        owners = [found[1] if (found := re.match(pattern, n)) else "" for n in split.history.names]
        sensors = zip(split.history.sensors, owners, strict=True)
        history = replace(split.history, sensors=tuple(replace(s, device=d) for s, d in sensors))
        others = tuple(sensor.name for sensor in history.sensors if not sensor.device)
        spreads = prepare(history).spreads
        for percent in PERCENTS:
            bundle = train(history, Options(tolerance=(f"{percent}%",), keep=others)).bundle
            ours = split.columns(bundle.virtual), split.replay(bundle).estimates
            tolerances = spreads * percent / 100
            row = [name, f"{percent}%"]
            for virtual, estimates in (ours, greedy(split, owners, tolerances)):
                errors = np.sqrt(
                    np.nanmean((estimates - split.test.readings[:, virtual]) ** 2, axis=0)
                )
                freed = np.array(owners)[virtual]
                broken = set(freed[errors > 1.5 * tolerances[virtual]])
                row.append(f"{len(set(freed))} ({len(set(freed) - broken)})")
            rows.append(row)
    print("Devices freed (and of those, with every sensor within 1.5x its tolerance later)\n")
    print_table(["Set", "Tolerance", "Softgauge", "Greedy and ridge"], rows)


def greedy(split: Split, owners: list[str], tolerances: np.ndarray):
    """Adds devices until the rest meet their tolerance on the history's last fifth."""
    mean, deviation = split.history.readings.mean(axis=0), split.history.readings.std(axis=0)
    z, later = ((history.readings - mean) / deviation for history in (split.history, split.test))
    early, late = np.split(z, [int(0.8 * len(z))])
    groups = {d: [i for i, owner in enumerate(owners) if owner == d] for d in sorted(set(owners))}
    kept = groups.pop("", [])
    for group in greedy_order(z, list(groups.values()), kept):
        kept = kept + group
        virtual = np.setdiff1d(np.arange(len(owners)), kept)
        errors = np.sqrt(((ridge(early, kept, late) - late) ** 2).mean(axis=0)) * deviation
        if (errors <= tolerances)[virtual].all():
            break
    return virtual, (ridge(z, kept, later) * deviation + mean)[:, virtual]


def short(folder: Path, scratch: Path) -> None:
    rows = []
    for name, starts in WINTERS.items():
        whole = pl.read_parquet(folder / f"{name}.parquet")
        for start in starts:
            days = (pl.col("time") - start).dt.total_days()
            table = whole.filter(pl.col("time") >= start, days < 200)
            split = Split.of(table, len(table.filter(days < 10)), scratch)
            training = train(split.history, Options())
            bundle = training.bundle
            row = [name, start.date(), len(bundle.virtual), bool(training.provisional)]
            results = split.replay(bundle)
            errors = np.abs(split.truth(bundle) - results.estimates)
            within = errors <= [3 * sensor.tolerance for sensor in bundle.virtual]
            known = ~np.isnan(errors)
            good = known & (results.qualities[:, len(bundle.physical) :] == Quality.GOOD)
            shares = (good[known], within[good], within[known])
            rows.append(row + [f"{share.mean():.1%}" if share.size else "" for share in shares])
    header = ["Marked good", "Of those, within 3x tolerance", "Of all, within 3x"]
    print_table(["Set", "Ten days from", "Virtual", "Provisional", *header], rows)


def main(folder: str, *parts: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for part in (devices, short):
            if not parts or part.__name__ in parts:
                part(Path(folder), Path(scratch))


if __name__ == "__main__":
    main(*sys.argv[1:])
