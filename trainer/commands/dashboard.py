"""`softgauge dashboard`: web pages of the gateways on a broker."""

from pathlib import Path
from typing import Annotated

import typer


def dashboard(
    config: Annotated[
        Path,
        typer.Option("--config", "-c", metavar="FILE", help="A gateway.yaml, for its broker."),
    ],
    port: Annotated[
        int, typer.Option(min=0, max=65_535, metavar="N", help="0 takes any free port.")
    ] = 8780,
) -> None:
    """Show every gateway and asset on a broker, in this machine's browser."""
    from edge.config.settings import load_config
    from trainer.dashboard.server import serve

    serve(load_config(config), port, lambda url: typer.echo(f"The dashboard is at {url}"))
