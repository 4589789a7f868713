"""Attempts to break the gateway. The tests run them short, and `benchmarks.fleet` long.

Each takes a folder, a bundle's path and a `Length`, asserts what must hold, and returns its facts.
"""

import signal
import time
from dataclasses import dataclass, replace
from random import Random

import orjson

from edge.bundle import load_bundle
from edge.events import iso_time
from firmware_sim.commands.sources import sensors_of
from firmware_sim.device import Firmware
from firmware_sim.dialects import DIALECTS
from firmware_sim.incidents import Incident
from firmware_sim.network import Message
from firmware_sim.scenario import MAX_SPEED, Scenario, default_scenario
from firmware_sim.troubles import TROUBLE_KINDS, random_troubles
from testbed.daemon import ROOT
from testbed.operator import ALLOWED, COMMANDS
from testbed.site import INPUTS, Site
from testbed.sparkplug import Node

ROUND = 100  # frames from one disturbance to the next
SIX_HOURS = 6 * 3600
# Installed in the gateway's process alone: each SIGUSR1 moves its wall clock.
JUMPING_CLOCK = f"""
import itertools, signal, time
offsets, true_time = itertools.cycle([{SIX_HOURS}, 0, -{SIX_HOURS}, 0]), time.time
def jump(*_):
    offset = next(offsets)
    time.time = lambda: true_time() + offset
signal.signal(signal.SIGUSR1, jump)
"""
# Likewise: until SIGUSR1, its engine takes a millisecond more for each frame.
SLOW_ENGINE = """
import signal, time
from edge.engine.engine import Engine
step = Engine.step
def slow_step(engine, frames):
    time.sleep(len(frames.assets) / 1000)
    return step(engine, frames)
Engine.step = slow_step
signal.signal(signal.SIGUSR1, lambda *_: setattr(Engine, "step", step))
"""


@dataclass(frozen=True)
class Length:
    """How long and how large the trials are."""

    assets: int
    rounds: int  # of each disturbance
    kills: int
    freeze: float  # seconds
    flood: int  # frames


def scenario_with_incidents(assets, rounds, speed=12_000):
    """Flawless devices. In every round one asset has an anomaly and another a dead sensor."""
    incidents = tuple(
        Incident(kind, ROUND * turn + 20, frames=20, asset=(2 * turn + shift) % (assets - 1))
        for turn in range(rounds)
        for shift, kind in enumerate(("anomaly", "silent"))
    )
    firmware = (Firmware("kepware", devices=2), Firmware("json"))
    return Scenario(assets, ROUND * (rounds + 2), speed, firmware=firmware, incidents=incidents)


def unruly_firmware(folder, bundle_path, length):
    bundle = load_bundle(bundle_path)
    outline = Scenario(max(length.assets, 11), ROUND * (length.rounds + 4), speed=12_000)
    scenario = default_scenario(outline, sensors_of(bundle), bundle.period)
    firmware = (*map(scenario.firmware_of, range(outline.assets - 1)), Firmware())
    with Site(folder, bundle_path, replace(scenario, firmware=firmware)) as site:
        facts = site.check()
        site.check_bystander()
        site.check_events()
        assert site.stats()["messages"] == sum(device.sent for device in site.fleet.devices)
        caught = {
            incident.kind
            for asset in site.fleet.assets
            for incident in asset.incidents
            if site.scorecard.first_alarm(asset, incident)
        }
        assert caught >= {"anomaly", "silent", "absurd"}
        return facts | {"kinds caught, of 8": len(caught)}


def troubled_devices(folder, bundle_path, length, seed=0):
    """Troubles at random, on assets of four devices that speak every dialect with a time."""
    dialects = [name for name, dialect in DIALECTS.items() if dialect.timestamp_resolution]
    assets, frames = max(length.assets, len(dialects) + 1), ROUND * (length.rounds + 3)
    firmware = [Firmware(dialects[n % len(dialects)], devices=4) for n in range(assets - 1)]
    kinds = tuple(each for each in TROUBLE_KINDS if each != "zero")  # the plant has no counter
    troubles = random_troubles(kinds, [4] * (assets - 1), range(20, frames - 20), 30, seed)
    scenario = Scenario(assets, frames, 12_000, seed, (*firmware, Firmware()), troubles=troubles)
    with Site(folder, bundle_path, scenario) as site:
        facts = site.check()
        site.check_bystander()
        assert {each.kind for each in troubles} == set(kinds)
        return facts | {"troubles": len(troubles)}


