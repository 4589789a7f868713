"""Runs `softgauge` in this process, as a user would from a shell."""

import contextlib
import io
import sys
from typing import NamedTuple
from unittest.mock import patch

from trainer.cli import main


class Ran(NamedTuple):
    status: int
    out: str
    err: str


def softgauge(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with (
        patch.object(sys, "argv", ["softgauge", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            return Ran(stop.code or 0, out.getvalue(), err.getvalue())
    return Ran(0, out.getvalue(), err.getvalue())
