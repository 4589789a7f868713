"""The manual's examples and links.

Run elsewhere: the device recipes, the fleet's scenario, the Home Assistant query, and the `>>>`
examples, which pytest collects as doctests.
"""

import re
import shlex
from importlib import import_module
from pathlib import Path

import pytest

from edge.config.settings import load_config
from firmware_sim.plant import simulate
from tests.command_line import softgauge
from trainer.history.sheet import read_sheet

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
PROGRAMS = {"softgauge-edge": "edge.service.commands", "softgauge-sim": "firmware_sim.cli"}
MANUAL = "\n".join(PAGES.values())


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", MANUAL, re.DOTALL | re.MULTILINE)


def anchors(path):
    prose = re.sub(r"(?s)```.*?```", "", path.read_text(encoding="utf-8"))
    headings = re.findall(r"(?m)^#+ (.+)", prose)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def help_of(program, command, capsys):
    if program == "softgauge":
        status, text, _ = softgauge(command, "--help")
    else:
        with pytest.raises(SystemExit) as stop:
            import_module(PROGRAMS[program])._parser().parse_args([command, "--help"])
        status, text = stop.value.code, capsys.readouterr().out
    assert status == 0, f"{program} has no command {command}"
    return text


def flags(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", text))


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    broken = []
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", PAGES[page]):
        path = (ROOT / page).parent / target if target else ROOT / page
        if not path.exists() or (anchor and anchor not in anchors(path)):
            broken.append(f"{target}#{anchor}")
    assert broken == []


def test_command_lines_use_commands_and_options_that_exist(capsys):
    pattern = r"(?m)(?:^ *|`|=\S+ )(softgauge(?:-edge|-sim)?) ([a-z]+)((?:[^`#\n]|\n {8,}(?=\[))*)"
    lines = re.findall(pattern, MANUAL)
    assert len(lines) > 30
    for program, command, rest in lines:
        assert flags(rest) <= flags(help_of(program, command, capsys)), (program, command, rest)


def test_the_tables_of_options_hold_exactly_those_of_train(capsys):
    tables = PAGES["docs/commands.md"] + PAGES["docs/histories.md"]
    listed = set(re.findall(r"(?m)^\| `(--[a-z-]+)", tables))
    assert listed == flags(help_of("softgauge", "train", capsys)) - {
        "-o",
        "--output",
        "-h",
        "--help",
    }


def test_benchmark_commands_name_scripts_that_exist():
    names = set(re.findall(r"-m benchmarks\.([a-z0-9_]+)", MANUAL))
    assert names and names <= {path.stem for path in (ROOT / "benchmarks").iterdir()}


@pytest.mark.parametrize("text", [text for text in blocks("yaml") if "inputs:" in text], ids=len)
def test_configurations_load(text, tmp_path):
    (tmp_path / "gateway.yaml").write_text(text, encoding="utf-8")
    assert load_config(tmp_path / "gateway.yaml").inputs


def test_the_sheet_is_read(tmp_path):
    (rows,) = re.findall(r"(?m)^    name,device.*\n(?:    .+\n)+", MANUAL)
    (tmp_path / "sheet.csv").write_text(rows.replace("    ", ""), encoding="utf-8")
    assert [entry.tolerance for entry in read_sheet(tmp_path / "sheet.csv", [])] == [
        "0.5",
        "30%",
        None,
    ]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with a small history under each name that the manual uses."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "recording").mkdir()
    plant = simulate(400, period=900)
    for name in ("history.csv", "export.csv", "last-week.csv", "recording/readings.csv"):
        plant.write_csv(tmp_path / name)
    return tmp_path


@pytest.mark.parametrize("code", [text for text in blocks("python") if ">>>" not in text], ids=len)
def test_the_python_examples_train_a_bundle(code, folder):
    exec(code, {})
    assert (folder / "bundle/model.tflite").exists()


@pytest.mark.parametrize("story", PAGES["docs/walkthroughs.md"].split("\n## ")[1:], ids=len)
def test_the_walkthroughs_trainer_commands_run_in_order(story, folder):
    for line in re.findall(r"(?m)^ *softgauge (.+)", story):
        ran = softgauge(*shlex.split(line))
        assert ran.status == 0, ran.err
    assert (folder / "bundle/report.html").exists()