def broker_killed_and_restarted_empty(folder, bundle_path, length):
    with Site(folder, bundle_path, scenario_with_incidents(length.assets, length.rounds)) as site:
        for _ in range(length.rounds):
            site.play(18)
            # A gateway that is stopped in mid-step writes first, and loses what it has not read.
            site.stats()
            # The gateway reads the start of an anomaly only after the broker has gone.
            with site.gateway_stopped():
                site.play(6)
                site.network.serve(time.monotonic() + 0.2)
                site.broker.kill()
            site.play(30)
            # An empty broker keeps events for nobody, so the scorecard must be back first.
            with site.gateway_stopped():
                site.broker.start()
                site.wait(lambda: site.network.connected, "the devices to return")
            site.wait_until_up()
            site.play(ROUND - 54)
        facts = site.check()
        site.check_events()
        stats = site.stats()
        uncounted = stats["frames"] - stats["offline"] - site.scorecard.frames
        return facts | {"dropped offline": stats["offline"], "lost in the socket": uncounted}


def broker_frozen(folder, bundle_path, length):
    with Site(folder, bundle_path, scenario_with_incidents(length.assets, length.rounds)) as site:
        for _ in range(length.rounds):
            site.play(21)
            site.broker.freeze()
            site.play(10)
            site.network.serve(time.monotonic() + length.freeze)
            site.broker.thaw()
            site.wait_until_up()
            site.play(ROUND - 31)
        facts = site.check()
        site.check_events()
        return facts | {"connections": site.stats()["connections"]}


def gateway_killed(folder, bundle_path, length):
    random = Random(0)
    with Site(folder, bundle_path, scenario_with_incidents(length.assets, length.kills)) as site:
        for _ in range(length.kills):
            before = random.randrange(ROUND - 10)
            site.play(before)
            time.sleep(random.uniform(0, 0.002))
            site.daemon.kill()
            site.daemon.start()
            site.play(10)
            # Now and then the next kill comes while it is still starting.
            if random.random() < 0.8:
                site.wait_until_up()
            site.play(ROUND - 10 - before)
        site.wait_until_up()
        facts = site.check()
        assert "set aside" not in site.daemon.log
        alarms = site.scorecard.alarms.values()
        latest = {
            (each.asset, each.kind, each.sensors if each.kind == "sensor_fault" else ()): each
            for each in alarms
        }
        left_open = [each for each in latest.values() if each.state == "start"]
        assert not [each for each in left_open if each not in site.scorecard.false_alarms()]
        return facts | {"kills": length.kills}


