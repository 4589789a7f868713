from random import Random

from edge.bundle import load_bundle
from testbed.fuzzing import (
    fuzz_commands,
    fuzz_configurations,
    fuzz_messages,
    fuzz_sparkplug,
    make_targets,
)


def test_damaged_messages_are_counted_and_never_crash_the_router(tmp_path):
    assert 10_000 < fuzz_messages(make_targets(tmp_path), Random(1), 20_000) < 20_000


def test_damaged_sparkplug_sessions_are_counted_and_never_crash_the_host(tmp_path):
    drops = fuzz_sparkplug(tmp_path, Random(1), 10_000)
    assert drops["malformed"] > 1000 and drops["sparkplug_gap"] and drops["sparkplug_clash"]


def test_damaged_commands_are_refused_or_followed_and_never_crash_the_engine(bundle_path):
    followed = fuzz_commands(load_bundle(bundle_path), Random(1), 5000)
    assert followed[True] > 500 and followed[False] > 2500


def test_a_damaged_configuration_is_refused_with_a_message_or_else_works(tmp_path):
    assert 100 < fuzz_configurations(tmp_path, Random(1), 300) < 300
