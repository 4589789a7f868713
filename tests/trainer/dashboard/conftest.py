import pytest

from testbed.mosquitto import Broker, Peer


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path) as running:
        yield running


@pytest.fixture
def peer(broker):
    with Peer(broker, ["softgauge/+/+"]) as subscribed:
        yield subscribed


@pytest.fixture
def config_file(broker, tmp_path):
    """A copy of a gateway's file, as on a workstation: the folders that it names are not there."""
    file = tmp_path / "workstation.yaml"
    file.write_text(f"broker: {broker.url}\nbundle: gone\nstate: gone\ninputs: [{{topic: a/#}}]")
    return file
