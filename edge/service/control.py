"""The local socket through which `activate` and `rollback` reach a running gateway.

A signal would bring no answer, and needs a process id, which may be stale. This is a Unix socket in
Linux's abstract namespace, named after the configuration file. It needs no writable folder, cannot
be reached from the network, and disappears with the process. Only root and the gateway's own user
are served, as only they could signal it.

A connection carries one line, `report` or `reload`, and gets one line back: a `Report` as JSON.
"""

import hashlib
import json
import os
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from threading import Thread

from edge.errors import InputError
from edge.mqtt.stats import log
from edge.service.loop_calls import LoopCalls

REPORT, RELOAD, DENIED = b"report\n", b"reload\n", b"denied\n"
REQUEST_TIMEOUT = 5.0  # seconds for which a client that says nothing can hold up the next
CREDENTIALS = struct.Struct("iII")  # Linux's `struct ucred`: process, user and group ids


@dataclass(frozen=True)
class Report:
    """What a gateway says of itself, after the reload if one was asked for."""

    process: int
    label: str  # of the bundle that it runs
    loaded_from: str | None  # the checksum of that bundle's sensor map
    refusal: str | None  # why it did not reload


class ControlSocket:
    """The gateway's end, for the configuration in `file`.

    Create it before the bundle is read. A request then waits for a gateway that is still starting,
    which might otherwise go unnoticed and run the bundle that has just been replaced.
    """

    def __init__(self, file: Path) -> None:
        self._listener: socket.socket | None = None
        if sys.platform != "linux":
            return
        listener = socket.socket(socket.AF_UNIX)
        try:
            listener.bind(_address(file))
            listener.listen()
            self._listener = listener
        except OSError as error:
            listener.close()
            log.warning(
                "activate and rollback cannot reach this gateway (%s); is another running with %s?",
                error.strerror,
                file,
            )

    def start(self, calls: LoopCalls, answer: Callable[[bool], Report]) -> None:
        """Serves requests. The loop calls `answer` for each, with whether it is to reload."""
        if self._listener:
            Thread(target=self._serve, args=[self._listener, calls, answer], daemon=True).start()

    def close(self) -> None:
        if listener := self._listener:
            self._listener = None
            listener.shutdown(socket.SHUT_RDWR)  # ends the thread's wait in `accept`
            listener.close()

    def _serve(
        self, listener: socket.socket, calls: LoopCalls, answer: Callable[[bool], Report]
    ) -> None:
        while self._listener:
            with suppress(OSError), listener.accept()[0] as link, link.makefile("rb") as lines:
                link.settimeout(REQUEST_TIMEOUT)
                peer = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
                if CREDENTIALS.unpack(peer)[1] not in (0, os.geteuid()):
                    link.sendall(DENIED)
                elif (request := lines.readline(64)) in (REPORT, RELOAD):
                    report = calls.submit(partial(answer, request == RELOAD)).result()
                    link.sendall(json.dumps(asdict(report)).encode() + b"\n")


def ask(file: Path, request: bytes, timeout: float) -> Report | None:
    """The answer of the gateway that runs with `file`; None if none does, or it stops meanwhile.

    Raises `TimeoutError` if it is silent for `timeout` seconds. It may still act on the request.
    """
    with socket.socket(socket.AF_UNIX) as link, link.makefile("rb") as lines:
        link.settimeout(timeout)
        try:
            link.connect(_address(file))
            with suppress(BrokenPipeError):  # a denial does not wait for the request
                link.sendall(request)
            line = lines.readline()
        except ConnectionError:
            return None
        except BlockingIOError:  # its queue of connections is full
            raise TimeoutError from None
    if line == DENIED:
        raise InputError(f"{file}: its gateway runs as another user; use sudo")
    return Report(**json.loads(line)) if line else None


def _address(file: Path) -> bytes:
    """A hash of the path, since an address holds at most 108 bytes."""
    return b"\0softgauge-" + hashlib.sha256(os.fsencode(file.resolve())).hexdigest().encode()
