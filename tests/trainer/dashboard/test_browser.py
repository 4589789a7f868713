"""The dashboard in Chromium, with a real broker and gateway, and names that look like markup."""

import re
import shutil
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from playwright.sync_api import expect, sync_playwright

from edge.bundle import load_bundle
from firmware_sim.plant import simulate
from testbed.daemon import Daemon
from tests.dashboards import asset_state, dashboard, event, gateway_state

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
expect.set_options(timeout=60_000)

ASSET = '<img src=x onerror="document.body.remove()"> & {{ 7*7 }}?%41'
SENSORS = ["</script><b>$x^2$</b> 温度 &amp;", '"><a href="/a">' + "W" * 100]
UNIT = "<sup>2</sup>"
PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[only_loopback])


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()


@pytest.fixture
def served(config_file):
    with dashboard(config_file) as process:
        yield process


class Plant:
    """Plays the simulated plant to a gateway whose first physical sensors have odd names."""

    def __init__(self, peer, bundle_path, folder):
        bundle = load_bundle(bundle_path)
        self._recording = simulate(4400).rows(4000).only([s.name for s in bundle.sensors])
        odd = (
            replace(s, name=n, unit=UNIT) for s, n in zip(bundle.physical, SENSORS, strict=False)
        )
        self._bundle = replace(bundle, physical=(*odd, *bundle.physical[len(SENSORS) :]))
        folder.mkdir()
        for name, content in self._bundle.files().items():
            (folder / name).write_bytes(content)
        self._peer, self._row = peer, 0

    def play(self, rows, without=(), wired=False):
        sensors = self._bundle.sensors if wired else self._bundle.physical
        for row in range(self._row, self._row + rows):
            pairs = zip(sensors, self._recording.values[row].tolist(), strict=False)
            values = {s.name: "unavailable" if s.name in without else v for s, v in pairs}
            self._peer.publish(f"plant/{ASSET}", values | {"time": self._recording.times[row]})
        self._row += rows


def test_an_operator_finds_a_failed_sensor_and_mutes_its_asset(
    page, served, broker, peer, bundle_path, tmp_path
):
    plant, requested, errors = Plant(peer, bundle_path, tmp_path / "bundle"), [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    with Daemon(tmp_path, broker, tmp_path / "bundle", commands=["mute"]) as gateway:
        peer.wait("softgauge/shed/status")
        plant.play(30, wired=True)
        page.goto(served.url)
        page.get_by_role("link", name=ASSET, exact=True).click()
        expect(page.locator("h1 bdi")).to_have_text(ASSET)
        while not page.locator("#charts").count():  # until the dashboard follows the readings
            plant.play(1)
            page.wait_for_timeout(250)
        plant.play(60)
        plant.play(60, without=SENSORS[:1])

        failed = page.locator("figure", has_text=SENSORS[0])
        expect(failed.locator("figcaption")).to_contain_text(re.compile(f"{UNIT}\\s+stand-in"))
        expect(failed.locator(".js-line")).to_have_count(2)  # measured, and then stood in for
        expect(failed.locator(".js-fill[d^=M]")).to_have_count(1)  # the band
        expect(failed.locator(".shapelayer path")).to_have_count(2)  # the episode's tint and bar
        expect(page.locator("#open")).to_contain_text(SENSORS[0])
        page.locator("figure .chart").last.scroll_into_view_if_needed()
        expect(page.locator("figure").last.locator(".js-line").first).to_be_attached()

        asset_url = page.url
        page.set_viewport_size(PHONE)
        for url in (served.url, f"{served.url}alarms", f"{served.url}shadow", asset_url):
            page.goto(url)
            expect(page.locator("main")).to_contain_text(ASSET)
            assert page.locator("img, sup, main script, a[href='/a']").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

        page.get_by_label("How long to mute").select_option("1 day")
        page.get_by_role("button", name="Mute").click()
        expect(page.locator("#reply")).to_contain_text(ASSET)
        expect(page.locator("h1")).to_contain_text("Muted")
        assert peer.heard("softgauge/shed/mute")[0]["hours"] == 24
        page.get_by_role("button", name="Unmute").click()
        expect(page.get_by_role("button", name="Mute", exact=True)).to_be_visible()
        assert errors == []

        gateway.kill()
        expect(page.locator("#notices")).to_contain_text("Gateway offline")
        expect(page.get_by_role("button")).to_have_count(0)
    broker.kill()
    expect(page.locator("#notices")).to_contain_text("No connection to the broker")
    served.kill()
    expect(page.get_by_text("The dashboard does not answer")).to_be_visible()
    expect(page.locator("main")).to_be_hidden()
    assert all(url.startswith(served.url) for url in requested)


@pytest.fixture
def pump(peer, served):
    """The address of an asset that has an anomaly and a doubt, and no gateway to answer for it."""
    doubt = {"sensor": SENSORS[0], "cause": "step", "offset": 1.5, "estimates": ["return"]}
    peer.publish("softgauge/shed/status", "online", retain=True)
    peer.publish("softgauge/shed/state", gateway_state(1, ["accept", "verify"]), retain=True)
    peer.publish("softgauge/shed/../state", asset_state(event(), doubts=[doubt]), retain=True)
    return f"{served.url}asset?gateway=shed&name=.."


def test_what_cannot_be_undone_is_confirmed_and_a_refusal_is_shown(page, peer, pump):
    page.goto(pump)
    page.once("dialog", lambda dialog: dialog.dismiss())
    page.get_by_role("button", name="Accept as normal").click()
    questions = []
    page.once("dialog", lambda dialog: (questions.append(dialog.message), dialog.accept()))
    page.get_by_role("button", name="Verify this sensor").click()

    (command,) = peer.wait("softgauge/shed/verify")
    peer.publish("softgauge/shed/reply", {"id": command["id"], "ok": False, "message": "<i>No"})
    expect(page.locator("#reply .failed")).to_have_text("shed: <i>No")
    assert (command["asset"], command["sensor"]) == ("..", SENSORS[0])
    assert SENSORS[0] in questions[0] and "cannot be undone" in questions[0]
    assert peer.heard("softgauge/shed/accept") == []


def test_another_site_can_neither_send_a_command_nor_frame_a_page(page, peer, pump, tmp_path):
    accept, site = pump.replace("/asset", "/accept"), tmp_path / "site"
    site.mkdir()
    (site / "index.html").write_text(
        f'<iframe src="{pump}"></iframe><form method="post" action="{accept}"><button>Go</button>'
    )
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            page.goto(f"http://127.0.0.1:{server.server_port}/")
            assert page.frames[1].get_by_text("Softgauge", exact=True).count() == 0
            page.evaluate(
                "url => fetch(url, {method: 'POST', mode: 'no-cors'}).catch(_ => 0)", accept
            )
            page.get_by_role("button").click()
            expect(page.locator("body")).to_contain_text("only from the dashboard's own pages")
        finally:
            server.shutdown()
    assert peer.heard("softgauge/shed/accept") == []
