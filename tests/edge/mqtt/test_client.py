"""The client against Mosquitto, and against a scripted socket for what no real broker does."""

import shutil
import socket
import ssl
import subprocess
from contextlib import closing, contextmanager
from threading import Thread
from time import monotonic

import pytest

from edge.config.broker import Address, Login, Tls
from edge.config.settings import load_config
from edge.errors import InputError
from edge.mqtt.client import Client
from edge.mqtt.session import UNUSED_FILTER, ClientSettings, Session
from edge.mqtt.stats import Stats
from testbed.mosquitto import Broker, Peer, needs_mosquitto, wait_for

PASSWORD = "hunter2 #ü"
CONNACK = b"\x20\x02\x00\x00"
READING = b"\x30\x04\x00\x01a1"
PINGREQ, DISCONNECT = b"\xc0\x00", b"\xe0\x00"
DEFAULTS = ClientSettings()


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path) as running:
        yield running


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


def connection(folder, settings, tuning=DEFAULTS):
    (folder / "gateway.yaml").write_text(f"{settings}\ninputs: [{{topic: a}}]", encoding="utf-8")
    return Client(load_config(folder / "gateway.yaml").login(), ["a"], 1000, Stats(), tuning)


def turn(link):
    list(link.receive(0.1))
    link.maintain()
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


def test_a_subscription_that_brings_nothing_is_reported_once(tmp_path, broker, caplog):
    link = connection(tmp_path, f"broker: {broker.url}", ClientSettings(warn_idle_after=0))
    wait_for(lambda: turn(link) == "connected")
    turn(link)
    link.close()
    assert caplog.text.count("subscribed, nothing received") == 1


@needs_mosquitto
def test_a_broker_that_refuses_retained_messages_is_named_and_then_works(tmp_path):
    with Broker(tmp_path, "allow_anonymous true\nretain_available false") as broker:
        assert 'set "retain: false"' in outcome(tmp_path, f"broker: {broker.url}")
        with Peer(broker) as peer:
            assert outcome(tmp_path, f"broker: {broker.url}\nretain: false") == "connected"
            assert peer.wait("softgauge/gateway/status", 2) == ["online", "offline"]


def test_many_filters_are_subscribed_in_groups_of_eight_and_every_refusal_is_kept():
    filters = [f"t/{number:02}" for number in range(20)]
    with scripted() as (session, far):
        session.resubscribe(filters)
        session.flush()
        packets = read_until(far, b"\x00\x01a")  # the end of the UNSUBSCRIBE
        for size in (8, 8, 4):
            assert not session.subscribed
            assert packets[:2] == bytes([0x82, 2 + 7 * size])
            codes = b"\x80" + bytes(size - 1)
            deliver(session, far, bytes([0x90, 2 + size]) + packets[2:4] + codes)
            packets = packets[2 + packets[1] :]
        assert session.subscribed and session.refused == filters[::8]


def test_certificates_are_verified_but_not_by_the_strict_rules_of_python_3_13(monkeypatch):
    strict = ssl.create_default_context()
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    monkeypatch.setattr(ssl, "create_default_context", lambda **_: strict)
    context = Tls().context()
    assert not context.verify_flags & ssl.VERIFY_X509_STRICT
    assert context.check_hostname and context.verify_mode == ssl.CERT_REQUIRED


def test_only_the_check_before_a_reload_may_lack_a_credential(tmp_path, keys, monkeypatch):
    file = tmp_path / "gateway.yaml"
    tls = f"{{certificate: {keys}/client.crt, key: 'credential:client.key'}}"
    file.write_text(f"broker: mqtts://127.0.0.1\ntls: {tls}\ninputs: [{{topic: a}}]")
    with pytest.raises(InputError, match="passed no credential"):
        load_config(file)
    monkeypatch.setenv("MAINPID", "1")
    assert load_config(file).tls.certificate == keys / "client.crt"
    (tmp_path / "password").touch()
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    with pytest.raises(InputError, match="passed no credential"):
        load_config(file)


