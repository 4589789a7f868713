"""Signals, and the notifications that systemd expects of a service (`sd_notify`)."""

import os
import signal
import socket
from contextlib import suppress
from math import inf
from types import FrameType


class Supervisor:
    """Within `with`, turns signals into the flags `stop_asked` and `reload_asked`.

    A signal also writes a byte to `waker`, to end the loop's wait. It never interrupts a step.
    """

    def __init__(self, waker: socket.socket) -> None:
        self.stop_asked = False
        self.reload_asked = False
        self._waker = waker
        self._address = os.environ.get("NOTIFY_SOCKET", "")
        self._watchdog = int(os.environ.get("WATCHDOG_USEC") or 0) / 1e6 or inf
        self._fed_at = -inf

    def __enter__(self) -> "Supervisor":
        signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        self._handlers = {number: signal.signal(number, self._on_signal) for number in numbers}
        # The command line blocks SIGHUP from its start, so one that came early is delivered now.
        self._blocked = signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGHUP})
        self.notify("READY=1")
        return self

    def __exit__(self, *_: object) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._blocked)
        signal.set_wakeup_fd(-1)
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def feed_watchdog(self, now: float) -> None:
        """Call it from the working loop, so that a stuck loop is what systemd notices."""
        if self._watchdog < inf and now >= self._fed_at + self._watchdog / 4:
            self._fed_at = now
            self.notify("WATCHDOG=1")

    def notify(self, text: str) -> None:
        if self._address:
            address = "\0" + self._address[1:] if self._address[0] == "@" else self._address
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
                link.sendto(text.encode(errors="replace"), socket.MSG_DONTWAIT, address)

    def _on_signal(self, number: int, _frame: FrameType | None) -> None:
        if number == signal.SIGHUP:
            self.reload_asked = True
        else:
            self.stop_asked = True
