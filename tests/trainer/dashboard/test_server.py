import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

from tests.command_line import softgauge
from tests.dashboards import dashboard

# Runs the command as if these libraries were not installed.
WITHOUT = """
import sys
sys.modules.update(dict.fromkeys(sys.argv.pop(1).split()))
from trainer.cli import main
main()
"""
TRAINER = "polars scipy sklearn rich joblib threadpoolctl tzlocal flatbuffers"


def without(modules, *arguments):
    command = [sys.executable, "-c", WITHOUT, modules, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def test_it_listens_on_loopback_until_ctrl_c(config_file):
    with dashboard(config_file) as process:
        address = urlsplit(process.url)
        assert address.hostname == "127.0.0.1"
        with socket.create_connection((address.hostname, address.port)) as link:
            link.sendall(b"GET / HTTP/1.0\r\nHost: localhost\r\n\r\n")
            assert b"200 OK" in link.recv(100)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0


def test_it_needs_none_of_the_trainers_libraries_and_names_a_port_that_is_taken(config_file):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        ran = without(TRAINER, "dashboard", "-c", config_file, "--port", port)
    assert ran.returncode == 2
    assert f"cannot listen on port {port}" in ran.stderr


def test_a_missing_library_is_answered_with_the_extra_that_has_it(config_file):
    assert '".[dashboard]"' in without("waitress", "dashboard", "-c", config_file).stderr
    assert '".[trainer]"' in without(TRAINER, "inspect", config_file).stderr


def test_a_missing_configuration_gets_one_message(tmp_path):
    ran = softgauge("dashboard", "-c", tmp_path / "absent.yaml")
    assert ran.status == 2 and "absent.yaml" in ran.err
