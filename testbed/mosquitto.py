"""A real broker on loopback, and a client that stands for the rest of the site.

The broker is Mosquitto where that is installed, and amqtt elsewhere.
"""

import getpass
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from paho.mqtt.client import Client, topic_matches_sub
from paho.mqtt.enums import CallbackAPIVersion

from testbed.ports import free_port

MOSQUITTO = shutil.which("mosquitto", path=os.environ.get("PATH", "") + ":/usr/sbin")
needs_mosquitto = pytest.mark.skipif(not MOSQUITTO, reason="Mosquitto is not installed")
# Mosquitto grants a subscription that its `acl_file` forbids; only this plugin refuses one.
DYNAMIC_SECURITY = next(Path("/usr/lib").glob("*/mosquitto_dynamic_security.so"), None)

AMQTT = """
import asyncio, sys
from amqtt.broker import Broker

async def serve():
    await Broker({
        "listeners": {"default": {"type": "tcp", "bind": f"127.0.0.1:{sys.argv[1]}"}},
        "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
    }).start()
    await asyncio.Event().wait()

asyncio.run(serve())
"""


def wait_for(condition, what="the condition", timeout=60):
    """Return what `condition` gives, once that is true."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


class Broker:
    """Runs inside `with`. `settings` are more lines for mosquitto.conf; it keeps its port."""

    def __init__(self, folder, settings="allow_anonymous true"):
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.process = None
        self.log = folder / f"broker-{self.port}.log"
        self._config = folder / f"broker-{self.port}.conf"
        self._config.write_text(
            f"user {getpass.getuser()}\nset_tcp_nodelay true\nmax_queued_messages 100000\n"
            f"listener {self.port} 127.0.0.1\n{settings}\n"
        )

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        """Start, or start again with nothing remembered."""
        fallback = [sys.executable, "-c", AMQTT, str(self.port)]
        command = [MOSQUITTO, "-c", self._config] if MOSQUITTO else fallback
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_for(self._listening, "the broker to listen")
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def reload(self):
        """Make Mosquitto read its access rules again."""
        self.process.send_signal(signal.SIGHUP)

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def _listening(self):
        assert self.process.poll() is None, self.log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Peer:
    """Publishes as the devices would, and keeps what is published under `topics`.

    `prepare(client)` can add a login or TLS. It is subscribed by the time `with` is entered.
    """

    def __init__(self, broker, topics=("softgauge/#",), prepare=None):
        self.messages = []
        self.client = Client(CallbackAPIVersion.VERSION2)
        self._port = broker.port
        self._subscribed = threading.Event()
        self.client.on_connect = lambda client, *_: client.subscribe([(t, 1) for t in topics])
        self.client.on_subscribe = lambda *_: self._subscribed.set()
        self.client.on_message = lambda _client, _data, message: self.messages.append(message)
        if prepare:
            prepare(self.client)

    def __enter__(self):
        self.client.connect("127.0.0.1", self._port)
        self.client.loop_start()
        assert self._subscribed.wait(60), "the broker did not answer"
        return self

    def __exit__(self, *_):
        self.client.disconnect()
        self.client.loop_stop()

    def publish(self, topic, payload, **options):
        """A dict or a list goes as JSON."""
        text = json.dumps(payload) if isinstance(payload, dict | list) else payload
        return self.client.publish(topic, text, **options)

    def heard(self, topic):
        """The payloads so far under a filter: parsed if JSON objects, else text."""
        payloads = [m.payload for m in self.messages[:] if topic_matches_sub(topic, m.topic)]
        return [json.loads(each) if each.startswith(b"{") else each.decode() for each in payloads]

    def wait(self, topic, count=1):
        """The payloads under a filter, once there are at least `count`."""
        wait_for(
            lambda: len(self.messages) >= count and len(self.heard(topic)) >= count,
            f"{count} messages on {topic}",
        )
        return self.heard(topic)
