import os
import socket
import subprocess
import sys

import pytest

from edge.cli import main


@pytest.mark.parametrize("command", ["run", "check"])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "gateway.yaml: No such file"),
        ("inputs: [{topic: a}]", '"bundle" is missing'),
        ("bundle: nowhere\ninputs: [{topic: a}]", "nowhere: not a bundle"),
    ],
)
def test_a_mistake_ends_with_one_message_and_status_2(tmp_path, capsys, command, text, message):
    if text:
        (tmp_path / "gateway.yaml").write_text(text)
    assert main([command, "-c", str(tmp_path / "gateway.yaml")]) == 2
    assert message in capsys.readouterr().err


def test_output_that_nobody_reads_ends_a_command_quietly(tmp_path, bundle_path):
    unread, output = os.pipe()
    os.close(unread)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        broker = f"mqtt://127.0.0.1:{not_listening.getsockname()[1]}"
        text = f"bundle: {bundle_path}\nbroker: {broker}\ninputs: [{{topic: a}}]"
        (tmp_path / "gateway.yaml").write_text(text)
        command = [sys.executable, "-m", "edge.cli", "check", "-c", tmp_path / "gateway.yaml"]
        ran = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True)
    os.close(output)
    assert (ran.returncode, ran.stderr) == (1, "")