def clock_jumps(folder, bundle_path, length):
    (folder / "sitecustomize.py").write_text(JUMPING_CLOCK)
    scenario = scenario_with_incidents(length.assets, length.rounds)
    with Site(folder, bundle_path, scenario, [{"env": {"PYTHONPATH": str(folder)}}]) as site:
        unstamped, heard = site.network.add("bare"), site.collect("softgauge/+/bare/readings")
        site.wait_until_up()
        truth, jumps = site.bystander.truth, 4 * length.rounds
        for jump in range(jumps):
            site.daemon.process.send_signal(signal.SIGUSR1)
            site.play(ROUND // 4)
            for column, sensor in enumerate(site.bundle.physical):
                value = b"%f" % truth.values[jump, column]
                assert unstamped.send(Message(f"sim/bare/bare/{sensor.name}", value))
            site.wait(lambda: len(heard) > jump, "the unstamped frame")  # noqa: B023
        facts = site.check()
        site.check_bystander()
        site.check_events()
        assert [each["substituted"] for each in heard] == [[]] * jumps
        assert heard[0]["time"] > heard[1]["time"] > heard[2]["time"], "the clock did not jump"
        assert not site.scorecard.lost
        return facts | {"jumps": jumps}


def reloads_under_load(folder, bundle_path, length):
    bundle = load_bundle(bundle_path)
    wider = tuple(replace(each, band=each.band * 1.1) for each in bundle.estimators)
    (folder / "other").mkdir()
    for name, content in replace(bundle, estimators=wider).files().items():
        (folder / "other" / name).write_bytes(content)
    with Site(folder, bundle_path, scenario_with_incidents(length.assets, length.rounds)) as site:
        for _ in range(length.rounds):
            for path in (folder / "other", folder / "absent", bundle_path):
                site.play(ROUND // 3)
                site.daemon.reload(bundle=str(path))
        facts = site.check()
        site.check_events()
        assert site.stats()["reloads"]
        assert not site.scorecard.lost
        return facts | {"reloads": 3 * length.rounds}


def tenfold_traffic(folder, bundle_path, length):
    """More frames come than the engine can take. The gateway must read them all, and shed."""
    (folder / "sitecustomize.py").write_text(SLOW_ENGINE)
    settings = {"limits": {"backlog": 10_000}, "env": {"PYTHONPATH": f"{folder}:{ROOT}"}}
    rounds = length.flood // length.assets // ROUND
    scenario = scenario_with_incidents(length.assets, rounds, MAX_SPEED)
    with Site(folder, bundle_path, scenario, [settings]) as site:
        scorecard = site.scorecard
        site.play(ROUND * rounds)
        sent = sum(device.sent for device in site.fleet.devices)
        site.wait(
            lambda: scorecard.stats["gateway0"]["messages"] == sent, "every message to be read"
        )
        excess = scorecard.expected // max(scorecard.frames, 1)
        site.daemon.process.send_signal(signal.SIGUSR1)
        facts = site.check()
        site.check_events()
        stats = site.stats()
        assert stats["shed"] == scorecard.lost > 0
        return facts | {"times its pace": excess, "counted as shed": stats["shed"]}


def two_gateways(folder, bundle_path, length):
    shares = [{"share": "1/2"}, {"share": "2/2"}]
    with Site(
        folder, bundle_path, scenario_with_incidents(length.assets, length.rounds), shares
    ) as site:
        facts = site.check()
        site.check_bystander()
        scorecard = site.scorecard
        first = sum("gateway0" in gateways for gateways in scorecard.served_by.values())
        assert 0 < first < length.assets
        assert (scorecard.frames, scorecard.lost) == (scorecard.expected, 0)
        return facts | {"assets of the first": first, "of the second": length.assets - first}


def operators_at_random(folder, bundle_path, length):
    """Commands about any asset but the bystander, which must notice none of them."""
    random, sent = Random(0), 0
    scenario = scenario_with_incidents(length.assets, length.rounds)
    with Site(folder, bundle_path, scenario, [{"commands": ALLOWED}]) as site:
        operator, replies = site.network.add("operator"), site.collect("softgauge/+/reply")
        site.wait_until_up()
        site.play(10)
        site.wait(lambda: len(site.scorecard.served_by) == length.assets, "every asset")
        for sent in range(1, ROUND * length.rounds // 2):
            site.play(2)
            request = {"asset": random.choice(site.fleet.assets[:-1]).name, "id": sent}
            topic = f"softgauge/gateway0/{random.choice(COMMANDS)}"
            assert operator.send(Message(topic, orjson.dumps(request)))
        facts = site.check()
        site.check_bystander()
        site.wait(lambda: len(replies) == sent, "every reply")
        assert all(reply["ok"] for reply in replies)
        assert not site.scorecard.lost
        return facts | {"commands": sent}


def sparkplug_node_loses_messages(folder, bundle_path, length):
    """In each round one message is lost. The gateway must ask for births, and then carry on."""
    settings = {"inputs": [*INPUTS, {"sparkplug": "plant"}]}
    scenario = scenario_with_incidents(length.assets, length.rounds)
    with Site(folder, bundle_path, scenario, [settings]) as site:
        node, link, requests = Node(), site.network.add("node"), []
        site.network.listen("node_commands", ["spBv1.0/plant/NCMD/hall"], requests.append)
        heard = site.collect("softgauge/+/press/readings")
        site.wait_until_up()
        truth = site.bystander.truth.only([sensor.name for sensor in site.bundle.physical])
        rows = [dict(zip(truth.names, each, strict=True)) for each in truth.values.tolist()]
        sent = {iso_time(when): values for when, values in zip(truth.times, rows, strict=True)}
        for row in range(ROUND * length.rounds):
            frame = "press", rows[row], truth.times[row]
            born = row % ROUND in (0, ROUND // 2 + 2)
            if born and row % ROUND:
                site.wait(lambda: len(requests) > row // ROUND, "a request for births")  # noqa: B023
            messages = node.births(*frame) if born else [node.message("DDATA", *frame)]
            for message in messages if row % ROUND != ROUND // 2 else ():
                assert link.send(Message(*message))
            site.play(1)
        last = iso_time(truth.times[row])
        site.wait(lambda: any(each["time"] == last for each in heard), "the node's last frame")
        facts = site.check()
        site.check_bystander()
        good = [each for each in heard if each["quality"] == "good" and each["time"] <= last]
        assert good and all(sent[each["time"]].items() <= each["values"].items() for each in good)
        return facts | {"messages lost": length.rounds, "good frames of the node": len(good)}


TRIALS = (
    unruly_firmware,
    troubled_devices,
    broker_killed_and_restarted_empty,
    broker_frozen,
    gateway_killed,
    clock_jumps,
    reloads_under_load,
    tenfold_traffic,
    two_gateways,
    operators_at_random,
    sparkplug_node_loses_messages,
)
