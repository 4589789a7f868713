"""True and virtual readings side by side: live on a terminal, now and then anywhere else."""

import math

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from firmware_sim.incidents import Asset
from firmware_sim.scorecard import Scorecard

PLAIN_VIEWS = 4
COLOURS = {"good": "green", "degraded": "yellow", "extrapolating": "magenta", "unknown": "red"}


def plain_console(stderr: bool = False) -> Console:
    """Sensors are named by users, so nothing printed is read as markup."""
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=stderr)


class Screen:
    def __init__(self, console: Console, asset: Asset, scorecard: Scorecard) -> None:
        self._console = console
        self._asset = asset
        self._scorecard = scorecard
        self._live = Live(console=console, auto_refresh=False, transient=True)
        self._alarms_shown = 0
        self._views_shown = 0

    def __enter__(self) -> "Screen":
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def say(self, row: int, text: str, style: str = "") -> None:
        self._console.print(Text(f"frame {row:>4}  {text}", style))

    def refresh(self) -> None:
        self.show_alarms()
        if self._asset.name not in self._scorecard.latest:
            return
        if self._console.is_interactive:
            self._live.update(self.view(self._console.height - 10), refresh=True)
        elif PLAIN_VIEWS * self._scorecard.frames > self._views_shown * len(self._asset.sensed):
            self._views_shown += 1
            self._console.print(self.view(6))

    def show_alarms(self) -> None:
        for alarm in self._scorecard.alarms[self._alarms_shown :]:
            style = "bold red" if alarm.state == "start" else "green"
            self.say(alarm.row, f"gateway: {alarm.kind} {alarm.state}. {alarm.message}", style)
        self._alarms_shown = len(self._scorecard.alarms)

    def view(self, most: int | None = None) -> Group:
        row, readings = self._scorecard.latest[self._asset.name]
        truth = self._asset.truth
        table = Table("Virtual sensor", "Unit", box=None, header_style="bold")
        for heading in ("True", "Virtual", "90% band", "RMS error"):
            table.add_column(heading, justify="right", min_width=9)
        errors = zip(self._scorecard.virtual, self._scorecard.errors(), strict=True)
        for sensor, error in list(errors)[:most]:
            column = truth.names.index(sensor)
            table.add_row(
                Text(sensor),
                Text(truth.units[column]),
                _figure(truth.values[row, column]),
                _figure(readings["values"][sensor]),
                _figure(readings["bands"].get(sensor), 2, "±"),
                _figure(error, 2),
            )
        title = Text.assemble(
            f"\nframe {row + 1} of {len(truth.times)}  {readings['time']}  ",
            (readings["quality"], COLOURS[readings["quality"]]),
            f"  score {_figure(readings['score'], 2)} (alarm at 1)",
        )
        hidden = len(self._scorecard.virtual) - table.row_count
        return Group(title, table, Text(f" and {hidden} more\n" if hidden else "", "dim"))


def _figure(value: float | None, digits: int = 4, sign: str = "") -> str:
    """
    >>> _figure(2523.21), _figure(0.012345, 2, "±"), _figure(123456.0), _figure(None)
    ('2523', '±0.012', '123456', '-')
    """
    if value is None or not math.isfinite(value):
        return "-"
    decimals = digits - 1 - math.floor(math.log10(abs(value) or 1))
    return f"{sign}{value:.{min(max(decimals, 0), 6)}f}"
