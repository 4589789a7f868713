"""A paho client that moves the same bytes and computes nothing: python paho_floor.py JOB.json"""

import json
import socket
import sys
from pathlib import Path

from paho.mqtt.client import CallbackAPIVersion, Client

job = json.loads(Path(sys.argv[1]).read_text())
ANSWER, LAST = job["answer"].encode(), job["physical"][-1]


def on_message(client, _, message):
    levels = message.topic.split("/")
    if len(levels) == 2 or levels[2] == LAST:
        client.publish(f"softgauge/rival/{levels[1]}/readings", ANSWER)


client = Client(CallbackAPIVersion.VERSION2)
client.on_connect = lambda *_: client.subscribe("plant/#")
client.on_subscribe = lambda *_: client.publish("softgauge/rival/status", "online", retain=True)
client.on_message = on_message
client.connect("127.0.0.1", job["port"])
client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
client.loop_forever()
