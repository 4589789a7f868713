import re
from dataclasses import fields
from pathlib import Path

import pytest

from edge.config.broker import Tls
from edge.config.inputs import Input, SensorSettings
from edge.config.settings import Config, Limits, Outputs, Recording, load_config
from edge.errors import InputError

INPUT = "inputs:\n  - topic: plant/{asset}\n"


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "gateway.yaml").write_text(text, encoding=encoding)
        return load_config(tmp_path / "gateway.yaml")

    return load


def test_paths_are_relative_to_the_file_and_names_stay_as_typed(load, tmp_path):
    config = load(f"name: 007\nbroker: shed.local:1884\nbundle: b\n{INPUT}")
    assert (config.name, config.bundle) == ("007", tmp_path / "b")
    assert (config.broker.host, config.broker.port) == ("shed.local", 1884)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_notepad_reads_the_same(load, encoding):
    assert load(f"name: Küche\n{INPUT}".replace("\n", "\r\n"), encoding).name == "Küche"


def test_every_problem_is_shown_at_once_with_its_place(load, tmp_path):
    with pytest.raises(InputError) as error:
        load("name: a/b\ninputs:\n  - topik: x\nlimits: {assets: many}\n")
    assert str(error.value).replace(f"{tmp_path}/", "").splitlines() == [
        "gateway.yaml: name: 'a/b' must be 1 to 128 printable characters, without / + or # "
        "(line 1)",
        'gateway.yaml: inputs[0].topik: unknown key; did you mean "topic"? (line 3)',
        'gateway.yaml: limits.assets: "many" is not a whole number from 1 to 10,000 (line 4)',
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("name: shed", '"inputs" is missing'),
        ("inputs:", "needs at least one item"),
        ("inputs:\n\t- topic: a", "line 2: YAML does not allow a tab"),
        (f"name:\xa0shed\n{INPUT}", "line 1: a no-break space"),
        ("inputs:\n  - topic: {asset}/air", "line 2: .* put quotes around"),
        ("inputs:\n  - topic: {asset}", "put quotes around"),
        ("inputs:\n  - topic: a/{assett}", 'did you mean "asset"'),
        ("inputs:\n  - topic: a/#/b", "the whole last level"),
        ("inputs:\n  - topic: softgauge/x/{sensor}", "cannot be an input"),
        (f"name: a\nname: b\n{INPUT}", "name: is given twice"),
        (f"broker: http://shed\n{INPUT}", "expected mqtt://HOST"),
        (f"broker: mqtt://shed:99999\n{INPUT}", "expected mqtt://HOST"),
        ("inputs: [{topic: 'a/{sensor}', sensor: b}]", "names the sensor twice"),
        ("inputs: [{topic: a, value: 'b[x'}]", "is not a path"),
        ("inputs: [{topic: a, time: t, timezone: Mars}]", "not a time zone"),
        ("inputs: [{topic: a, availability: '{asset}/up'}]", "only the topic's placeholders"),
        (f"sensors: {{a: {{scale: '0,1'}}}}\n{INPUT}", '"0,1" is not a number'),
        (f"sensors: {{a: {{min: 5, max: 1}}}}\n{INPUT}", "must be below max"),
        (f"sensors: {{a: {{alias: x}}, b: {{alias: x}}}}\n{INPUT}", '"x" is used twice'),
        (f"share: 3/2\n{INPUT}", "not a share"),
        (f"tls: {{verify: true}}\n{INPUT}", "must start with mqtts://"),
        (f"password_file: credential:x\n{INPUT}", "no credential"),
        ("inputs: &loop {<<: *loop}", "refers to itself"),
        ("[" * 5000, "nested too deeply"),
        ("#" * 300_000, "larger than 256 KiB"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_gets_a_message_that_names_it(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


@pytest.mark.parametrize(
    "line",
    [
        "broker: mqtt://me:hunter2@shed",
        "password: *hunter2",
        "password: hunter2: x",
        "password: hunter2",
        "password_file: hunter2",
        "password hunter2: x",
        "tls: {password:hunter2}",
    ],
)
def test_no_message_repeats_a_password(load, line):
    with pytest.raises(InputError) as error:
        load(f"{line}\n{INPUT}")
    assert "hunter2" not in str(error.value).split("gateway.yaml", 1)[1]


def test_the_manual_has_every_key():
    manual = (Path(__file__).parents[3] / "docs/gateway.md").read_text(encoding="utf-8")
    sections = (Config, Input, SensorSettings, Tls, Outputs, Limits, Recording)
    keys = [key.name for section in sections for key in fields(section)]
    assert [key for key in keys if not re.search(rf"[`.]{key}[`.]", manual)] == []


def test_an_optional_key_with_no_value_keeps_its_default(load):
    config = load(f"state: null\nusername: ~\nsensors:\noutputs:\n#  per_sensor: true\n{INPUT}")
    assert (config.state, config.username, config.outputs) == (None, None, Outputs())
    assert load(f"sensors:\n  air:\n{INPUT}").sensors == {"air": SensorSettings()}


def test_inputs_can_share_keys_through_an_anchor(load):
    config = load("inputs:\n- &first {topic: a, time: t, asset: x}\n- {asset: y, <<: *first}")
    assert [(each.time.text, each.asset) for each in config.inputs] == [("t", "x"), ("t", "y")]
