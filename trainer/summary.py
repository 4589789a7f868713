"""The verdict and the table with which a training run ends."""

from trainer.commands.reading import print_table, printable
from trainer.outcome import Training
from trainer.report.decision import devices, headline, within_tolerance


def print_summary(training: Training) -> None:
    bundle, retraining = training.bundle, training.retraining
    old_errors = retraining.old_errors if retraining else {}
    proven = [s for device in devices(bundle.virtual) if device.proven for s in device.sensors]
    rows = []
    for sensor in bundle.physical:
        remark = training.reasons.get(sensor.name, "")
        rows.append([sensor.device, sensor.name, "keep", sensor.unit, remark, "", "", ""])
    for sensor in bundle.virtual:
        remark = ""
        if not within_tolerance(sensor):
            remark = "not measured" if sensor.error is None else "over its tolerance"
        decision = "can go" if sensor in proven else "emulated"
        if retraining and sensor.name in retraining.carried:
            remark = "carried over"
        figures = (sensor.error, sensor.tolerance, old_errors.get(sensor.name))
        cells = ["-" if figure is None else f"{figure:.3g}" for figure in figures]
        rows.append([sensor.device, sensor.name, decision, sensor.unit, remark, *cells])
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
    lines = [headline(training)]
    if bundle.virtual:
        span = f"{facts['from'][:10]} to {facts['to'][:10]}" if "from" in facts else "the history"
        lines.append(f"Errors are from the last fifth of {span}, and hold for the ranges seen.")
    if training.provisional:
        lines.append("Verdict: provisional: run in shadow first, because")
        lines += [f"  {reason}" for reason in training.provisional]
    if training.retraining and training.retraining.plug_in:
        lines.append(
            f"Worth plugging back in for a while: {', '.join(training.retraining.plug_in)}"
        )
    return lines
