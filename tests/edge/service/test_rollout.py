import errno
import os
import pwd
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest

from edge.bundle import load_bundle
from edge.bundle_folder import locked
from edge.cli import main
from edge.errors import InputError
from edge.service import control
from edge.service.rollout import RolloutSettings, activate, rollback
from testbed.daemon import Daemon
from testbed.file_faults import after_kills, failing
from testbed.mosquitto import wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the commands need Linux")

QUICK = RolloutSettings(watch=0)
STATS, READINGS = "softgauge/shed/stats", "softgauge/shed/pump/readings"


def write(bundle, folder):
    folder.mkdir()
    for name, content in bundle.files().items():
        (folder / name).write_bytes(content)
    return folder


@pytest.fixture(scope="module")
def versions(bundle, tmp_path_factory):
    """Folders of six bundles, each with its own fingerprint, and dated 1 to 6 May."""
    folder, made = tmp_path_factory.mktemp("versions"), {}
    for day in range(1, 7):
        monitor = replace(bundle.monitor, longest_gap=bundle.monitor.longest_gap + day)
        version = replace(bundle, monitor=monitor, training={"to": f"2026-05-0{day}T00:00:00Z"})
        made[day] = write(version, folder / str(day))
    return made


@pytest.fixture
def site(tmp_path, versions):
    """A configuration, with the first bundle beside it as a plain folder."""
    (folder := tmp_path / "site").mkdir()
    shutil.copytree(versions[1], folder / "bundle")
    (folder / "gateway.yaml").write_text("bundle: bundle\ninputs: [{topic: 'plant/{asset}'}]")
    return folder / "gateway.yaml"


@pytest.fixture
def daemon(site, broker):
    with Daemon(site.parent, broker, "bundle") as running:
        running.says("ready:")
        yield running


def on_disk(site):
    return int(load_bundle(site.with_name("bundle")).date[-1])


def running(site):
    return int(control.ask(site, control.REPORT, 60).label[9])


def run(*arguments):
    return main([*map(str, arguments)])


def test_with_no_gateway_the_bundle_is_put_in_place_and_the_command_says_so(site, versions, capsys):
    assert run("activate", versions[2], "-c", site, "--require-running") == 2
    assert on_disk(site) == 1
    assert run("activate", versions[2], "-c", site) == 0
    label = load_bundle(versions[2]).label
    assert f"Activated {label}. No gateway is running" in capsys.readouterr().out
    assert on_disk(site) == 2


def test_each_rollback_goes_one_further_back_as_far_as_bundles_are_kept(site, versions):
    for day in (2, 3, 3, 4, 5, 6):
        assert activate(versions[day], site, QUICK) == 0
    previous = site.parent / "bundle/.previous"
    assert len(list(previous.iterdir())) == 3
    for day in (5, 4, 3):
        assert (rollback(site, QUICK), on_disk(site)) == (0, day)
    with pytest.raises(InputError, match="no earlier bundle"):
        rollback(site, QUICK)
    assert [path.name for path in previous.iterdir()] == ["withdrawn"]
    assert (activate(previous / "withdrawn", site, QUICK), on_disk(site)) == (0, 4)


def test_a_rollback_from_a_named_bundle_is_safe_to_repeat(site, versions, capsys):
    for day in (2, 3):
        activate(versions[day], site, QUICK)
    (site.parent / "bundle/carried-1.npz").write_text("left from a copy by hand")
    for _ in range(2):
        assert (run("rollback", "--from", versions[3], "-c", site), on_disk(site)) == (0, 2)
    assert capsys.readouterr().out.splitlines()[-1].startswith("Unchanged")
    assert run("rollback", "--from", site.parent / "mistyped", "-c", site) == 2


