"""A retraining's comparison of the new bundle with the old one, in sentences."""

from collections import defaultdict
from collections.abc import Iterable

from trainer.history.table import counted
from trainer.report.markup import listed
from trainer.retraining.findings import Retraining, Verdict

_OUTCOMES: dict[Verdict, str] = {
    "better": "better",
    "the same": "the same",
    "worse": "worse, so the old one stays",
    "not compared": "not compared, so the old one stays",
}


def sentences(retrainings: dict[str, Retraining]) -> list[str]:
    """`retrainings` has one for each asset of a fleet, or a single plant's under ""."""
    if not retrainings:
        return []
    lines = ["Against the old bundle, on the latest rows, which the new models had not learnt:"]
    lines += [f"  {line}" for line in _verdicts(retrainings)]
    if plant := retrainings.get(""):
        if plant.old_errors:
            lines.append(f"The new estimates learnt from {_rows_since(plant.estimates_since)}.")
        if plant.monitor.verdict in ("better", "the same"):
            lines.append(f"The new monitor learnt from {_rows_since(plant.monitor_since)}.")
    elif later := [n for n, r in retrainings.items() if r.estimates_since or r.monitor_since]:
        lines.append(f"Only the rows since a change were learnt for {listed(later)}.")
    if faults := [fault for each in retrainings.values() for fault in each.left_out]:
        sensors = list(dict.fromkeys(fault.sensors[0] for fault in faults))
        lines.append(f"Left out: {counted(len(faults), 'fault')}, of {listed(sensors)}.")
    return lines


def _rows_since(start: str | None) -> str:
    return f"the rows since {start}" if start else "the whole history"


def _verdicts(retrainings: dict[str, Retraining]) -> Iterable[str]:
    if plant := retrainings.get(""):
        by_verdict = _grouped((each.verdict, name) for name, each in plant.sensors.items())
        yield from (f"{listed(names)}: {outcome}" for outcome, names in by_verdict)
        monitor = plant.monitor
        figures = ""
        if monitor.insensitive:
            figures = " (the new one is far less sensitive)"
        elif monitor.old is not None:
            figures = f" (alarms in {monitor.new:.0%} of those rows; the old one {monitor.old:.0%})"
        yield f"the monitor: {_OUTCOMES[monitor.verdict]}{figures}"
        return
    subjects = defaultdict(list)
    for asset, retraining in retrainings.items():
        for name, each in retraining.sensors.items():
            subjects[name].append((each.verdict, asset))
    monitors = [(each.monitor.verdict, asset) for asset, each in retrainings.items()]
    for subject, verdicts in (*subjects.items(), ("the monitor", monitors)):
        parts = (f"in {listed(assets, 3)} {outcome}" for outcome, assets in _grouped(verdicts))
        yield f"{subject}: {'; '.join(parts)}"


def _grouped(verdicts: Iterable[tuple[Verdict, str]]) -> list[tuple[str, list[str]]]:
    """The names that have each outcome."""
    names = defaultdict(list)
    for verdict, name in verdicts:
        names[verdict].append(name)
    return [(outcome, names[verdict]) for verdict, outcome in _OUTCOMES.items() if names[verdict]]
