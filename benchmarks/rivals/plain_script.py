"""The gateway's job as a good programmer would script it: paho, json, LiteRT and river.

    python plain_script.py JOB.json

One HalfSpaceTrees serves every asset. That is kind to the script: a detector for each would have
its own trees to build, to store and to bring into the cache.
"""

import json
import math
import socket
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from paho.mqtt.client import CallbackAPIVersion, Client
from river.anomaly import HalfSpaceTrees

job = json.loads(Path(sys.argv[1]).read_text())
PHYSICAL, VIRTUAL = job["physical"], job["virtual"]
MEAN, DEVIATION, LOW, HIGH = (np.array(job[key]) for key in ("mean", "deviation", "low", "high"))
OUT_MEAN, OUT_DEVIATION = np.array(job["out_mean"]), np.array(job["out_deviation"])
KEEP = np.array(job["keep"])[:, None]

model = Interpreter(model_path=job["model"], num_threads=1)
model.allocate_tensors()
SOURCE, RESULT = model.get_input_details()[0]["index"], model.get_output_details()[0]["index"]
ranges = zip(MEAN + LOW * DEVIATION, MEAN + HIGH * DEVIATION, strict=True)
limits = {name: (float(a), float(b)) for name, (a, b) in zip(PHYSICAL, ranges, strict=True)}
detector = HalfSpaceTrees(limits=limits, seed=0)
partial, averages = {}, {}


def estimate(asset, readings, now):
    z = ((np.array([readings[name] for name in PHYSICAL]) - MEAN) / DEVIATION).clip(LOW, HIGH)
    averages[asset] = z + (past := KEEP * (averages.get(asset, z) - z))
    waves = [wave(rate * now) for rate in job["waves"] for wave in (math.sin, math.cos)]
    model.set_tensor(SOURCE, np.concatenate((z, past.ravel(), waves), dtype=np.float32)[None])
    model.invoke()
    return (model.get_tensor(RESULT)[0] * OUT_DEVIATION + OUT_MEAN).round(4).tolist()


def on_message(client, _, message):
    _, asset, *sensor = message.topic.split("/")
    if sensor:
        readings = partial.setdefault(asset, {})
        readings[sensor[0]] = float(message.payload)
        if len(readings) < len(PHYSICAL):
            return
        del partial[asset]
        now = time.time()
    else:
        readings = json.loads(message.payload)
        now = readings.pop("time")
    score = detector.score_one(readings)
    detector.learn_one(readings)
    answer = {
        "time": datetime.fromtimestamp(now, UTC).isoformat(),
        "quality": "good",
        "score": score,
        "values": readings | dict(zip(VIRTUAL, estimate(asset, readings, now), strict=True)),
        "bands": job["bands"],
    }
    client.publish(f"softgauge/rival/{asset}/readings", json.dumps(answer))


client = Client(CallbackAPIVersion.VERSION2)
client.on_connect = lambda *_: client.subscribe("plant/#")
client.on_subscribe = lambda *_: client.publish("softgauge/rival/status", "online", retain=True)
client.on_message = on_message
client.connect("127.0.0.1", job["port"])
client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
client.loop_forever()