@contextmanager
def scripted(settings=DEFAULTS):
    """A session that has had its CONNACK, and the broker's end of its socket."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        session = Session(Login(Address(*server.getsockname()), "shed"), ["a"], 100, settings)
        session.connect()
        with closing(session), server.accept()[0] as far:
            far.settimeout(60)
            session.flush()
            deliver(session, far, CONNACK)
            session.flush()
            read_until(far, b"\x00\x01a\x00")  # the end of the SUBSCRIBE
            yield session, far


def deliver(session, far, packets):
    far.sendall(packets)
    session.wait(60)
    return [message for batch in iter(session.receive, None) for message in batch]


def read_until(far, end):
    data = bytearray()
    while not data.endswith(end):
        chunk = far.recv(1 << 16)
        assert chunk, "the connection was closed"
        data += chunk
    return data


def test_a_broker_that_answers_no_ping_is_given_up_only_when_its_readings_stop(monkeypatch):
    clock = [monotonic()]
    monkeypatch.setattr("paho.mqtt.client.time_func", lambda: clock[0])
    monkeypatch.setattr("edge.mqtt.session.monotonic", lambda: clock[0])
    with scripted() as (session, far):
        clock[0] += DEFAULTS.keepalive + 1
        session.keep_alive()
        session.flush()
        read_until(far, PINGREQ)
        for _ in range(5):
            clock[0] += DEFAULTS.keepalive + 1
            assert deliver(session, far, READING) == [("a", b"1", False)]
            session.keep_alive()
            session.flush()
            read_until(far, UNUSED_FILTER.encode())  # or the broker would drop a silent client
        clock[0] += DEFAULTS.keepalive + 1
        far.sendall(READING)
        session.wait(60)
        session.keep_alive()  # input that has not been read yet counts too
        session.receive()
        clock[0] += DEFAULTS.keepalive + 1
        with pytest.raises(TimeoutError, match="does not answer"):
            session.keep_alive()


def test_a_frozen_broker_is_noticed(tmp_path, broker):
    with closing(
        connection(tmp_path, f"broker: {broker.url}", ClientSettings(keepalive=1))
    ) as link:
        wait_for(lambda: turn(link) == "connected")
        broker.freeze()
        wait_for(lambda: "the broker does not answer" in turn(link))


def test_a_client_that_only_receives_stays_connected(tmp_path, broker):
    link = connection(tmp_path, f"broker: {broker.url}", ClientSettings(keepalive=2))
    with closing(link), Peer(broker) as peer:
        wait_for(lambda: turn(link) == "connected")
        session, until = link.session, monotonic() + 5  # the broker allows 1.5 keep-alives
        wait_for(lambda: peer.publish("a", "1") and turn(link) and monotonic() > until)
        assert link.session is session


def test_a_stalled_broker_congests_the_session_until_it_has_read_everything():
    with scripted() as (session, far):
        for _ in range(100_000):
            session.publish("t", bytes(1000))
            session.flush()
            if session.congested:
                break
        assert session.congested
        session.publish("t", b"last")
        reader = Thread(target=read_until, args=[far, b"last"])
        reader.start()
        wait_for(lambda: session.flush() or not reader.is_alive())
        assert not session.congested


def test_a_disconnect_returns_although_the_output_cannot_be_sent():
    with scripted() as (session, _):
        session.publish("t", bytes(32 << 20))  # more than the kernel's buffers hold
        session.disconnect()
        assert session.congested


def test_a_disconnect_with_input_unread_does_not_reset_the_connection():
    with scripted(ClientSettings(disconnect_delay=0)) as (session, far):
        far.sendall(READING * 100)
        session.wait(60)
        session.publish("t", b"offline")
        session.disconnect()
        session.close()
        assert read_until(far, DISCONNECT).endswith(b"offline" + DISCONNECT)
        assert far.recv(1) == b""


def test_an_event_is_sent_even_if_its_message_id_is_still_in_flight():
    with scripted() as (session, far):
        reader = Thread(target=read_until, args=[far, b"second"])
        reader.start()
        first = session.publish_with_receipt("t", b"first")
        for _ in range(65_534):
            session.publish("t", b"")
        second = session.publish_with_receipt("t", b"second")
        wait_for(lambda: session.flush() or not reader.is_alive())
        deliver(session, far, b"\x40\x02\x00\x03")  # PUBACK; the SUBSCRIBE had id 1
        assert (first.acknowledged, second.acknowledged) == (False, True)


def test_an_odd_message_costs_no_other():
    not_utf8 = b"\x30\x05\x00\x02a\xff1"
    oversized = b"\x30\x68\x00\x01a" + bytes(101)
    with scripted() as (session, far):
        assert deliver(session, far, not_utf8 + oversized + READING) == [
            ("a\ufffd", b"1", False),
            ("a", None, False),
            ("a", b"1", False),
        ]


def test_messages_that_came_before_the_connection_closed_are_delivered():
    with scripted() as (session, far):
        far.sendall(READING)
        far.close()
        assert wait_for(session.receive) == [("a", b"1", False)]
        with pytest.raises(ConnectionResetError, match="closed the connection"):
            wait_for(session.receive)


@pytest.mark.parametrize("packet", [b"\xff" * 64, b"\x30\x01a", b"\x30\x03\x00\x09a", b"\xf0\x00"])
def test_a_malformed_packet_ends_the_session_with_its_cause(packet):
    with scripted() as (session, far), pytest.raises(ConnectionError, match="does not speak MQTT"):
        deliver(session, far, packet)


def test_messages_left_inside_a_tls_record_are_not_waited_for(keys):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(keys / "server.crt", keys / "server.key")
    with context.wrap_socket(socket.create_server(("127.0.0.1", 0)), server_side=True) as server:
        login = Login(Address(*server.getsockname()), "shed", tls=Tls(verify=False).context())
        session = Session(login, ["a"], 100, ClientSettings(batch_messages=1, connect_timeout=60))
        connecting = Thread(target=session.connect)
        connecting.start()
        with server.accept()[0] as far:
            connecting.join()
            far.sendall(CONNACK + READING * 3)
            with closing(session):
                wait_for(session.receive)
                assert [len(session.receive()) for _ in range(2)] == [1, 1]
                assert session.receive() is None
