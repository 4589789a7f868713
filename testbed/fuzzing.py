"""Malformed messages and configurations.

The recipes of docs/devices.md are damaged, byte by byte and value by value, and fed through the
router and the framer. So are Sparkplug B sessions, through the host and the sampler, and the
operators' commands. The recipes include line protocol and OPC UA.
Anything but a counted drop or an `InputError` is a crash, and ends the run.
"""

import re
from collections import Counter
from pathlib import Path
from random import Random

import orjson

from edge.bundle import Bundle
from edge.config.settings import Limits, load_config
from edge.engine.framer import Framer
from edge.engine.records import UNAVAILABLE
from edge.engine.sources import NO_SENDER, Sender
from edge.errors import InputError
from edge.events import iso_time
from edge.mqtt.sparkplug.sampling import Sampler
from edge.mqtt.stats import Stats
from edge.mqtt.values import LARGEST, Rejected
from edge.sensor import Sensor
from edge.service.mutes import Mutes
from edge.service.operator_commands import OperatorCommands
from edge.service.pipeline import AssetTable, Pipeline
from testbed.operator import COMMANDS
from testbed.recipes import RECIPES, RouterRig
from testbed.sparkplug import HostRig, Node, metric

FRAGMENTS = [
    *b'null true -0 1e999 -1e308 NaN {} [] [[1]] "" "x" "1_0" "\\ud800" "\\u0000" { } [ ]'.split(),
    *b'{"value":[]} "9999-12-31T23:59:59" "0001-01-01" 253402300800 / + # " , : \\ % *a &a'.split(),
    *b"{asset} {sensor} {0} !!binary ~ ? | - $. .. credential:x %d%d \xff \0 \xc2\xb2".split(),
    *(b" ", b"=", b"\\ ", b'="', b"9i", b'{"Status":[]}', b'{"Type":19}', b"\nm a=1 1\n"),
    *(b"\n", b"\t", b"\n  ", b"9" * 400, b"[" * 1100),
]
VALUE = re.compile(rb'"[^"]*"|[\w.+-]+')
SETTINGS = (
    b"name: shed\nbroker: mqtts://shed:1\nusername: me\ntls: {verify: no}\nshare: 1/2\n"
    b"assets: [a*]\nstate: s\nlimits: {assets: 5}\nrecord: {megabytes: 1}\ncommands: yes\n"
)


def damage(random: Random, data: bytes) -> bytes:
    for _ in range(random.randint(1, 3)):
        start = random.randint(0, len(data))
        end = start + random.choice((0, 1, 1, 5, 1000))
        if random.random() < 0.6 and (value := VALUE.search(data, start)):
            start, end = value.span()
        fragment = random.choice(FRAGMENTS) if random.random() < 0.8 else random.randbytes(2)
        data = data[:start] + fragment + data[end:]
    return data


class Target(RouterRig):
    """Asserts that the router's readings are valid, and passes them on to a framer."""

    def __init__(self, folder: Path, config: str, sensors: list[Sensor]) -> None:
        super().__init__(folder, config, sensors)
        self.framer = Framer(sensors, len(sensors), 1.0)
        self.assets = AssetTable(20)
        self.now = 1.8e9

    def add(
        self,
        asset: str,
        timestamp: float | None,
        columns: list[int],
        values: list[float],
        sender: Sender = NO_SENDER,
    ) -> None:
        assert columns and not any(LARGEST < abs(value) != UNAVAILABLE for value in values)
        row = self.assets.index.get(asset)
        row = self.assets.admit(asset, self.now) if row is None else row
        self.now += 0.3
        self.framer.add(row, columns, values, self.now, timestamp)
        self.framer.expire(self.now)
        if self.framer:
            assert all(map(iso_time, self.framer.take().times))


def make_targets(folder: Path) -> list[Target]:
    targets = []
    for recipe in RECIPES:
        rig = RouterRig(folder, recipe.config)
        for topic, payload, _ in recipe.exchanges:
            rig.send(topic, payload)
        sensors = [Sensor(name) for name in rig.lookup.names]
        targets.append(Target(folder, recipe.config, sensors))
    return targets


def fuzz_messages(targets: list[Target], random: Random, count: int) -> int:
    """How many drops were counted."""
    for _ in range(count):
        index = random.randrange(len(RECIPES))
        topic, payload, _ = random.choice(RECIPES[index].exchanges)
        topic = damage(random, topic) if random.random() < 0.2 else topic
        message = topic.decode(errors="replace"), damage(random, payload), random.random() < 0.05
        targets[index].router.feed([message])
    return sum(target.stats.drops.total() for target in targets)


