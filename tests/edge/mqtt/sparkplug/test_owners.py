import pytest

from edge.mqtt.sparkplug.owners import Owner, Owners
from edge.mqtt.stats import Stats


def test_owners_are_saved_and_read_again(tmp_path):
    owners = Owners(tmp_path / "owners.json", Stats())
    owners.assign("pump", Owner("plant", "hall", "pump"))
    owners.save_if_due(0)
    owners.assign("hall", Owner("plant", "hall", None))
    owners.assign_sensor("line/a", Owner("plant", "yard", "fan"))
    owners.close()
    again = Owners(tmp_path / "owners.json", Stats())
    assert (again.by_asset, again.by_sensor) == (owners.by_asset, owners.by_sensor)


@pytest.mark.parametrize(
    "content",
    [
        "",
        "[]",
        '{"format": 3, "assets": {}}',
        '{"format": 2, "assets": {"a": {"group": [], "node": "n", "device": null}}}',
    ],
)
def test_a_damaged_file_is_set_aside(tmp_path, content):
    (tmp_path / "owners.json").write_text(content)
    assert Owners(tmp_path / "owners.json", Stats()).by_asset == {}
    assert (tmp_path / "owners.json.unused").read_text() == content
