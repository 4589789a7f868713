"""`softgauge`: the workstation's commands."""

import atexit
import gc
import io
import sys
from typing import NoReturn

from edge.errors import InputError, missing_extra


def main() -> None:
    """Runs a command. A mistake in the user's input prints one message and exits with status 2."""
    # Otherwise Python searches every imported module for garbage as it exits, which takes 0.2 s.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name may have letters that the terminal's encoding lacks. stderr escapes them already.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        import typer
    except ModuleNotFoundError:
        _ask_for_extra("typer")
    from trainer.commands.dashboard import dashboard
    from trainer.commands.inspect import inspect
    from trainer.commands.replay import replay
    from trainer.commands.train import train

    app = typer.Typer(
        help="Learn which sensors can be unplugged, and how well their readings can be estimated.",
        add_completion=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for command in (inspect, train, replay, dashboard):
        app.command()(command)
    try:
        app()
    except InputError as error:
        print(f"softgauge: {error}", file=sys.stderr)
        sys.exit(2)
    except ModuleNotFoundError as error:
        _ask_for_extra(error.name)


def _ask_for_extra(module: str | None) -> NoReturn:
    """The dashboard and the trainer can each be installed without the other's libraries."""
    extra = "dashboard" if sys.argv[1:2] == ["dashboard"] else "trainer"
    print(f"softgauge: {missing_extra(module, extra)}", file=sys.stderr)
    sys.exit(2)


if __name__ == "__main__":
    main()
