import json
import re

from firmware_sim.plant import simulate
from tests.command_line import softgauge
from trainer.report.recording import MAX_ASSETS_DRAWN


def test_a_failed_sensor_is_listed_and_drawn_first_where_it_failed(
    bundle_path, plant_training, tmp_path
):
    failed = plant_training.bundle.physical[3].name
    recording = simulate(4000).rows(3000, 3400)
    recording.values[200:300, recording.names.index(failed)] = 1e6
    recording.write_csv(tmp_path / "in.csv")
    outputs = ["-o", tmp_path / "o.csv", "--events", tmp_path / "e", "--report", tmp_path / "r"]
    assert softgauge("replay", bundle_path, tmp_path / "in.csv", *outputs).status == 0

    page = (tmp_path / "r").read_text(encoding="utf-8")
    events = [json.loads(line) for line in (tmp_path / "e").read_text().splitlines()]
    starts = [event for event in events if event["state"] == "start"]
    assert page.count('<td class="whole legend">') == len(starts) > 0
    assert re.findall(r"<figcaption>\s*<b>(.*?)</b>", page)[:3] == ["Score", "Drift score", failed]
    first, width = map(
        int, re.search(r'"faint sensor_fault" x="(\d+)" width="(\d+)"', page).groups()
    )
    assert 235 <= first <= 255
    assert 355 <= first + width <= 420
    assert "14 virtual sensors with true readings" in page


def test_the_report_may_not_overwrite_the_readings(bundle_path, tmp_path):
    simulate(100).write_csv(readings := tmp_path / "in.csv")
    ran = softgauge("replay", bundle_path, readings, "-o", tmp_path / "o", "--report", readings)
    assert ran.status == 2
    assert "is also an input" in ran.err


def test_every_asset_is_listed_and_the_worst_are_drawn(bundle_path, plant_training, tmp_path):
    sensor = plant_training.bundle.virtual[0]
    (folder := tmp_path / "exports").mkdir()
    for number in range(MAX_ASSETS_DRAWN + 2):
        recording = simulate(3100).rows(3000, 3100)
        if number == MAX_ASSETS_DRAWN + 1:
            recording.values[:, recording.names.index(sensor.name)] += 10 * sensor.tolerance
        recording.write_csv(folder / f"<{number}>.csv")
    outputs = ["-o", tmp_path / "o.csv", "--report", tmp_path / "r"]
    assert softgauge("replay", bundle_path, folder, "--asset-files", *outputs).status == 0

    page = (tmp_path / "r").read_text(encoding="utf-8")
    drawn = re.findall(r"<h2>&lt;(\d+)&gt;", page)
    assert (len(drawn), int(drawn[0])) == (MAX_ASSETS_DRAWN, MAX_ASSETS_DRAWN + 1)
    assert page.count("<details>") == MAX_ASSETS_DRAWN + 2
