from dataclasses import replace

from edge.events import Event


def test_a_repeat_has_the_same_id_and_any_other_event_another():
    event = Event(0, 60.0, "anomaly", "start", ("a",), "")
    changes = [{"time": 61.0}, {"kind": "drift"}, {"state": "end"}, {"sensors": ("b",)}]
    others = [replace(event, **change).payload("x") for change in changes] + [event.payload("y")]
    assert replace(event, asset=3).payload("x") == event.payload("x")
    assert event.payload("x")["id"] not in [other["id"] for other in others]