def test_a_bundle_that_fails_a_check_changes_nothing(site, bundle, other_bundle_path, tmp_path):
    site.write_text(f"{site.read_text()}\nsensors: {{{bundle.virtual[0].name}: {{scale: 2}}}}")
    (estimator,) = bundle.estimators
    wrong = replace(estimator, test_outputs=estimator.test_outputs + 1)
    (write(bundle, tmp_path / "cut") / "model.tflite").write_bytes(b"")
    before = sorted(site.parent.rglob("*"))
    for source, cause in [
        (tmp_path / "absent", "no such folder"),
        (tmp_path / "cut", "checksum is wrong"),
        (other_bundle_path, "the bundle has no sensor"),
        (write(replace(bundle, estimators=(wrong,)), tmp_path / "wrong"), "runtime"),
    ]:
        with pytest.raises(InputError, match=cause):
            activate(source, site, QUICK)
    assert (sorted(site.parent.rglob("*")), on_disk(site)) == (before, 1)


def test_a_configuration_inside_its_bundle_stays(site, versions):
    inside = site.parent / "bundle/gateway.yaml"
    inside.write_text(text := site.read_text().replace("bundle: bundle", "bundle: ."))
    source = shutil.copytree(versions[2], site.parent / "new")
    (source / "gateway.yaml").write_text("the starter")
    assert (activate(source, inside, QUICK), on_disk(site), inside.read_text()) == (0, 2, text)
    assert (rollback(inside, QUICK), on_disk(site), inside.read_text()) == (0, 1, text)


def test_a_first_bundle_can_be_read_by_the_service_whatever_the_umask(site, versions):
    shutil.rmtree(folder := site.with_name("bundle"))
    umask = os.umask(0o077)
    try:
        assert activate(versions[2], site, QUICK) == 0
    finally:
        assert os.umask(umask) == 0o077
    assert folder.stat().st_mode & 0o777 == 0o755
    assert {path.stat().st_mode & 0o777 for path in folder.iterdir()} == {0o644}


def test_a_damaged_bundle_can_be_replaced_and_is_not_one_to_return_to(site, versions):
    activate(versions[2], site, QUICK)
    (site.parent / "bundle/model.npz").write_bytes(b"")
    assert (activate(versions[2], site, QUICK), on_disk(site)) == (0, 2)
    assert (rollback(site, QUICK), on_disk(site)) == (0, 1)


def test_the_secrets_that_systemd_passes_are_not_needed(site, versions):
    site.write_text(f"{site.read_text()}\nusername: pi\npassword_file: 'credential:password'")
    assert activate(versions[2], site, QUICK) == 0


@pytest.fixture
def unchecked_runtime(monkeypatch):
    """For tests that repeat a command many times."""
    monkeypatch.setattr("edge.service.rollout.time_model", id)


def test_a_kill_at_any_operation_leaves_a_whole_bundle_and_the_way_back(
    site, versions, tmp_path, unchecked_runtime
):
    activate(versions[2], site, QUICK)
    for name, action, days in [
        ("activate", lambda: activate(versions[3], site, QUICK), {2, 3}),
        ("rollback", lambda: rollback(site, QUICK), {3, 2}),
    ]:
        copies = [copy / site.name for copy in after_kills(site.parent, action, tmp_path / name)]
        found = [on_disk(copy) for copy in copies]
        assert set(found) == days
        for copy, day in zip(copies, found, strict=True):
            assert (rollback(copy, QUICK), on_disk(copy)) == (0, day - 1)


def test_the_status_is_true_whichever_operation_fails(site, versions, tmp_path, unchecked_runtime):
    for number in count():
        copy, status = shutil.copytree(site.parent, tmp_path / str(number)) / site.name, 2
        with failing(number, OSError(errno.ENOSPC, "full")) as tried, suppress(InputError):
            status = activate(versions[2], copy, QUICK)
        assert (status, on_disk(copy)) in [(0, 2), (1, 1), (2, 1)]
        if len(tried) <= number:
            break
    assert number > 20


def test_a_second_command_waits_for_the_first(site, versions):
    command = [sys.executable, "-m", "edge.cli", "activate", versions[2], "-c", site]
    with locked(site.with_name("bundle")):
        second = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        assert second.stderr.readline().startswith("Waiting")
        assert on_disk(site) == 1
    second.communicate(timeout=60)
    assert (second.returncode, on_disk(site)) == (0, 2)


