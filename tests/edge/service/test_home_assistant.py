"""What is sent to Home Assistant. tests/peers/home_assistant.py tries it on a real one."""

import json
import re

import jinja2
import pytest

from edge.bundle import Bundle, load_bundle
from edge.config.settings import Config, Outputs
from edge.mqtt.outputs import home_assistant
from edge.mqtt.outputs.discovery import discovery
from edge.mqtt.outputs.readings import silent_frame_object
from edge.mqtt.stats import Stats
from edge.sensor import Sensor
from testbed.daemon import Daemon
from testbed.mosquitto import Peer, wait_for

STATUS, READINGS = "softgauge/shed/status", "softgauge/shed/pump/readings"
DISCOVERY, STATE = "homeassistant/device/+/config", "softgauge/shed/pump/home_assistant"
NAMES = "softgauge/shed/home_assistant"
ON = {"home_assistant": True}
CONFIG = Config((), name="shed", outputs=Outputs(home_assistant=True))


@pytest.fixture
def peer(broker):
    with Peer(broker, ["softgauge/#", "homeassistant/device/#"]) as subscribed:
        yield subscribed


def render(template, state):
    return jinja2.Template(template).render(value_json=state)


def test_the_entities_show_what_the_readings_say(tmp_path, broker, peer, other_bundle_path, rows):
    out = list(rows[0])[1]
    with Daemon(tmp_path, broker, other_bundle_path, outputs=ON):
        peer.wait(STATUS)
        peer.publish("plant/pump", rows[0] | {out: "unavailable"})
        state, again = peer.wait(STATE, 2)[:2]
        peer.publish("homeassistant/status", "online")
        device, repeated = peer.wait(DISCOVERY, 2)
    (reading,) = peer.heard(READINGS)
    assert state == again and device == repeated
    assert all(re.fullmatch(r"[\w-]+", key, re.ASCII) for key in device["components"])
    entities = [each for each in device["components"].values() if "state_class" in each]
    nothing = state | {"values": dict.fromkeys(state["values"])}
    for sensor, entity in zip(load_bundle(other_bundle_path).sensors, entities, strict=True):
        assert render(entity["value_template"], state) == str(reading["values"][sensor.name])
        assert json.loads(render(entity["json_attributes_template"], state)) == {
            "quality": reading["qualities"].get(sensor.name, "good"),
            "band": reading["bands"].get(sensor.name),
            "substituted": sensor.name == out,
        }
        assert render(entity["availability"][1]["value_template"], nothing) == "offline"


@pytest.mark.parametrize("memory", ["the broker", "the state folder"])
def test_a_sensor_that_leaves_over_a_restart_is_removed_and_no_old_value_is_shown(
    tmp_path, broker, peer, bundle_path, other_bundle_path, rows, memory
):
    settings = {"state": "state", "retain": False} if memory == "the state folder" else {}
    with Daemon(tmp_path, broker, other_bundle_path, outputs=ON, **settings) as daemon:
        peer.wait(STATUS)
        peer.publish("plant/pump", rows[0])
        peer.wait(NAMES)
        daemon.stop()
        daemon.configure(bundle=str(bundle_path))
        daemon.start()
        before, after = (each["components"] for each in peer.wait(DISCOVERY, 2))
        wait_for(lambda: peer.heard(STATE)[-1]["quality"] == "unknown")
    (gone,) = (key for key in before if before[key] != after[key])
    assert "odd" in gone and after[gone] == {"platform": "sensor"}


def test_ids_are_those_of_the_first_release_and_a_class_needs_a_unit_that_settles_it():
    sensors = [Sensor("sensor.hall_temperature", "°C"), Sensor("damp", "%")]
    sensors.append(Sensor("meter", "kWh", kind="counter"))
    topic, device = discovery(CONFIG, "pump", sensors, (), 10)
    assert topic == "homeassistant/device/softgauge_shed_pump_2bc20e91/config"
    hall, damp, meter = list(device["components"].values())[-3:]
    assert (
        hall["unique_id"] == "softgauge_shed_pump_2bc20e91_sensor_sensor_hall_temperature_7ee37591"
    )
    assert device["components"]["drift"]["unique_id"] == "softgauge_shed_pump_2bc20e91_drift"
    assert (hall["name"], hall["device_class"]) == ("Hall temperature", "temperature")
    assert "device_class" not in damp
    assert (meter["device_class"], meter["state_class"]) == ("energy", "total_increasing")


class Rig:
    """The output with a clock that the test moves, and a session that keeps the states."""

    congested = False

    def __init__(self, monkeypatch, starts=(), severity=None):
        self.now, self.states = 0.0, []
        monkeypatch.setattr(home_assistant, "monotonic", lambda: self.now)
        self.output = home_assistant.HomeAssistantOutput(None, lambda _: starts, Stats())
        bundle = Bundle(60, "UTC", (Sensor("air"),), (), estimators=(), monitor=None)
        self.output.configure(CONFIG, bundle, silence=90)
        good = {"quality": "good", "qualities": {}, "values": {"air": 20}, "severity": severity}
        self.output.publish(self, "pump", silent_frame_object(0, ["air"], ["air"], ()) | good)

    def publish(self, topic, payload, retain=False):
        if topic == STATE:
            assert not retain
            self.states.append(json.loads(payload))

    def at(self, now):
        self.now, self.states = now, []
        self.output.maintain(self)
        return self.states


@pytest.mark.parametrize(
    ("began", "present", "alarms"),
    [("low", "low", []), ("medium", "medium", ["sensor_fault"]), ("high", "low", [])],
)
def test_an_alarm_is_on_only_at_medium_or_high(monkeypatch, began, present, alarms):
    fault = {"kind": "sensor_fault", "severity": began, "sensors": ["air"], "message": "x" * 300}
    drift = {"kind": "drift", "severity": "low", "sensors": ["other"], "message": "slow"}
    (state,) = Rig(monkeypatch, [fault | {"time": "2"}, drift | {"time": "1"}], present).at(0)
    assert (state["alarms"], state["event"], state["faulty_sensor"]) == (alarms, "x" * 255, "air")


def test_a_frame_is_repeated_while_it_is_current_and_is_not_good_after_a_break(monkeypatch):
    rig = Rig(monkeypatch)
    assert rig.at(0) == rig.at(100) != [] and rig.at(101) == []
    rig.output.interrupt()
    (state,) = rig.at(102)
    assert (state["quality"], state["qualities"]) == ("degraded", {"air": "degraded"})
    assert rig.at(300) == []
