"""Logins and TLS, against Mosquitto."""

import shutil
import subprocess

import pytest

from edge.config.broker import Tls
from edge.config.settings import load_config
from edge.service.connection import Connection
from edge.service.tally import Tally
from testbed.mosquitto import Broker, needs_mosquitto, wait_for

PASSWORD = "hunter2 #ü"


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """Self-signed certificates, each its own authority."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    folder = tmp_path_factory.mktemp("keys")
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 2"
    for name in ("server", "client", "locked"):
        lock = "-passout pass:secret" if name == "locked" else "-nodes"
        files = f"-keyout {name}.key -out {name}.crt -subj /CN={name}"
        command = f"{request} {lock} {files} -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


def connection(folder, settings):
    (folder / "gateway.yaml").write_text(f"{settings}\ninputs: [{{topic: a}}]", encoding="utf-8")
    return Connection(load_config(folder / "gateway.yaml").login(), ["a"], 1000, Tally())


def turn(link):
    list(link.receive(0.1))
    link.tend()
    return "connected" if link.session else link.problem


def outcome(folder, settings):
    link = connection(folder, settings)
    try:
        return wait_for(lambda: turn(link))
    finally:
        link.close()


@needs_mosquitto
def test_a_password_comes_from_a_file_or_from_systemd_and_reaches_no_log(
    tmp_path, monkeypatch, caplog
):
    users = tmp_path / "users"
    subprocess.run(["mosquitto_passwd", "-b", "-c", users, "me", PASSWORD], check=True)
    (tmp_path / "password").write_text(f"{PASSWORD}\r\n", encoding="utf-8-sig")
    (tmp_path / "wrong").write_text(f"{PASSWORD}!", encoding="utf-8")
    with Broker(tmp_path, f"password_file {users}") as broker:
        login = f"broker: {broker.url}\nusername: me\n"
        assert "refused a guest" in outcome(tmp_path, f"broker: {broker.url}")
        assert 'refused the login of "me"' in outcome(tmp_path, login + "password_file: wrong")
        assert outcome(tmp_path, login + "password_file: password") == "connected"
        monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
        assert outcome(tmp_path, login) == "connected"
        assert "refused" in outcome(tmp_path, login + "password_file: credential:wrong")
    assert "hunter2" not in caplog.text


@needs_mosquitto
@pytest.mark.parametrize(
    ("address", "tls", "expected"),
    [
        ("mqtts://127.0.0.1", "ca: server.crt, CLIENT", "connected"),
        ("mqtts://127.0.0.1", "verify: false, CLIENT", "connected"),
        ("mqtts://127.0.0.1", "CLIENT", "not trusted (self"),
        ("mqtts://localhost", "ca: server.crt, CLIENT", "not trusted (Hostname mismatch"),
        ("mqtts://127.0.0.1", "ca: server.crt", "client certificate"),
        ("mqtt://127.0.0.1", None, "use mqtts://"),
    ],
)
def test_tls_is_verified_and_each_failure_names_its_cause(tmp_path, keys, address, tls, expected):
    settings = (
        f"allow_anonymous true\nrequire_certificate true\ncafile {keys}/client.crt\n"
        f"certfile {keys}/server.crt\nkeyfile {keys}/server.key"
    )
    section = f"tls: {{{tls}}}".replace("CLIENT", "certificate: client.crt, key: client.key")
    with Broker(tmp_path, settings) as broker:
        assert expected in outcome(
            keys, f"broker: {address}:{broker.port}\n{section if tls else ''}"
        )


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"certificate": "locked.crt", "key": "locked.key"}, "the key is encrypted"),
        ({"certificate": "client.crt", "key": "server.key"}, "not a matching pair"),
        ({"ca": "client.key"}, "holds no certificate"),
    ],
)
def test_unusable_keys_are_refused_before_anything_starts(keys, files, expected):
    with pytest.raises(ValueError, match=expected):
        Tls(**{key: keys / name for key, name in files.items()})


@needs_mosquitto
def test_a_clashing_client_id_is_named(tmp_path, broker):
    first, second = (connection(tmp_path, f"broker: {broker.url}") for _ in range(2))
    wait_for(
        lambda: 'another client using the id "softgauge-gateway"' in turn(first) + turn(second)
    )
    first.close()
    second.close()


def test_a_subscription_that_brings_nothing_is_reported_once(tmp_path, broker, monkeypatch, caplog):
    monkeypatch.setattr("edge.service.connection.NOTHING_HEARD", 0)
    link = connection(tmp_path, f"broker: {broker.url}")
    wait_for(lambda: turn(link) == "connected")
    turn(link)
    link.close()
    assert caplog.text.count("subscribed, nothing received") == 1
