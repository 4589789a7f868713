"""The options for reading a history, which `inspect`, `train` and `replay` share."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from trainer.history.options import ReadOptions


def _option(text: str, metavar: str) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="Reading the history")


def _read_options(
    timezone: Annotated[
        str | None, _option("Zone of times that name none, such as Europe/Rome.", "ZONE")
    ] = None,
    period: Annotated[float | None, _option("Seconds between frames.", "TIME")] = None,
) -> ReadOptions:
    return ReadOptions(timezone=timezone, period=period)


def reads_history(command: Callable[..., None]) -> Callable[..., None]:
    """Offers the reading options in place of a command's parameter `reading: ReadOptions`."""
    shared = inspect.signature(_read_options).parameters
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]

    @functools.wraps(command)
    def with_options(**values: Any) -> None:
        reading = _read_options(**{name: values.pop(name) for name in shared})
        command(**values, reading=reading)

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *shared.values())]
    with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_options.__annotations__ = {p.name: p.annotation for p in parameters}
    return with_options