def test_swaps_under_traffic_lose_no_frame_and_no_event(
    site, versions, peer, daemon, rows, bundle, capsys
):
    sensor, sent, done = bundle.physical[0], [], threading.Event()
    peer.wait("softgauge/shed/status")

    def send():
        while not done.wait(0.005) and len(sent) < len(rows):
            fault = {sensor.name: sensor.mean + 50 * sensor.deviation} if len(sent) > 40 else {}
            sent.append(peer.publish("plant/pump", rows[len(sent)] | fault))

    (sender := threading.Thread(target=send)).start()
    try:
        peer.wait("softgauge/shed/pump/events")
        assert (run("activate", versions[2], "-c", site, "--watch", 0.3), running(site)) == (0, 2)
        wait_for(lambda: peer.heard(STATS)[-1]["bundle_date"] == "2026-05-02", "the new date")
        assert (run("rollback", "-c", site, "--watch", 0.3), running(site)) == (0, 1)
    finally:
        done.set()
        sender.join()
    assert capsys.readouterr().out.count("The gateway runs it.") == 2
    assert f"with bundle {load_bundle(versions[2]).label}" in daemon.log
    times = [frame["time"] for frame in peer.wait(READINGS, len(sent))]
    assert len(set(times)) == len(times) == len(sent)
    assert daemon.stop() == 0
    wait_for(lambda: peer.heard("softgauge/shed/status")[-1] == "offline", "the stop")
    events = {(each["episode"], each["state"]) for each in peer.heard("softgauge/shed/+/events")}
    assert len(events) == peer.heard(STATS)[-1]["events"]
    assert all((episode, "start") in events for episode, _ in events)


def test_it_needs_no_broker_and_reloads_only_when_the_gateway_has_another_bundle(
    site, versions, broker, daemon
):
    broker.kill()
    for _ in range(2):
        assert (activate(versions[2], site, QUICK), running(site)) == (0, 2)
    assert daemon.log.count("reloaded") == 1
    shutil.copytree(versions[3], site.with_name("bundle"), dirs_exist_ok=True)
    assert (activate(versions[3], site, QUICK), running(site)) == (0, 3)


def test_a_gateway_that_refuses_keeps_its_bundle(site, versions, daemon, capsys):
    activate(versions[2], site, QUICK)
    daemon.configure(name="barn")
    assert (activate(versions[3], site, QUICK), on_disk(site), running(site)) == (1, 2, 2)
    assert '"name" and "state" change only with a restart' in capsys.readouterr().err
    assert (rollback(site, QUICK), on_disk(site), running(site)) == (1, 2, 2)
    daemon.configure(name="shed")
    assert (rollback(site, QUICK), on_disk(site), running(site)) == (0, 1, 1)


def interfere(monkeypatch, action, before_request):
    """Calls `action` just before the command's request of that number: 0, 1 (the reload), 2."""
    ask, numbers = control.ask, count()

    def asking(*arguments):
        if next(numbers) == before_request:
            action()
        return ask(*arguments)

    monkeypatch.setattr(control, "ask", asking)


@pytest.mark.parametrize("request_number", [1, 2])
def test_a_gateway_that_dies_finds_the_old_bundle_at_its_next_start(
    site, versions, daemon, monkeypatch, capsys, request_number
):
    interfere(monkeypatch, daemon.kill, request_number)
    assert (activate(versions[2], site, RolloutSettings(watch=60)), on_disk(site)) == (1, 1)
    assert "the gateway stopped" in capsys.readouterr().err


def test_a_gateway_that_was_restarted_unnoticed_counts_as_failed(
    site, versions, daemon, monkeypatch
):
    interfere(monkeypatch, lambda: (daemon.kill(), daemon.start(), daemon.says("ready:", 2)), 2)
    status = activate(versions[2], site, RolloutSettings(watch=60))
    assert (status, on_disk(site), running(site)) == (1, 1, 1)


def test_a_gateway_that_hangs_has_the_old_bundle_when_it_goes_on(
    site, versions, daemon, monkeypatch
):
    interfere(monkeypatch, lambda: daemon.process.send_signal(signal.SIGSTOP), 1)
    impatient = replace(QUICK, answer_time=2)
    assert (activate(versions[2], site, impatient), on_disk(site)) == (3, 1)
    daemon.process.send_signal(signal.SIGCONT)
    assert running(site) == 1