def fuzz_sparkplug(folder: Path, random: Random, count: int) -> Counter[str]:
    """Messages in any order, some damaged, for `run` and for `record`. Returns `run`'s drops."""
    configs = [
        f'inputs: [{{sparkplug: {nodes}, asset: "{asset}"}}]'
        for nodes in ("plant", "plant/hall")
        for asset in ("{device}", "{node}", "{node}-{device}", "line")
    ]
    sensors = [Sensor(name) for name in ("a", "b", "m/a", "virtual")]
    bundle = Bundle(1.0, "UTC", tuple(sensors[:3]), tuple(sensors[3:]), estimators=(), monitor=None)
    run = HostRig(
        folder, configs[0], sensors, lambda rig: Sampler(rig, bundle, lambda: rig.now, rig.stats)
    )
    record, nodes = HostRig(folder, configs[0]), [Node("hall"), Node("yard")]
    metrics = [
        metric(
            "a", 1.5, alias=0, properties={"keys": [b"Quality"], "values": [{"int_value": 192}]}
        ),
        metric("b", alias=1, datatype=2, int_value=0xFFFB, timestamp=1_800_000_000_000),
        metric("b", 2.0, is_historical=True),
        metric("m", alias=2, datatype=19, template_value={"metrics": [metric("a", 3.0)]}),
        metric("m", is_null=True),
        metric("virtual", alias=3, datatype=12, string_value=b"4.5"),
        metric(alias=0, float_value=1e38),
    ]
    kinds = ["NBIRTH", "DBIRTH", "DBIRTH"] * 3 + ["DDATA"] * 20 + ["NDATA", "NDEATH", "DDEATH"]
    for _ in range(count):
        run.now = record.now = run.now + random.random() / 2
        kind = random.choice(kinds)
        device = random.choice(("pump", "fan")) if kind.startswith("D") else None
        chosen = random.sample(metrics, random.randint(0, len(metrics)))
        topic, data, _ = random.choice(nodes).message(kind, device, chosen, run.now)
        if random.random() < 0.05:
            topic = damage(random, topic.encode()).decode(errors="replace")
        if random.random() < 0.2:
            data = damage(random, data)
        elif random.random() < 0.2:  # one wrong byte often leaves a payload that can be read
            at = random.randrange(len(data))
            data = data[:at] + random.randbytes(1) + data[at + 1 :]
        for rig in (run, record):
            rig.connected = random.random() > 0.005
            rig.send((topic, data, random.random() < 0.01))
            rig.commands.clear()
        run.follower.expire()
        if random.random() < 0.005:
            run.follower.flush()
            run.reconfigure(random.choice(configs))
    return run.stats.drops


def fuzz_commands(bundle: Bundle, random: Random, count: int) -> Counter[bool]:
    """Commands, most of them damaged, between frames. Counts whether each was followed."""
    pipeline, outcomes = Pipeline(bundle, Limits(), 0.0), Counter[bool]()
    pipeline.muted_assets = mutes = Mutes(None, Stats(), 0.0)
    commands = OperatorCommands(pipeline, mutes, lambda asset: None, orjson.loads)
    requests = [
        {"asset": "pump", "id": 7},
        {"asset": "pump", "hours": 0.5, "id": "a"},
        {"asset": "pump", "sensor": bundle.physical[0].name},
    ]
    payloads = [b"pump", *map(orjson.dumps, requests)]
    for number in range(count):
        if number % 20 == 0:
            pipeline.now += bundle.period
            values = [random.gauss(sensor.mean, sensor.deviation) for sensor in bundle.physical]
            pipeline.add("pump", None, list(range(len(values))), values)
            pipeline.step()
            for asset in mutes.over(pipeline.now):
                mutes.end(asset)
        payload = random.choice(payloads)
        try:
            payload = damage(random, payload) if random.random() < 0.8 else payload
            commands.run(random.choice(COMMANDS), payload)
            outcomes[True] += 1
        except Rejected:
            outcomes[False] += 1
    return outcomes


def fuzz_configurations(folder: Path, random: Random, count: int) -> int:
    """How many were refused. The others are put to work on their recipe's messages."""
    refused = 0
    for _ in range(count):
        recipe = random.choice(RECIPES)
        text = damage(random, random.choice((b"", SETTINGS)) + recipe.config.encode())
        (folder / "damaged.yaml").write_bytes(text)
        try:
            load_config(folder / "damaged.yaml")
        except InputError:
            refused += 1
            continue
        rig = RouterRig(folder, text.decode())
        for topic, payload, _ in recipe.exchanges:
            rig.send(topic, payload)
    return refused
