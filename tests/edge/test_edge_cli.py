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
