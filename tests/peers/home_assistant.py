"""The gateway against a real Home Assistant, set up as the walkthrough says.

`make test-home-assistant` runs it, in a network namespace that has only loopback.
"""

import json
import os
import re
import subprocess
import time
from dataclasses import replace
from pathlib import Path
from textwrap import dedent

import yaml

from edge.bundle import load_bundle
from edge.config.starter import starter_config
from testbed.daemon import ROOT, Daemon
from testbed.mosquitto import Broker, Peer, wait_for

OWN = "softgauge_gateway_main"
QUALITY = f"sensor.{OWN}_quality"
PROMISED = 10  # seconds in which the present state is shown


class HomeAssistant:
    """Runs inside `with`. Its registries outlast a restart."""

    def __init__(self, folder, broker):
        assert len(Path("/proc/net/route").read_text().splitlines()) <= 1, "there is a network"
        self._folder = folder
        page = (ROOT / "docs/walkthroughs.md").read_text(encoding="utf-8")
        config = yaml.safe_load(dedent(re.search(r"    mqtt_statestream:\n(    .+\n)+", page)[0]))
        config["http"] = {"server_host": "127.0.0.1"}
        entry = {"entry_id": "mqtt", "domain": "mqtt", "title": "", "source": "user", "version": 1}
        entry["data"] = {"broker": "127.0.0.1", "port": broker.port}
        store = {"version": 1, "key": "core.config_entries", "data": {"entries": [entry]}}
        (folder / ".storage").mkdir(parents=True)
        (folder / ".storage/core.config_entries").write_text(json.dumps(store))
        (folder / "configuration.yaml").write_text(yaml.safe_dump(config))

    def __enter__(self):
        peer = ROOT / "testbed/home_assistant_peer/peer.py"
        command = [
            os.environ["HOME_ASSISTANT_PYTHON"],
            "-I",
            peer,
            "--skip-pip",
            "-c",
            self._folder,
        ]
        with (self._folder / "out").open("w") as out, (self._folder / "err").open("a") as err:
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=out, stderr=err)
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.communicate(timeout=60)

    def set(self, id, state):
        self._process.stdin.write(f"{id} {state}\n".encode())
        self._process.stdin.flush()

    @property
    def log(self):
        return (self._folder / "err").read_text()

    def changes(self, since=0):
        assert self._process.poll() is None, self.log
        lines = (self._folder / "out").read_text().split("\n")[:-1]
        return [each for each in map(json.loads, lines) if each["at"] > since]

    def states(self):
        return {each["id"]: each for each in self.changes()}

    def shows(self, id, state):
        """The entity, once it has that state."""
        wait_for(lambda: self.states().get(id, {}).get("state", "") == state, f"{id} = {state}")
        return self.states()[id]


def write_house(bundle, folder, virtual):
    """The bundle as if trained on a house, whose sensors report only changes."""

    def entity(sensor, name):
        timing = {"awaited": False, "interval": 3600, "stale_after": 43_200}
        return replace(sensor, name=f"sensor.{name}_temperature", unit="°C", **timing)

    house = replace(
        bundle,
        period=3600,
        physical=tuple(entity(each, f"room{n}") for n, each in enumerate(bundle.physical)),
        virtual=tuple(entity(each, f"{virtual}{n}") for n, each in enumerate(bundle.virtual)),
    )
    folder.mkdir()
    for name, content in house.files().items():
        (folder / name).write_bytes(content)
    return house, yaml.safe_load(starter_config(house, str(folder)))


