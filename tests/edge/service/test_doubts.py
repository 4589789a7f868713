"""A sensor that nothing can check steps, behind a real broker. b2 is estimated from it."""

import pytest

from edge.config.settings import Limits
from edge.mqtt.stats import Stats
from edge.service.doubts import DoubtFile
from edge.service.pipeline import Pipeline
from testbed.daemon import Daemon
from testbed.mosquitto import wait_for
from tests.examples import history_of, pairs, part
from trainer.train import Options, train

STATUS, READINGS = "softgauge/shed/status", "softgauge/shed/pump/readings"
STATS = "softgauge/shed/stats"
HISTORY, STEP = 2000, 20


@pytest.fixture(scope="module")
def plant():
    return history_of(pairs(HISTORY + 600))


@pytest.fixture(scope="module")
def folders(plant, tmp_path_factory):
    """A bundle, and one that has no such sensor."""
    found = tmp_path_factory.mktemp("first") / "bundle", tmp_path_factory.mktemp("other") / "bundle"
    choices = Options(keep=("a", "b")), Options(keep=("a",), ignore=("b*",))
    for folder, options in zip(found, choices, strict=True):
        train(part(plant, slice(HISTORY)), options).save(folder)
    return found


def test_a_doubt_outlasts_a_kill_and_other_bundles_until_an_operator_ends_it(
    tmp_path, broker, peer, plant, folders
):
    sent = 0

    def quality_after(count):
        nonlocal sent
        for row in range(HISTORY + sent, HISTORY + sent + count):
            values = dict(zip(plant.names, plant.readings[row].tolist(), strict=True))
            values["b"] += 2.2 * (row >= HISTORY + STEP)
            peer.publish(
                "plant/pump",
                {"time": plant.times[row]} | {n: values[n] for n in ("a", "b", "lone")},
            )
        sent += count
        return [each["quality"] for each in peer.wait(READINGS, sent)[-count:]]

    first, other = folders
    with Daemon(tmp_path, broker, first, state="state", commands=["verify"]) as daemon:
        peer.wait(STATUS)
        assert set(quality_after(STEP)) == {"good"}
        assert set(quality_after(100)) == {"extrapolating"}
        daemon.says("pump: b stepped by +")
        (doubt,) = wait_for(lambda: peer.heard(STATS)[-1]["doubts"])["pump"]
        assert (doubt["sensor"], doubt["cause"], doubt["estimates"]) == ("b", "step", ["b2"])
        wait_for(lambda: (tmp_path / "state/shed.doubts.json").exists())
        daemon.kill()
        daemon.configure(bundle=str(other))
        daemon.start()
        wait_for(lambda: peer.heard(STATUS).count("online") == 2)
        assert set(quality_after(50)) == {"good"}
        daemon.reload(bundle=str(first))
        daemon.says("reloaded /")
        assert set(quality_after(50)) == {"extrapolating"}
        daemon.says("pump: b stepped by +", 2)

        peer.publish("softgauge/shed/verify", {"asset": "pump", "sensor": "b2"})
        daemon.says("'b2' is not a physical sensor")
        peer.publish("softgauge/shed/verify", {"asset": "pump", "sensor": "b"})
        daemon.says("pump: an operator has verified b")
        daemon.says("no estimate is in doubt any more because of b")
        assert "good" in quality_after(100)
        assert daemon.stop() == 0
    assert "offset" not in (tmp_path / "state/shed.doubts.json").read_text()


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"[]",
        b'{"format": 3}',
        b'{"format": 2, "assets": {"pump": {"offset/flow": [1, 2, 3]}}}',
    ],
)
def test_a_damaged_file_is_set_aside(tmp_path, bundle, content):
    (tmp_path / "doubts.json").write_bytes(content)
    DoubtFile(tmp_path / "doubts.json", Stats()).restore(Pipeline(bundle, Limits(), 0))
    assert (tmp_path / "doubts.json.unused").read_bytes() == content


def test_the_doubts_of_an_asset_without_room_stay_in_the_file(tmp_path, bundle):
    content = '{"format":2,"assets":{"b":{"offset/flow":[2.0,9.0]},"a":{"offset/flow":[1.0,9.0]}}}'
    (tmp_path / "doubts.json").write_text(content)
    file, pipeline = DoubtFile(tmp_path / "doubts.json", Stats()), Pipeline(bundle, Limits(1), 0)
    file.restore(pipeline)
    pipeline.engine.verify(0, [sensor.name for sensor in bundle.physical].index("flow"))
    file.close(pipeline)
    assert (tmp_path / "doubts.json").read_text() == content.replace(
        '"b":{"offset/flow":[2.0,9.0]},', ""
    )
