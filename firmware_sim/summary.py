"""A scorecard in words and tables."""

import math

import numpy as np
from rich.console import Console
from rich.table import Table

from firmware_sim.scorecard import Scorecard

LISTED = 5  # false events that are shown in full


def plain_console(stderr: bool = False) -> Console:
    """Sensors are named by users, so nothing printed is read as markup."""
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=stderr)


def table(words: tuple[str, ...], figures: tuple[str, ...]) -> Table:
    """With those columns of words, then those of figures."""
    grid = Table(box=None, header_style="bold")
    for heading in words:
        grid.add_column(heading, overflow="fold")
    for heading in figures:
        grid.add_column(heading, justify="right", min_width=9)
    return grid


def figure(value: float | None, digits: int = 4, sign: str = "") -> str:
    """
    >>> figure(2523.21), figure(0.012345, 2, "±"), figure(123456.0), figure(None)
    ('2523', '±0.012', '123456', '-')
    """
    if value is None or not math.isfinite(value):
        return "-"
    decimals = digits - 1 - math.floor(math.log10(abs(value) or 1))
    return f"{sign}{value:.{min(max(decimals, 0), 6)}f}"


def print_scorecard(console: Console, scorecard: Scorecard) -> None:
    for grid in (_estimates(scorecard), _incidents(scorecard)):
        if grid.row_count:
            console.print(grid, "")
    for label, text in totals(scorecard).items():
        console.print(f"{label + ':':<27}{text}")
    for alarm in scorecard.false_alarms()[:LISTED]:
        console.print(f"  false, {alarm.asset} in frame {alarm.row}: {alarm.message}")


def totals(scorecard: Scorecard) -> dict[str, str]:
    shares = (f"{n / scorecard.frames:.1%} {word}" for word, n in scorecard.qualities.most_common())
    median, tail = 1e3 * np.percentile(scorecard.latencies or [np.nan], [50, 99])
    example = f" (first, {scorecard.first_wrong})" if scorecard.first_wrong else ""
    served = scorecard.served_by.values()
    lines = {
        "Frames": f"{scorecard.expected:,} sent, {scorecard.lost:,} lost",
        "Quality": ", ".join(shares) or "-",
        "Wrong but good": f"{scorecard.wrong[None]:,} frames away from incidents{example}",
        "Held too long": f"{scorecard.outdated:,} frames",
        "Unreadable messages": f"{scorecard.unreadable:,}",
        "Latency": f"median {figure(median, 2)} ms, p99 {figure(tail, 2)} ms",
        "Assets": f"{len(served):,} of {len(scorecard.assets):,} served, "
        f"{sum(len(gateways) > 1 for gateways in served):,} by more than one gateway",
    }
    for gateway in sorted(set().union(*served)):
        drops = scorecard.stats.get(gateway, {}).get("drops", {})
        dropped = ", ".join(f"{count:,} {cause}" for cause, count in drops.items()) or "nothing"
        assets = sum(gateway in gateways for gateways in served)
        lines[f"Gateway {gateway}"] = f"{assets:,} assets; since it started it dropped {dropped}"
    return lines | {"False events": f"{len(scorecard.false_alarms()):,}"}


def _estimates(scorecard: Scorecard) -> Table:
    sensors = scorecard.sensors
    units = next(iter(scorecard.assets.values())).truth.units[sensors.physical :]
    grid = table(("Virtual sensor", "Unit"), ("RMS error", "Deviations", "In 90% band"))
    errors = scorecard.errors()
    relative = errors / sensors.deviations[sensors.physical :]
    rows = zip(sensors.virtual, units, errors, relative, scorecard.coverage(), strict=True)
    for name, unit, error, share, within in rows:
        held = "-" if np.isnan(within) else f"{within:.0%}"
        grid.add_row(name, unit, figure(error, 2), figure(share, 2), held)
    return grid


def _incidents(scorecard: Scorecard) -> Table:
    grid = table(("Incident", "Asset", "Sensors"), ("Caught after", "Wrong but good"))
    for asset in scorecard.assets.values():
        for incident in asset.incidents:
            alarm = scorecard.first_alarm(asset, incident)
            grid.add_row(
                f"{incident.kind} at {incident.start}",
                asset.name,
                ", ".join(incident.sensors) or "all",
                f"{alarm.row - incident.start} frames" if alarm else "missed",
                f"{scorecard.wrong[incident]} frames",
            )
    return grid
