"""Terminal output: the scorecard of a simulated run, and the demo's live table."""

import math

import numpy as np
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from firmware_sim.scorecard import Scorecard

MAX_FALSE_EVENTS_LISTED = 5
TABLES_WITHOUT_TERMINAL = 4  # how often the demo prints its table when it cannot redraw it
QUALITY_COLOURS = {
    "good": "green",
    "degraded": "yellow",
    "extrapolating": "magenta",
    "unknown": "red",
}


def plain_console(stderr: bool = False) -> Console:
    """A console that interprets no markup, since sensor names may contain any characters."""
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=stderr)


def _table(text_columns: tuple[str, ...], number_columns: tuple[str, ...]) -> Table:
    """An empty table with these headings: text aligned left, then numbers aligned right."""
    table = Table(box=None, header_style="bold")
    for heading in text_columns:
        table.add_column(heading, overflow="fold")
    for heading in number_columns:
        table.add_column(heading, justify="right", min_width=9)
    return table


def _format_number(value: float | None, digits: int = 4, sign: str = "") -> str:
    """At least `digits` significant digits, up to six decimals, or "-" for no number.

    >>> _format_number(2523.21), _format_number(0.012345, 2, "±")
    ('2523', '±0.012')
    >>> _format_number(123456.0), _format_number(None)
    ('123456', '-')
    """
    if value is None or not math.isfinite(value):
        return "-"
    decimals = digits - 1 - math.floor(math.log10(abs(value) or 1))
    return f"{sign}{value:.{min(max(decimals, 0), 6)}f}"


def print_scorecard(console: Console, scorecard: Scorecard) -> None:
    """Print the errors of the estimates, the incidents, the totals and some false events."""
    for table in (_estimates(scorecard), _incidents(scorecard)):
        if table.row_count:
            console.print(table, "")
    for label, text in _totals(scorecard).items():
        console.print(f"{label + ':':<27}{text}")
    for alarm in scorecard.false_alarms()[:MAX_FALSE_EVENTS_LISTED]:
        console.print(f"  false, {alarm.asset} in frame {alarm.row}: {alarm.message}")


def _totals(scorecard: Scorecard) -> dict[str, str]:
    shares = (f"{n / scorecard.frames:.1%} {word}" for word, n in scorecard.qualities.most_common())
    median, p99 = 1e3 * np.percentile(scorecard.latencies or [np.nan], [50, 99])
    example = f" (first, {scorecard.first_wrong})" if scorecard.first_wrong else ""
    served = scorecard.served_by.values()
    lines = {
        "Frames": f"{scorecard.expected:,} sent, {scorecard.lost:,} lost",
        "Quality": ", ".join(shares) or "-",
        "Wrong but good": f"{scorecard.wrong[None]:,} frames away from incidents{example}",
        "Held too long": f"{scorecard.outdated:,} frames",
        "Unreadable messages": f"{scorecard.unreadable:,}",
        "Latency": f"median {_format_number(median, 2)} ms, p99 {_format_number(p99, 2)} ms",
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
    units = next(iter(scorecard.assets.values())).truth.units[sensors.physical_count :]
    table = _table(("Virtual sensor", "Unit"), ("RMS error", "Deviations", "In 90% band"))
    errors = scorecard.errors()
    relative = errors / sensors.standard_deviations[sensors.physical_count :]
    rows = zip(sensors.virtual, units, errors, relative, scorecard.coverage(), strict=True)
    for name, unit, error, share, within in rows:
        coverage = "-" if np.isnan(within) else f"{within:.0%}"
        table.add_row(name, unit, _format_number(error, 2), _format_number(share, 2), coverage)
    return table


def _incidents(scorecard: Scorecard) -> Table:
    table = _table(("Incident", "Asset", "Sensors"), ("Caught after", "Wrong but good"))
    for asset in scorecard.assets.values():
        for incident in asset.incidents:
            alarm = scorecard.first_alarm(asset, incident)
            table.add_row(
                f"{incident.kind} at {incident.start}",
                asset.name,
                ", ".join(incident.sensors) or "all",
                f"{alarm.row - incident.start} frames" if alarm else "missed",
                f"{scorecard.wrong[incident]} frames",
            )
    return table


class DemoScreen:
    """One asset's true and virtual readings side by side, redrawn live on a terminal."""

    def __init__(self, console: Console, scorecard: Scorecard) -> None:
        self._console = console
        (self._asset,) = scorecard.assets.values()
        self._scorecard = scorecard
        self._live = Live(console=console, auto_refresh=False, transient=True)
        self._alarms_shown = 0
        self._views_shown = 0

    def __enter__(self) -> "DemoScreen":
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def log(self, row: int, text: str, style: str = "") -> None:
        """Print a line about a frame, above the live table."""
        self._console.print(Text(f"frame {row:>4}  {text}", style))

    def refresh(self) -> None:
        """Print new events, and redraw the table or print it if it is due."""
        self.show_alarms()
        if self._asset.name not in self._scorecard.latest:
            return
        progress = self._scorecard.frames / len(self._asset.sensed)
        if self._console.is_interactive:
            self._live.update(self.view(self._console.height - 10), refresh=True)
        elif self._views_shown < TABLES_WITHOUT_TERMINAL * progress:
            self._views_shown += 1
            self._console.print(self.view(6))

    def show_alarms(self) -> None:
        """Print the gateway's events that have not been printed yet."""
        for alarm in list(self._scorecard.alarms.values())[self._alarms_shown :]:
            style = "bold red" if alarm.state == "start" else "green"
            self.log(alarm.row, f"gateway: {alarm.kind} {alarm.state}. {alarm.message}", style)
        self._alarms_shown = len(self._scorecard.alarms)

    def view(self, max_sensors: int | None = None) -> Group:
        """The table for the latest frame that the gateway has answered."""
        row, readings = self._scorecard.latest[self._asset.name]
        truth = self._asset.truth
        table = _table(("Virtual sensor", "Unit"), ("True", "Virtual", "90% band", "RMS error"))
        errors = zip(self._scorecard.sensors.virtual, self._scorecard.errors(), strict=True)
        for sensor, error in list(errors)[:max_sensors]:
            column = truth.names.index(sensor)
            table.add_row(
                sensor,
                truth.units[column],
                _format_number(truth.values[row, column]),
                _format_number(readings["values"][sensor]),
                _format_number(readings["bands"].get(sensor), 2, "±"),
                _format_number(error, 2),
            )
        title = Text.assemble(
            f"\nframe {row + 1} of {len(truth.times)}  {readings['time']}  ",
            (readings["quality"], QUALITY_COLOURS[readings["quality"]]),
            f"  score {_format_number(readings['score'], 2)} (alarm at 1)",
        )
        hidden = len(self._scorecard.sensors.virtual) - table.row_count
        return Group(title, table, Text(f" and {hidden} more\n" if hidden else "", "dim"))
