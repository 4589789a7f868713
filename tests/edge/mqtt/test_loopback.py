"""What the gateway says when the broker's access rules deny publishing or subscribing."""

import json
import socket
from contextlib import closing
from uuid import uuid4

import pytest

from edge.config.broker import Address, Login
from edge.mqtt.client import Client
from edge.mqtt.session import ClientSettings
from edge.mqtt.stats import Stats
from testbed.daemon import Daemon
from testbed.mosquitto import DYNAMIC_SECURITY, Broker, Peer, needs_mosquitto, wait_for

pytestmark = needs_mosquitto
STATUS, READINGS = "softgauge/shed/status", "softgauge/shed/pump/readings"


def with_rules(folder, *rules):
    (folder / "acl").write_text("".join(f"topic {rule}\n" for rule in rules))
    return Broker(folder, f"allow_anonymous true\nacl_file {folder / 'acl'}")


def refusing(folder, *granted):
    """A broker that refuses all other subscriptions."""
    if not DYNAMIC_SECURITY:
        pytest.skip("Mosquitto's dynamic security plugin is not installed")
    acls = [{"acltype": "subscribePattern", "topic": each, "allow": True} for each in granted]
    rules = {
        "defaultACLAccess": {"publishClientSend": True, "publishClientReceive": True},
        "roles": [{"rolename": "guest", "acls": acls}],
        "groups": [{"groupname": "guests", "roles": [{"rolename": "guest"}]}],
        "anonymousGroup": "guests",
    }
    (folder / "rules.json").write_text(json.dumps(rules))
    plugin = f"plugin {DYNAMIC_SECURITY}\nplugin_opt_config_file {folder / 'rules.json'}"
    return Broker(folder, f"allow_anonymous true\n{plugin}")


def test_denied_publishing_is_reported_by_the_log_by_systemd_and_by_check(tmp_path, bundle_path):
    name = f"softgauge-test-{uuid4()}"
    with (
        with_rules(tmp_path, "read #") as broker,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
    ):
        systemd.bind(f"\0{name}")
        systemd.settimeout(60)
        with (
            Daemon(tmp_path, broker, bundle_path, env={"NOTIFY_SOCKET": f"@{name}"}) as daemon,
            Daemon(tmp_path, broker, bundle_path, command=["check", "--listen", "0.1"]) as check,
        ):
            wait_for(lambda: b"STATUS=publishing is unconfirmed" in systemd.recv(999))
            assert check.process.wait(60) == 1
    for log in (daemon.log, check.log):
        assert "publishing is unconfirmed" in log and "writing" in log and "reading it" in log


def test_rules_that_change_or_deny_only_the_readings_are_noticed(tmp_path, caplog):
    def warning():
        link.confirm_next(READINGS)
        if link.session:
            link.session.publish(READINGS, b"{}")
        received.extend(topic for batch in link.receive(0.1) for topic, *_ in batch)
        link.maintain()
        return link.warning

    received, settings = [], ClientSettings(confirm_within=0.2, recheck_interval=0.1)
    with with_rules(tmp_path, "readwrite #") as broker:
        login = Login(Address("127.0.0.1", broker.port), "shed", will=STATUS)
        with closing(Client(login, ["a", STATUS], 100, Stats(), settings)) as link:
            wait_for(lambda: not warning() and received and not link.confirming)
            with_rules(tmp_path, "read #", f"write {STATUS}")
            broker.reload()
            assert f"nothing sent to {READINGS} has" in wait_for(warning)
            with_rules(tmp_path, "readwrite #")
            broker.reload()
            wait_for(lambda: not warning() and "no longer denies" in caplog.text)
    assert set(received) == {STATUS}


def test_it_is_online_only_while_some_input_is_granted(tmp_path, bundle_path):
    with (
        refusing(tmp_path, "annex/#", "+/shed/status") as broker,
        Peer(broker, ["+/shed/status"]) as peer,
        Daemon(tmp_path, broker, bundle_path) as daemon,
    ):
        daemon.says("refused the subscription to plant/+, plant/+/+")
        assert peer.wait(STATUS) == ["offline"]
        daemon.reload(inputs=[{"topic": "plant/{asset}"}, {"topic": "annex/{asset}"}])
        daemon.says("refused the subscription to plant/+, softgauge/")
        assert peer.wait(STATUS, 2) == ["offline", "online"]
        daemon.reload(inputs=[{"topic": "plant/{asset}"}])
        assert peer.wait(STATUS, 3) == ["offline", "online", "offline"]
