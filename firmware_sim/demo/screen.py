"""True and virtual readings side by side: live on a terminal, now and then anywhere else."""

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from firmware_sim.scorecard import Scorecard
from firmware_sim.summary import figure, table

PLAIN_VIEWS = 4
COLOURS = {"good": "green", "degraded": "yellow", "extrapolating": "magenta", "unknown": "red"}


class Screen:
    def __init__(self, console: Console, scorecard: Scorecard) -> None:
        self._console = console
        (self._asset,) = scorecard.assets.values()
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
        for alarm in list(self._scorecard.alarms.values())[self._alarms_shown :]:
            style = "bold red" if alarm.state == "start" else "green"
            self.say(alarm.row, f"gateway: {alarm.kind} {alarm.state}. {alarm.message}", style)
        self._alarms_shown = len(self._scorecard.alarms)

    def view(self, most: int | None = None) -> Group:
        row, readings = self._scorecard.latest[self._asset.name]
        truth = self._asset.truth
        grid = table(("Virtual sensor", "Unit"), ("True", "Virtual", "90% band", "RMS error"))
        errors = zip(self._scorecard.sensors.virtual, self._scorecard.errors(), strict=True)
        for sensor, error in list(errors)[:most]:
            column = truth.names.index(sensor)
            grid.add_row(
                sensor,
                truth.units[column],
                figure(truth.values[row, column]),
                figure(readings["values"][sensor]),
                figure(readings["bands"].get(sensor), 2, "±"),
                figure(error, 2),
            )
        title = Text.assemble(
            f"\nframe {row + 1} of {len(truth.times)}  {readings['time']}  ",
            (readings["quality"], COLOURS[readings["quality"]]),
            f"  score {figure(readings['score'], 2)} (alarm at 1)",
        )
        hidden = len(self._scorecard.sensors.virtual) - grid.row_count
        return Group(title, grid, Text(f" and {hidden} more\n" if hidden else "", "dim"))
