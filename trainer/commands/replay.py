"""`softgauge replay`: run a bundle (the trained models) over recorded readings, as if live."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trainer.commands.reading import print_notes, print_table, reads_history
from trainer.history.options import ReadOptions

if TYPE_CHECKING:
    from edge.bundle import Bundle
    from edge.engine.records import Results
    from trainer.export.results import AssetTotals, ShadowError
    from trainer.history.table import History, Note

_ROWS_SHOWN = 40  # of a table by asset, which should fit on a screen


@reads_history
def replay(
    bundle_path: Annotated[Path, typer.Argument(metavar="BUNDLE", help="What train wrote.")],
    readings: Annotated[
        list[Path], typer.Argument(metavar="READINGS", help="Files or folders, as for train.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="OUT.csv", help="A row per frame.")
    ],
    events: Annotated[
        Path | None, typer.Option(metavar="OUT.jsonl", help="The events, one per line.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="OUT.html", help="Charts of what happened.")
    ] = None,
    *,
    reading: ReadOptions,
) -> None:
    """Run the gateway's own engine over recorded readings."""
    from rich.console import Console
    from rich.progress import Progress

    from edge.bundle import load_bundle
    from trainer.dataset.threads import one_blas_thread
    from trainer.export.results import ResultsWriter, replay_asset
    from trainer.history.files.load import find_files
    from trainer.history.fleet import AssetStream
    from trainer.history.writing import check_outputs, replacing
    from trainer.replay import replay_notes

    bundle = load_bundle(bundle_path)
    check_outputs(
        [output, events, report],
        [*find_files(readings), *(bundle_path / name for name in bundle.files())],
    )
    assets = AssetStream(readings, reading.for_bundle(bundle))
    totals: list[AssetTotals] = []
    with one_blas_thread(), ExitStack() as stack:
        table = stack.enter_context(replacing(output))
        log = stack.enter_context(replacing(events)) if events else None
        writer = ResultsWriter(bundle, table, log, assets.is_fleet)
        recording = None
        if report:
            from trainer.report.recording import Recording

            recording = Recording(bundle, assets.is_fleet)
        console = Console(stderr=True)
        progress = Progress(console=console, transient=True, disable=not console.is_terminal)
        task = stack.enter_context(progress).add_task("Replaying", total=assets.count)

        def take(history: "History", rows: slice, results: "Results") -> None:
            writer.add(history, rows, results)
            if recording:
                recording.add(history, rows, results)
            progress.advance(task, len(results.times) / len(history.times))

        for history in assets:
            totals.append(replay_asset(bundle, history, partial(take, history)))
            if recording:
                recording.end_asset(totals[-1])
        notes = replay_notes(bundle, replace(history, notes=assets.notes))
        notes += _newcomer_notes(bundle, totals)
        if report and recording:
            stack.enter_context(replacing(report)).write(recording.render(notes).encode())
    print_notes(notes)
    _summarise(totals, output, assets.is_fleet)


def _newcomer_notes(bundle: "Bundle", totals: list["AssetTotals"]) -> tuple["Note", ...]:
    """A note for each asset that a fleet's bundle does not know, which may be a misspelling."""
    from trainer.history.table import UNNAMED_ASSET, Note

    if not bundle.fleet:
        return ()
    action = "replayed as a new asset, with the fleet's model"
    unknown = [asset.name for asset in totals if not bundle.profile(asset.name)]
    if unknown == [UNNAMED_ASSET]:
        advice = "to replay one of its assets, name the file after it and give --asset-files"
        return (Note("", "the readings name no asset of the bundle", f"{action}; {advice}"),)
    return tuple(Note(name, "is not among the bundle's assets", action) for name in unknown)


def _summarise(totals: list["AssetTotals"], output: Path, fleet: bool) -> None:
    from edge.engine.records import Quality
    from trainer.export.results import worst_first, worst_shadows_first

    frames = sum(asset.frames for asset in totals)
    shares = {q: sum(asset.qualities[q] for asset in totals) / frames for q in Quality}
    qualities = ", ".join(f"{share:.1%} {q.name.lower()}" for q, share in shares.items() if share)
    print(f"Wrote {frames:,} frames to {output}: {qualities}")
    episodes = sum((asset.episodes for asset in totals), Counter[str]())
    print(f"Episodes: {_kinds(episodes) or 'none'}")
    if fleet:
        print("\nBy asset, worst first")
        header = ["asset", "episodes", "frames", "good", "alarms", "over tolerance"]
        _print_first(header, [_asset_row(asset) for asset in worst_first(totals)], 2)
    if shadows := worst_shadows_first(totals) if fleet else totals[0].shadows:
        print("\nVirtual sensors against their true readings (RMS error)" + ", worst first" * fleet)
        header = ["sensor", "unit", "readings", "error", "tolerance", "", "good if unplugged"]
        if fleet:
            _print_first(["asset", *header], [[s.asset, *_shadow_row(s)] for s in shadows], 3)
        else:
            print_table(header, [_shadow_row(shadow) for shadow in shadows], text_columns=2)
    if lines := [f"{asset.name}: {line}" for asset in totals for line in asset.commissioning]:
        print("\nCommissioning, as a gateway would have logged it", *lines, sep="\n")


def _kinds(episodes: Counter[str]) -> str:
    return ", ".join(f"{count} {kind}" for kind, count in episodes.items())


def _asset_row(asset: "AssetTotals") -> list[str]:
    over = f"{len(asset.over)} of {len(asset.shadows)}" if asset.shadows else ""
    figures = [f"{asset.frames:,}", f"{asset.good:.1%}", f"{asset.alarms:,}", over]
    return [asset.name, _kinds(asset.episodes), *figures]


def _shadow_row(shadow: "ShadowError") -> list[str]:
    sensor, limit = shadow.sensor, shadow.sensor.tolerance
    verdict = (
        ["", ""] if limit is None else [f"{limit:.3g}", "over" if shadow.ratio > 1 else "within"]
    )
    figures = [f"{shadow.readings:,}", f"{shadow.error:.3g}"]
    return [sensor.name, sensor.unit, *figures, *verdict, f"{shadow.good_unplugged:.0%}"]


def _print_first(header: list[str], rows: list[list[str]], text_columns: int) -> None:
    print_table(header, rows[:_ROWS_SHOWN], text_columns)
    if len(rows) > _ROWS_SHOWN:
        print(f"and {len(rows) - _ROWS_SHOWN:,} more; --report lists each asset with its errors")
