import json
from dataclasses import replace

import numpy as np
import pytest

from edge.events import iso_time
from firmware_sim.incidents import Incident, build_asset
from firmware_sim.network import Message
from firmware_sim.scorecard import Scorecard, ScoringSettings

BIAS = Incident("bias", 300, 50, ("flow",))


@pytest.fixture
def card(plant, sensors):
    return Scorecard([build_asset("a", plant, sensors, [BIAS])], sensors)


def publish(card, subject, row, body, gateway="shed"):
    stamp = iso_time(card.assets["a"].truth.times[row] - 3)
    payload = json.dumps({"time": stamp} | body).encode()
    card.receive(Message(f"softgauge/{gateway}/a/{subject}", payload))


def answer(card, row, fan_speed_error=0.0, qualities=(), **options):
    truth = card.assets["a"].truth
    values = dict(zip(truth.names, truth.values[row].tolist(), strict=True))
    values["fan_speed"] += fan_speed_error
    body = {"quality": "good", "values": values, "bands": {"fan_speed": 3.5}}
    publish(card, "readings", row, body | {"qualities": dict(qualities)}, **options)


def event(card, row, kind, sensor):
    body = {"kind": kind, "state": "start", "sensors": [sensor], "message": ""}
    publish(card, "events", row, body | {"id": f"{row} {kind} {sensor}"})


def test_errors_and_coverage_leave_out_incidents(card):
    for row, error in ((1, 3), (2, -4), (310, 50)):
        answer(card, row, error)
    column = card.sensors.virtual.index("fan_speed")
    assert card.errors()[column] == pytest.approx(12.5**0.5)
    assert card.coverage()[column] == 0.5


def test_a_wrong_number_counts_only_if_it_is_marked_good(card):
    answer(card, 1, 500, {"fan_speed": "extrapolating"})
    answer(card, 2, 500)
    answer(card, 310, 500)
    assert card.wrong == {None: 1, BIAS: 1}
    assert card.first_wrong.startswith("fan_speed of a in frame 2")


def test_a_repeat_of_a_recent_true_reading_counts_as_outdated_and_not_as_wrong(plant, sensors):
    card = Scorecard([build_asset("a", plant, sensors, [Incident("anomaly", 900)])], sensors)
    truth = card.assets["a"].truth.values
    truth[50:70, 3] += 2000
    body = {"quality": "good", "bands": {}, "qualities": {}}
    for row in (51, 60):
        values = dict(zip(plant.names, truth[row].tolist(), strict=True))
        held = {"pump_speed": truth[49, 3]}
        publish(card, "readings", row, body | {"values": values | held})
    assert (card.outdated, card.wrong[None]) == (1, 1)


def test_an_angle_is_compared_the_short_way_round(plant, sensors):
    angles = replace(sensors, full_turns=np.full(24, 360.0))
    card = Scorecard([build_asset("a", plant, angles, [])], angles)
    answer(card, 1, 359)
    assert card.errors().max() == pytest.approx(1)


def test_a_frame_is_lost_until_it_is_answered_and_a_second_gateway_is_noticed(card):
    for row in (1, 1, 2, 3):
        card.expect(card.assets["a"], row)
    answer(card, 2)
    answer(card, 2, gateway="barn")
    assert (card.expected, card.lost, len(card.latencies)) == (3, 2, 1)
    assert card.served_by["a"] == {"shed", "barn"}


def test_nan_makes_a_message_unreadable(card):
    answer(card, 1, float("nan"))
    assert (card.unreadable, card.frames) == (1, 0)


def test_a_fault_is_caught_only_by_a_timely_event_that_names_its_sensor(card):
    event(card, 305, "anomaly", "flow")
    event(card, 306, "sensor_fault", "pump_speed")
    event(card, 360, "sensor_fault", "flow")
    assert card.first_alarm(card.assets["a"], BIAS) is None
    event(card, 307, "sensor_fault", "flow")
    assert card.first_alarm(card.assets["a"], BIAS).row == 307


def test_an_event_is_false_unless_an_incident_or_an_outage_explains_it(card):
    card.assets["a"].outages.append(range(700, 710))
    for row in (10, 10, 320, 705, 900):
        event(card, row, "sensor_fault", "flow")
    assert [alarm.row for alarm in card.false_alarms()] == [10, 900]


def test_the_scoring_settings_set_the_margin_and_the_recovery_time(plant, sensors):
    settings = ScoringSettings(recovery_frames=0, wrong_margin=0)
    card = Scorecard([build_asset("a", plant, sensors, [BIAS])], sensors, settings)
    answer(card, BIAS.stop, 4)
    assert card.wrong == {None: 1}
