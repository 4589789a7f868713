"""The verdict and the table with which a training run ends."""

from trainer.commands.reading import print_table, printable
from trainer.outcome import Training


def print_summary(training: Training) -> None:
    bundle, retraining = training.bundle, training.retraining
    old_errors = retraining.old_errors if retraining else {}
    rows = []
    for sensor in bundle.physical:
        remark = training.reasons.get(sensor.name, "")
        rows.append([sensor.device, sensor.name, "keep", sensor.unit, remark, "", "", ""])
    for sensor in bundle.virtual:
        remark = "over its tolerance" if (sensor.error or 0) > (sensor.tolerance or 0) else ""
        if retraining and sensor.name in retraining.carried:
            remark = "carried over"
        figures = (sensor.error, sensor.tolerance, old_errors.get(sensor.name))
        cells = ["-" if figure is None else f"{figure:.3g}" for figure in figures]
        rows.append([sensor.device, sensor.name, "can go", sensor.unit, remark, *cells])
    rows.sort(key=lambda row: (row[2] != "keep", row[0]))
    header = [
        "device",
        "sensor",
        "decision",
        "unit",
        "remark",
        "RMS error",
        "tolerance",
        "old error",
    ]
    shown = [i for i in range(len(header)) if any(row[i].strip("-") for row in rows)]
    header, *rows = ([row[i] for i in shown] for row in (header, *rows))
    print_table(header, rows, text_columns=sum(i < 5 for i in shown))
    print("", *map(printable, _verdict(training)), sep="\n")


def _verdict(training: Training) -> list[str]:
    bundle, facts = training.bundle, training.bundle.training
    if not bundle.virtual:
        return [
            "No sensor can go: this bundle only monitors, and stands in for a sensor that fails."
        ]
    lines = [f"Keep {len(bundle.physical)} of {len(bundle.sensors)} sensors."]
    if any(sensor.device for sensor in bundle.sensors):
        going, every = (
            {sensor.device or sensor.name for sensor in sensors}
            for sensors in (bundle.virtual, bundle.sensors)
        )
        lines[0] += f" {len(going)} of {len(every)} devices can go."
    span = f"{facts['from'][:10]} to {facts['to'][:10]}" if "from" in facts else "the history"
    lines.append(
        f"Errors were measured on the last fifth of {span}, and hold for the ranges seen in it."
    )
    if training.provisional:
        lines.append("Verdict: provisional: run in shadow first, because")
        lines += [f"  {reason}" for reason in training.provisional]
    if training.retraining and training.retraining.plug_in:
        lines.append(
            f"Worth plugging back in for a while: {', '.join(training.retraining.plug_in)}"
        )
    return lines
