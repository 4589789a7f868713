"""The table with which a training run ends."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from trainer.outcome import Training


def print_summary(training: Training, console: Console) -> None:
    bundle = training.bundle
    table = Table("Sensor", "Decision", "Error (RMS)", "Tolerance", box=None)
    for sensor in bundle.physical:
        table.add_row(Text(sensor.name), "keep")
    for sensor in bundle.virtual:
        figures = (
            "not measured" if value is None else f"{value:.3g} {sensor.unit}"
            for value in (sensor.error, sensor.tolerance)
        )
        table.add_row(Text(sensor.name), "can go", *map(Text, figures))
    console.print(table)
