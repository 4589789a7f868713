from hypothesis import given, settings
from hypothesis import strategies as st
from paho.mqtt.client import topic_matches_sub

from edge.config.topics import Template, disjoint

names = st.lists(st.sampled_from(["a", "b", ""]), min_size=1, max_size=3)
filters = st.builds(
    lambda levels, tail: "/".join(levels + tail),
    st.lists(st.sampled_from(["a", "b", "", "+"]), min_size=1, max_size=3),
    st.sampled_from([[], ["#"]]),
)


@settings(derandomize=True, max_examples=300)
@given(st.lists(filters, max_size=5), names.map("/".join))
def test_each_wanted_topic_is_subscribed_to_exactly_once(wanted, topic):
    times = sum(topic_matches_sub(each, topic) for each in disjoint(wanted))
    assert times == 1 if any(topic_matches_sub(each, topic) for each in wanted) else times <= 1


@settings(derandomize=True, max_examples=300)
@given(filters, names.map("/".join))
def test_a_template_matches_as_mqtt_does(text, topic):
    assert (Template(text).match(topic) is not None) == topic_matches_sub(text, topic)


def test_punctuation_in_a_template_is_only_text():
    template = Template("a.b/(x)*/{sensor}")
    assert template.match("a.b/(x)*/Flow [m3]") == {"sensor": "Flow [m3]"}
    assert template.match("aXb/x/flow") is None