def test_an_interrupt_goes_back(site, versions, daemon, monkeypatch):
    interfere(monkeypatch, lambda: signal.raise_signal(signal.SIGINT), 2)
    status = activate(versions[2], site, RolloutSettings(watch=60))
    assert (status, on_disk(site), running(site)) == (1, 1, 1)


def test_only_the_gateway_of_that_configuration_is_reached(site, versions, daemon, tmp_path):
    other = shutil.copytree(site.parent, tmp_path / "other") / site.name
    assert (activate(versions[2], other, QUICK), running(site)) == (0, 1)
    (tmp_path / "link").symlink_to(site.parent)
    assert (activate(versions[3], tmp_path / "link" / site.name, QUICK), running(site)) == (0, 3)


def test_a_gateway_that_is_still_starting_is_not_taken_for_absent(site, broker, tmp_path):
    os.mkfifo(password := tmp_path / "password")  # holds the gateway up as it reads its settings
    with Daemon(site.parent, broker, "bundle", username="pi", password_file=str(password)) as held:

        def is_silent():
            try:
                assert control.ask(site, control.REPORT, 0.05) is None
            except TimeoutError:
                return True

        wait_for(is_silent, "a gateway that listens but does not answer yet")
        assert "ready:" not in held.log


def test_with_two_gateways_on_one_file_nothing_is_changed(site, daemon, broker, versions, capsys):
    with Daemon(site.parent, broker, "bundle") as second:
        second.says("ready:", times=2)  # they share a log
        assert (run("activate", versions[2], "-c", site, "--watch", 0), on_disk(site)) == (2, 1)
    first, last = sorted(each.process.pid for each in (daemon, second))
    assert f"processes {first}, {last}; stop all but one" in capsys.readouterr().err
    assert (activate(versions[2], site, QUICK), running(site)) == (0, 2)


needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
NOBODY = 65534


@contextmanager
def as_nobody():
    os.seteuid(NOBODY)
    try:
        yield
    finally:
        os.seteuid(0)


@pytest.fixture
def nobodys_socket(site):
    """Another user's control socket for the same configuration, which reports 9 May."""
    with as_nobody():
        other = control.ControlSocket(site)
    at_once = SimpleNamespace(submit=lambda call: SimpleNamespace(result=call))
    other.start(at_once, lambda _: control.Report(1, "2026-05-09", None, None))
    yield
    other.close()


@needs_root
def test_another_user_is_told_to_use_sudo(site, daemon):
    with as_nobody(), pytest.raises(InputError, match="use sudo"):
        control.ask(site, control.RELOAD, 60)
    assert running(site) == 1 and "reloaded" not in daemon.log


@needs_root
def test_another_users_socket_neither_shuts_out_the_gateway_nor_passes_for_it(
    site, nobodys_socket, broker, versions, caplog
):
    assert control.ask(site, control.REPORT, 60) is None
    assert f"user {NOBODY}, who does not own" in caplog.text
    with Daemon(site.parent, broker, "bundle") as daemon:
        daemon.says("ready:")
        assert (activate(versions[2], site, QUICK), running(site)) == (0, 2)


@needs_root
def test_a_gateway_of_the_configurations_owner_is_believed(site, nobodys_socket):
    os.chown(site, NOBODY, -1)
    assert running(site) == 9


@needs_root
def test_a_gateway_of_the_services_account_is_believed(site, nobodys_socket, monkeypatch):
    monkeypatch.setattr(control, "SERVICE_ACCOUNT", pwd.getpwuid(NOBODY).pw_name)
    assert running(site) == 9


def test_another_plants_bundle_is_refused_unless_the_sensors_were_renamed(
    site, bundle, tmp_path, capsys
):
    physical = tuple(replace(each, name=f"other_{each.name}") for each in bundle.physical)
    foreign = write(replace(bundle, physical=physical), tmp_path / "foreign")
    assert run("activate", foreign, "-c", site) == 2 and on_disk(site) == 1
    assert "another plant's" in capsys.readouterr().err
    assert run("activate", foreign, "-c", site, "--other-sensors") == 0