def test_the_present_state_is_shown_through_every_restart(tmp_path, bundle_path, plant_history):
    bundle = load_bundle(bundle_path)
    house, settings = write_house(bundle, tmp_path / "first", "attic")
    _, retrained = write_house(bundle, tmp_path / "second", "shed")
    columns = [plant_history.names.index(each.name) for each in bundle.physical]
    names = [each.name for each in house.physical]
    values = dict(zip(names, plant_history.readings[0, columns].round(2).tolist(), strict=True))
    room, attic, shed = (f"sensor.{OWN}_sensor_{n}0_temperature" for n in ("room", "attic", "shed"))
    delays = {}

    def send(change=0.0):
        for name in values:
            values[name] = round(values[name] + change, 2)
            ha.set(name, values[name])
        return time.time()

    def good_since(moment):
        return [c for c in ha.changes(moment) if "good" in (c["state"], c.get("quality"))]

    broker = Broker(tmp_path)
    ha = HomeAssistant(tmp_path / "ha", broker)
    del settings["broker"]
    daemon = Daemon(tmp_path, broker, **settings)
    with broker, Peer(broker, ["#"]) as peer, daemon:
        with ha:
            wait_for(lambda: "online" in peer.heard("homeassistant/status"), "Home Assistant")
            peer.wait("softgauge/gateway/status")
            began = send()
            shown = ha.shows(room, str(values[names[0]]))
            delays["the first reading"] = shown["at"] - began
            assert shown["friendly_name"].endswith("Room0 temperature")
            assert shown["device_class"] == "temperature"
            assert wait_for(lambda: ha.states().get(attic, {}).get("band")) > 0
            for alarm in ("anomaly", "drift", "sensor_fault"):
                ha.shows(f"binary_sensor.{OWN}_{alarm}", "off")
            for text in ("event", "faulty_sensor", "severity"):
                ha.shows(f"sensor.{OWN}_{text}", "none")

            began, values[names[0]] = time.time(), round(values[names[0]] + 0.01, 2)
            ha.set(names[0], values[names[0]])
            delays["one change"] = ha.shows(room, str(values[names[0]]))["at"] - began

        with ha:
            began = wait_for(ha.changes, "Home Assistant to load")[0]["at"]
            delays["Home Assistant"] = ha.shows(room, str(values[names[0]]))["at"] - began

            broker.kill()
            lost = ha.shows(room, "unavailable")["at"]
            time.sleep(2)  # the length of the outage, which outlasts Home Assistant's first retry
            broker.start()
            began = time.time()
            delays["the broker"] = ha.shows(room, str(values[names[0]]))["at"] - began
            assert not good_since(lost)

            with Peer(broker, ["#"]) as peer:
                send(0.01)
                ha.shows(room, str(values[names[0]]))
                ha.set(names[0], "unavailable")
                wait_for(lambda: ha.states()[room].get("substituted"), "a stand-in")
                assert ha.states()[room]["band"] > 0 and ha.states()[room]["quality"] != "good"

                daemon.kill()
                lost = ha.shows(QUALITY, "unavailable")["at"]
                daemon.configure(bundle=retrained["bundle"], sensors=retrained["sensors"])
                daemon.start()
                daemon.says("ready:", 2)
                began = time.time()
                delays["the gateway"] = ha.shows(QUALITY, "unknown")["at"] - began
                ha.shows(attic, None)
                assert not good_since(lost + 0.1)
                send(0.01)
                wait_for(lambda: ha.states().get(shed, {}).get("band"), "the new bundle's estimate")

                relayed = [m.topic for m in peer.messages if m.topic.endswith("/state")]
                assert relayed and not [topic for topic in relayed if "_gateway_" in topic]
    print("Seconds until shown:", {name: round(each, 1) for name, each in delays.items()})
    assert max(delays.values()) < PROMISED
    assert not re.findall(
        r"(?:WARNING|ERROR).*(?:mqtt\.(?!client)|template|components\.sensor).*", ha.log
    )


def test_a_faulty_sensor_is_named_and_raises_its_alarm(tmp_path, bundle_path, plant_history):
    physical = load_bundle(bundle_path).physical
    columns = {each.name: plant_history.names.index(each.name) for each in physical}
    faulty = physical[0]
    with (
        Broker(tmp_path) as broker,
        Peer(broker, ["#"]) as peer,
        Daemon(tmp_path, broker, bundle_path, outputs={"home_assistant": True}),
        HomeAssistant(tmp_path / "ha", broker) as ha,
    ):
        wait_for(lambda: "online" in peer.heard("homeassistant/status"), "Home Assistant")
        for row in range(200):
            readings = {name: plant_history.readings[row, c] for name, c in columns.items()}
            readings[faulty.name] += 20 * faulty.deviation * (row >= 150)
            peer.publish("plant/pump", readings | {"time": plant_history.times[row]})
        ha.shows("binary_sensor.softgauge_shed_pump_sensor_fault", "on")
        ha.shows("sensor.softgauge_shed_pump_faulty_sensor", faulty.name)
        events = peer.wait("softgauge/shed/pump/events")
        (fault,) = (each for each in events if each["kind"] == "sensor_fault")
        ha.shows("sensor.softgauge_shed_pump_event", fault["message"])
        assert ha.states()[f"sensor.softgauge_shed_pump_{faulty.name}"]["substituted"]
