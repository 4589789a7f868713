"""An MQTT broker inside this process, so that the demo needs no system package."""

import asyncio
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from amqtt.broker import Broker

from firmware_sim.network import Address

LOOPBACK = "127.0.0.1"


@contextmanager
def embedded_broker() -> Iterator[Address]:
    """Run a broker on a free port. It has no authentication, so it binds to loopback only."""
    # amqtt reports every ordinary disconnection as a warning.
    for name in ("amqtt", "transitions"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with socket.create_server((LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="broker", daemon=True)
    thread.start()
    try:
        broker = asyncio.run_coroutine_threadsafe(_start(port), loop).result()
        try:
            yield Address(LOOPBACK, port)
        finally:
            asyncio.run_coroutine_threadsafe(_stop(broker), loop).result(timeout=10)
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def _start(port: int) -> Broker:
    anonymous = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    listener = {"type": "tcp", "bind": f"{LOOPBACK}:{port}"}
    broker = Broker({"listeners": {"default": listener}, "plugins": anonymous})
    await broker.start()
    return broker


async def _stop(broker: Broker) -> None:
    await broker.shutdown()
    leftovers = asyncio.all_tasks() - {asyncio.current_task()}
    for task in leftovers:
        task.cancel()
    await asyncio.gather(*leftovers, return_exceptions=True)
