"""The entry point of `softgauge-edge`. Its commands are in `edge.service.commands`."""

import signal
import sys


def main(arguments: list[str] | None = None) -> int:
    """Run a command and return its exit status. With no `arguments` it owns the process."""
    if arguments is None:
        # SIGHUP asks for a reload, but kills a process that has no handler yet. Blocked, it waits
        # for the handler. This comes before the imports, which take seconds on a Raspberry Pi.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
    from edge.service.commands import run_command

    return run_command(arguments)


if __name__ == "__main__":
    sys.exit(main())
