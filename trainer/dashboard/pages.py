"""The dashboard's pages and commands, as a Flask application.

Any site that is open in the same browser can send requests to loopback, so there are three guards:

- The Host header must name loopback. Otherwise a site could point its own name at 127.0.0.1 (DNS
  rebinding), and read the pages as its own.
- A command's Origin header must be the dashboard's (against cross-site request forgery).
- No other page may frame this one, where it could trick the user into a click.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from math import ceil
from typing import Generic, TypeVar

from flask import Flask, Response, abort, render_template, request, send_file, url_for
from jinja2 import StrictUndefined

from edge.config.settings import Config
from edge.errors import InputError
from edge.events import Severity
from edge.mqtt.overview import AssetState, Attention, Episode
from edge.mqtt.remote import send_command
from trainer.dashboard import wording
from trainer.dashboard.charts import Charts
from trainer.dashboard.feed import AssetId, Feed, Snapshot
from trainer.dashboard.settings import DashboardSettings

PLOTLY = files("plotly") / "package_data" / "plotly.min.js"
HEADERS = {
    # Plotly writes style elements of its own.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

T = TypeVar("T")


@dataclass(frozen=True)
class Page(Generic[T]):
    """The part of a long list that a request asks for. `total` counts the rows of all pages."""

    rows: Sequence[T]
    number: int
    last: int
    total: int


class Views:
    """One method for each address."""

    def __init__(self, config: Config, feed: Feed, settings: DashboardSettings) -> None:
        self._config, self._feed, self._settings = config, feed, settings

    def fleet(self) -> str:
        known, state = self._feed.snapshot(), request.args.get("state")
        found = [each for each in _search(known.assets) if state in (None, each.summary)]
        counts = Counter({Attention.ALARM: 0, Attention.FINE: 0})
        counts.update(each.attention for each in known.assets)
        tiles = sorted(counts.items(), reverse=True)
        return self._render("fleet", known, page=self._page(found), tiles=tiles)

    def alarms(self) -> str:
        known = self._feed.snapshot()
        found = sorted(
            _open_episodes(_search(known.assets)),
            key=lambda pair: (-Severity[pair[1].severity.upper()], -pair[1].time),
        )
        ended = [each for each in known.ended if _matches(*each.asset)]
        recent = ended[: self._settings.page_rows]
        return self._render("alarms", known, page=self._page(found), ended=recent)

    def shadow(self) -> str:
        known = self._feed.snapshot()
        found = [each for each in _search(known.assets) if each.present and each.unplug]
        found.sort(key=lambda each: (each.gateway, each.name))
        verdicts = Counter(device.verdict for each in found for device in each.unplug.values())
        page = self._page(found, self._settings.shadow_page_rows)
        return self._render("shadow", known, page=page, verdicts=verdicts)

    def asset(self) -> tuple[str, int]:
        known, wanted = self._feed.snapshot(), _requested_asset()
        asset = next((a for a in known.assets if (a.gateway, a.name) == wanted), None)
        if asset is None:
            return self._render("unknown_asset", known, wanted=wanted), 404
        ended = [each for each in known.ended if each.asset == wanted][: self._settings.page_rows]
        episodes = [
            *((each.start, each.end_time) for each in ended),
            *((start, None) for start in asset.episodes),
        ]
        trends = self._feed.view(wanted)
        charts = Charts(trends, episodes) if trends else None
        return self._render("asset", known, asset=asset, charts=charts, ended=ended), 200

    def command(self, command: str) -> Response:
        """Sends the command, and answers with the gateway's reply as plain text."""
        keys: dict[str, object] = {}
        if "hours" in request.form:
            keys["hours"] = request.form.get("hours", type=float) or abort(400)
        if "sensor" in request.args:
            keys["sensor"] = request.args["sensor"]
        gateway, asset = _requested_asset()
        try:
            reply, status = send_command(self._config, gateway, command, asset, **keys), 200
        except InputError as error:
            reply, status = str(error), 409
        return Response(reply, status, mimetype="text/plain")

    def _page(self, rows: Sequence[T], length: int | None = None) -> Page[T]:
        length = length or self._settings.page_rows
        last = max(1, ceil(len(rows) / length))
        number = min(max(request.args.get("page", 1, type=int), 1), last)
        return Page(rows[(number - 1) * length : number * length], number, last, len(rows))

    def _render(self, template: str, known: Snapshot, **values: object) -> str:
        return render_template(
            f"{template}.html",
            known=known,
            broker=self._config.broker,
            alarm_count=sum(e.severity != "low" for _, e in _open_episodes(known.assets)),
            refresh_seconds=self._settings.refresh_seconds,
            **values,
        )


def create_app(config: Config, feed: Feed, settings: DashboardSettings) -> Flask:
    app, views = Flask(__name__), Views(config, feed, settings)
    app.config["TRUSTED_HOSTS"] = ["127.0.0.1", "localhost"]
    app.jinja_options = {"undefined": StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
    for each in (wording.amount, wording.compared, wording.score, wording.moment, wording.tone):
        app.add_template_filter(each)
    app.add_template_global(_page_url, "page_url")
    app.before_request(_refuse_other_sites)
    app.after_request(_add_headers)
    app.get("/")(views.fleet)
    app.get("/alarms")(views.alarms)
    app.get("/shadow")(views.shadow)
    app.get("/asset")(views.asset)
    app.post("/<any(accept, mute, unmute, verify):command>")(views.command)
    app.get("/plotly.js", endpoint="plotly")(lambda: send_file(str(PLOTLY)))
    return app


def _refuse_other_sites() -> None:
    if request.method == "POST" and request.origin != f"http://{request.host}":
        abort(403, "Commands are taken only from the dashboard's own pages.")
    # Another site may link to a page. It may not fetch one, which would change what is followed.
    foreign = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    if foreign and request.headers.get("Sec-Fetch-Dest") != "document":
        abort(403)


def _add_headers(response: Response) -> Response:
    response.headers.update(HEADERS)
    # A page from the browser's cache would show an old state as the present one.
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def _requested_asset() -> AssetId:
    # The names are in the query, since a browser would resolve one such as ".." in the path.
    return AssetId(request.args["gateway"], request.args["name"])


def _matches(gateway: str, name: str) -> bool:
    text = request.args.get("q", "").strip().casefold()
    return text in name.casefold() or text in gateway.casefold()


def _search(assets: list[AssetState]) -> list[AssetState]:
    return [each for each in assets if _matches(each.gateway, each.name)]


def _open_episodes(assets: list[AssetState]) -> list[tuple[AssetState, Episode]]:
    """Those of an offline gateway are left out, since they may have ended."""
    return [(each, episode) for each in assets if each.present for episode in each.episodes]


def _page_url(number: int) -> str:
    """The present page's address, with another page number."""
    given = request.args.get
    return url_for(str(request.endpoint), q=given("q"), state=given("state"), page=number)
