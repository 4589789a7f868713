"""`softgauge replay`: run a bundle (the trained models) over recorded readings, as if live."""

from collections import Counter
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trainer.commands.reading import print_notes, print_table, reads_history
from trainer.history.options import ReadOptions

if TYPE_CHECKING:
    from trainer.export.results import ResultsWriter

_BATCHES_PER_WRITE = 16  # writing has a cost per column, so it pays to write more rows at once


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
    from trainer.export.results import ResultsWriter
    from trainer.history.files.load import find_files
    from trainer.history.read import read_history
    from trainer.history.writing import check_outputs, replacing
    from trainer.replay import join, replay_batches, replay_notes
    from trainer.report.recording import Recording

    bundle = load_bundle(bundle_path)
    check_outputs(
        [output, events, report],
        [*find_files(readings), *(bundle_path / name for name in bundle.files())],
    )
    history = read_history(readings, reading.for_bundle(bundle))
    print_notes(replay_notes(bundle, history))

    with one_blas_thread(), ExitStack() as stack:
        table = stack.enter_context(replacing(output))
        log = stack.enter_context(replacing(events)) if events else None
        writer = ResultsWriter(bundle, history, table, log)
        recording = Recording(bundle, history) if report else None
        console = Console(stderr=True)
        progress = Progress(console=console, transient=True, disable=not console.is_terminal)
        task = stack.enter_context(progress).add_task("Replaying", total=len(history.times))
        batches = replay_batches(bundle, history, writer.engine)
        while some := list(islice(batches, _BATCHES_PER_WRITE)):
            results = join(some)
            writer.add(results)
            if recording:
                recording.add(results)
            progress.update(task, completed=writer.frames)
        if report and recording:
            stack.enter_context(replacing(report)).write(recording.render(writer).encode())
    _summarise(writer, output)


def _summarise(writer: "ResultsWriter", output: Path) -> None:
    from edge.engine.records import Quality

    shares = zip(Quality, writer.qualities / writer.frames, strict=True)
    qualities = ", ".join(
        f"{share:.1%} {quality.name.lower()}" for quality, share in shares if share
    )
    print(f"Wrote {writer.frames:,} frames to {output}: {qualities}")
    episodes = ", ".join(f"{count} {kind}" for kind, count in Counter(writer.episodes).items())
    print(f"Episodes: {episodes or 'none'}")
    rows = []
    for shadow in writer.shadow_errors():
        sensor, limit = shadow.sensor, shadow.sensor.tolerance
        verdict = ["", ""] if limit is None else [f"{limit:.3g}", "within"]
        if limit is not None and shadow.error > limit:
            verdict[1] = "over"
        figures = [f"{shadow.readings:,}", f"{shadow.error:.3g}"]
        rows.append([sensor.name, sensor.unit, *figures, *verdict, f"{shadow.good_unplugged:.0%}"])
    if rows:
        print("\nVirtual sensors against their true readings (RMS error)")
        header = ["sensor", "unit", "readings", "error", "tolerance", "", "good if unplugged"]
        print_table(header, rows, text_columns=2)
