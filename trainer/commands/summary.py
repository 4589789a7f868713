"""Prints the table and the advice with which `softgauge train` ends.

A physical sensor stays plugged in, and a virtual one is estimated. A stand-in is the estimate that
replaces a physical sensor if it fails. A shadow run compares estimates with the real sensors before
they are unplugged. A spare stays so that the gateway can check another input against it.
"""

from edge.bundle import Bundle
from edge.fleet import NEWCOMER
from edge.monitor.explanation import listed
from trainer.commands.reading import print_table, printable
from trainer.history.guesses import guess_devices, is_housekeeping
from trainer.history.table import counted
from trainer.report import fleet_decisions
from trainer.report.decision import Suggestion
from trainer.train import Training

TEXT_COLUMNS = ("device", "sensor", "decision", "unit", "comparison", "remark")
TEXT_HEADER = ("device", "sensor", "decision", "unit", "new model", "remark", "unchecked input")
HEADER = (*TEXT_HEADER, "RMS error", "tolerance", "old error", "stand-in's error")
FLEET_HEADER = (
    *("device", "sensor", "unit", "assets", "can go in", "only emulated in"),
    *("RMS error", "tolerance", "new asset's error"),
)
MOST_WARNINGS = 10  # so that a large fleet's still fit on a screen


def print_summary(training: Training) -> None:
    """Prints a row per sensor, without empty columns, and then the verdict."""
    if training.members:
        _print_fleet(training)
        return
    only_monitors = not training.bundle.virtual
    rows = []
    for row in training.decisions().iter_rows(named=True):
        if row["role"] == "virtual":
            figures = [*(_figure(row[key], "-") for key in ("error", "tolerance", "old_error")), ""]
        else:
            figures = ["", "", "", _figure(row["stand_in_error"], "none") if only_monitors else ""]
        unchecked = ", ".join(row["unchecked_inputs"] or ())
        rows.append([*(row[key] or "" for key in TEXT_COLUMNS), unchecked, *figures])
    rows.sort(key=lambda row: (row[2] != "keep", row[0]))
    shown = [i for i in range(len(HEADER)) if any(row[i].strip("-") for row in rows)]
    header, *rows = ([row[i] for i in shown] for row in (HEADER, *rows))
    print_table(header, rows, text_columns=sum(i < len(TEXT_HEADER) for i in shown))
    print("", *map(printable, _verdict(training)), sep="\n")


def print_warnings(training: Training) -> None:
    """Prints a retraining's warnings, each set apart. The report has those beyond the first few."""
    warnings = training.warnings
    for warning in warnings[:MOST_WARNINGS]:
        print(f"\nWARNING: {printable(warning)}")
    if more := len(warnings[MOST_WARNINGS:]):
        print(f"\nWARNING: see the report for {more:,} more.")


def _print_fleet(training: Training) -> None:
    """A row per sensor, with medians over the assets in which it is virtual."""
    bundle, decisions, rows = training.bundle, training.decisions(), []
    for row in fleet_decisions.by_sensor(bundle, decisions).iter_rows(named=True):
        missed = row["virtual"] - row["freed"]
        counts = [f"{row['assets']:,}", f"{row['freed']:,}", f"{missed:,}" * bool(missed)]
        figures = [_figure(row[key], "") for key in ("error", "tolerance", "newcomer")]
        rows.append([*(row[key] or "" for key in FLEET_HEADER[:3]), *counts, *figures])
    shown = [i for i in range(len(FLEET_HEADER)) if any(row[i] for row in rows)]
    header, *rows = ([row[i] for i in shown] for row in (FLEET_HEADER, *rows))
    print_table(header, rows, text_columns=sum(i < 3 for i in shown))
    lines = [training.headline]
    if decisions["role"].eq("virtual").any():
        lines.append("Errors and tolerances are medians. sensor_map.yaml has each asset's own.")
    if missing := [s.name for s in bundle.virtual_of(NEWCOMER) if s.breaks_promise]:
        lines.append(f"In a new asset, the estimates of {listed(missing)} will be degraded.")
    lines += fleet_decisions.newcomer_limits(bundle)
    if count := sum(bool(member.carried) for member in training.members):
        lines.append(
            f"Sensors of {counted(count, 'asset')} are carried over, with their old errors."
        )
    if decisions["unchecked_inputs"].is_not_null().any():
        lines.append("A bias in an unchecked input can spoil its estimates without a warning.")
    print("", *map(printable, lines + _findings(training)), sep="\n")


def _figure(value: float | None, absent: str) -> str:
    return absent if value is None else f"{value:.3g}"


def _verdict(training: Training) -> list[str]:
    bundle, facts = training.bundle, training.bundle.training
    lines = [training.headline]
    if bundle.virtual:
        span = f"{facts['from'][:10]} to {facts['to'][:10]}" if "from" in facts else "the history"
        lines.append(
            f"Errors were tested on the last fifth of {span}. Other conditions can raise them."
        )
        if training.retraining and training.retraining.carried:
            lines.append(
                "A sensor that is carried over keeps its old model, and at least its old error."
            )
    else:
        lines.append("If one fails, its stand-in takes over, with the RMS error shown.")
    if training.suggestions:
        lines.append("A looser tolerance would free:")
        lines += map(_suggested, training.suggestions)
    if training.unchecked_inputs:
        lines.append("A bias in an unchecked input can spoil its estimates without a warning.")
    lines += _findings(training)
    if training.retraining and training.retraining.plug_in:
        lines.append(
            f"Worth plugging back in for a while: {', '.join(training.retraining.plug_in)}"
        )
    if not training.retraining and not training.history.choices:
        lines += _sheet_advice(training.bundle)
    return lines


def _findings(training: Training) -> list[str]:
    lines = training.comparison
    if training.provisional:
        lines.append("Verdict: provisional: run in shadow first, because")
        lines += [f"  {reason}" for reason in training.provisional]
    if count := len(training.incidents):
        lines.append(
            f"The monitor did not learn {counted(count, 'suspected incident')}: see the report."
        )
    return lines


def _suggested(suggestion: Suggestion) -> str:
    sensor = suggestion.sensor
    device = f" (with the rest of {sensor.device})" if sensor.device else ""
    error = f"{suggestion.tolerance:.3g} {sensor.unit}".strip()
    return f"  {sensor.name}{device}, at an RMS error of up to {error}: {suggestion.option}"


def _sheet_advice(bundle: Bundle) -> list[str]:
    """Suggests a sheet (a CSV file that describes the sensors) if their names show a need for one.

    That is when sensors seem to share a device, or to report on the device, as a battery does.
    """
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
