"""Both reports as Chromium lays them out, with sensor names that look like markup."""

import html
import json
import os
import re
import shutil
import subprocess

import polars as pl
import pytest

from firmware_sim.plant import simulate
from testbed.machines import machine
from tests.command_line import softgauge

CHROMIUM = shutil.which("chromium")
NAMES = [
    '<img src=x onerror="document.body.remove()">',
    "</svg>{{ 7*7 }} $x$ 温度 &amp;",
    "W" * 120,
]
PROBE = """<script>addEventListener("load", () => {
  const all = selector => [...document.querySelectorAll(selector)];
  const boxes = selector => all(selector).map(element => element.getBoundingClientRect());
  const labels = boxes(".across i").filter(box => box.width);
  const collide = (a, b) => a.top == b.top && b.left < a.right;
  document.title = JSON.stringify({
    captions: all("figcaption b, th").map(element => element.innerText),
    loaded: all("[src], link, script, [href]:not([href^='#'])").length - 1,
    overflow: document.documentElement.scrollWidth - innerWidth,
    drawn: boxes("figure .estimate").filter(box => box.width > 300 && box.height > 10).length,
    collisions: labels.slice(1).filter((box, before) => collide(labels[before], box)).length,
  });
})</script>"""


def look_at(page, folder, width):
    """The page's own policy forbids scripts. Without it the probe runs, and so would a name."""
    markup = re.sub(r"<meta http-equiv[^>]*>", "", page.read_text(encoding="utf-8"))
    (folder / "probed.html").write_text(markup + PROBE, encoding="utf-8")
    command = [
        *(CHROMIUM, "--headless", "--disable-gpu", "--no-first-run", "--disable-quic"),
        *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        *(f"--user-data-dir={folder / 'profile'}", f"--window-size={width},900"),
        *("--dump-dom", (folder / "probed.html").as_uri()),
    ]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120)
    return json.loads(html.unescape(re.search("<title>(.*?)</title>", dom.stdout)[1]))


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_reports_are_drawn_offline_within_the_window_and_names_stay_text(tmp_path):
    history, bundle, replayed = tmp_path / "h.parquet", tmp_path / "bundle", tmp_path / "r.html"
    plant = simulate(1500)
    table = pl.DataFrame(plant.values, schema=[*NAMES, *plant.names[len(NAMES) :]])
    table.with_columns(time=plant.times).write_parquet(history)
    training = softgauge("train", history, "-o", bundle, "--physical", 10, "--regressor", "lbfr")
    replay = softgauge("replay", bundle, history, "-o", tmp_path / "o.csv", "--report", replayed)
    assert (training.status, replay.status) == (0, 0)

    for page, width in ((bundle / "report.html", 800), (replayed, 500)):
        seen = look_at(page, tmp_path, width)
        assert set(NAMES) <= set(seen["captions"])
        assert seen["drawn"] >= 14
        assert (seen["loaded"], seen["collisions"]) == (0, 0)
        assert seen["overflow"] <= 0


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_so_are_a_fleets_reports_and_the_names_of_its_assets(tmp_path):
    history, bundle, replayed = tmp_path / "h.parquet", tmp_path / "bundle", tmp_path / "r.html"
    tables = (machine(n, 400, sensors=9).with_columns(asset=pl.lit(a)) for n, a in enumerate(NAMES))
    pl.concat(tables).write_parquet(history)
    training = softgauge("train", history, "-o", bundle, "--physical", 6, "--regressor", "lbfr")
    replay = softgauge("replay", bundle, history, "-o", tmp_path / "o.csv", "--report", replayed)
    assert (training.status, replay.status) == (0, 0)

    for page in (bundle / "report.html", replayed):
        seen = look_at(page, tmp_path, 600)
        assert set(NAMES) <= set(seen["captions"])
        assert seen["drawn"] >= 3
        assert seen["loaded"] == 0
        assert seen["overflow"] <= 0
