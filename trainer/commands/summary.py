"""The verdict and the table with which a training run ends."""

from edge.bundle import Bundle
from trainer.commands.reading import print_table, printable
from trainer.history.guesses import guess_devices, is_housekeeping
from trainer.outcome import Training
from trainer.report.decision import devices, headline, within_tolerance

WORDS = ("device", "sensor", "decision", "unit", "remark")
HEADER = (*WORDS, "RMS error", "tolerance", "old error", "stand-in's error")


def print_summary(training: Training) -> None:
    bundle, retraining = training.bundle, training.retraining
    old_errors = retraining.old_errors if retraining else {}
    proven = [s for device in devices(bundle.virtual) if device.proven for s in device.sensors]
    rows = []
    for sensor, loss in zip(bundle.physical, training.losses, strict=True):
        remark = training.reasons.get(sensor.name, "")
        stand_in = "none" if loss.stand_in_error is None else f"{loss.stand_in_error:.3g}"
        figures = ["", "", "", "" if bundle.virtual else stand_in]
        rows.append([sensor.device, sensor.name, "keep", sensor.unit, remark, *figures])
    for sensor in bundle.virtual:
        remark = ""
        if not within_tolerance(sensor):
            remark = "not measured" if sensor.error is None else "over its tolerance"
        decision = "can go" if sensor in proven else "emulated"
        if retraining and sensor.name in retraining.carried:
            remark = "carried over" + ", unchecked" * sensor.unchecked
        errors = (sensor.error, sensor.tolerance, old_errors.get(sensor.name))
        figures = ["-" if error is None else f"{error:.3g}" for error in errors]
        rows.append([sensor.device, sensor.name, decision, sensor.unit, remark, *figures, ""])
    rows.sort(key=lambda row: (row[2] != "keep", row[0]))
    shown = [i for i in range(len(HEADER)) if any(row[i].strip("-") for row in rows)]
    header, *rows = ([row[i] for i in shown] for row in (HEADER, *rows))
    print_table(header, rows, text_columns=sum(i < len(WORDS) for i in shown))
    print("", *map(printable, _verdict(training)), sep="\n")


def _verdict(training: Training) -> list[str]:
    bundle, facts = training.bundle, training.bundle.training
    lines = [headline(training)]
    if bundle.virtual:
        span = f"{facts['from'][:10]} to {facts['to'][:10]}" if "from" in facts else "the history"
        lines.append(f"Errors are from the last fifth of {span}, and hold for the ranges seen.")
        if training.retraining and training.retraining.carried:
            lines.append(
                "A sensor that is carried over keeps its old model, and at least its old error."
            )
    else:
        lines.append("If one fails, its stand-in takes over, with the RMS error shown.")
    if training.provisional:
        lines.append("Verdict: provisional: run in shadow first, because")
        lines += [f"  {reason}" for reason in training.provisional]
    if training.retraining and training.retraining.plug_in:
        lines.append(
            f"Worth plugging back in for a while: {', '.join(training.retraining.plug_in)}"
        )
    if not training.retraining and not training.history.choices:
        lines += _wants_a_sheet(training.bundle)
    return lines


def _wants_a_sheet(bundle: Bundle) -> list[str]:
    """Only the sheet can say what is a device, but names can show that it is needed."""
    guessed = guess_devices([sensor.name for sensor in bundle.sensors])
    kept = {guessed[s.name]: s.name for s in bundle.physical if s.name in guessed}
    signs = [
        f"{s.name} seems to share a device with {kept[guessed[s.name]]}, which stays."
        for s in bundle.virtual
        if guessed.get(s.name) in kept
    ][:1]
    signs += [
        f"{s.name} seems to tell of its device, not of the plant."
        for s in bundle.physical
        if is_housekeeping(s.name)
    ][:1]
    advice = "If so, run `softgauge inspect HISTORY --sheet sheet.csv`, and train with that sheet."
    return ["", *signs, advice] if signs else []
