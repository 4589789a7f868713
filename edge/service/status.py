"""`softgauge-edge status`: every gateway and asset on the broker, worst first."""

from collections.abc import Iterator
from dataclasses import asdict
from time import time

import orjson

from edge.config.settings import Config
from edge.events import iso_time
from edge.mqtt.overview import AssetState, GatewayState
from edge.mqtt.remote import read_overview

_UNITS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))


def status(config: Config, as_json: bool) -> None:
    gateways = read_overview(config)
    if as_json:
        content = {"gateways": [_gateway_object(gateway) for gateway in gateways]}
        print(orjson.dumps(content, option=orjson.OPT_INDENT_2).decode())
        return
    lines = [line for gateway in gateways for line in _gateway_lines(gateway, time())]
    for line in lines or [
        f"No gateway is known to {config.broker}, or its access rules hide them."
    ]:
        # Names and messages come from the network, and must not control the terminal.
        print("".join(each if each.isprintable() else ascii(each)[1:-1] for each in line))


def age(seconds: float) -> str:
    """
    >>> age(30), age(5000), age(40 * 86_400), age(-5)
    ('30 s', '83 min', '40 d', '0 s')
    """
    unit, size = next((each for each in _UNITS if seconds >= 2 * each[1]), _UNITS[-1])
    return f"{max(int(seconds / size), 0)} {unit}"


def _gateway_lines(gateway: GatewayState, now: float) -> Iterator[str]:
    facts = ["online" if gateway.online else "OFFLINE"]
    if gateway.bundle:
        drops = ", ".join(f"{count:,} {cause}" for cause, count in gateway.drops.items())
        facts.append(f"bundle {gateway.bundle_date or 'undated'} {gateway.bundle}")
        facts.append(f"dropped {drops}" if drops else "nothing dropped")
    yield f"{gateway.name}: {'; '.join(facts)}"
    width = max((len(asset.name) for asset in gateway.assets), default=0)
    for asset in gateway.assets:
        name, since = f"  {asset.name:{width}}", age(now - asset.time)
        if not asset.present:
            yield f"{name}  unknown; last heard {since} ago"
            continue
        facts = [f"quality {asset.quality}", f"drift score {asset.drift_score or 0:.2f}"]
        if asset.quality == "unknown":
            facts = [f"quality unknown as of {since} ago"]
        if asset.muted_until is not None:
            facts.append(f"muted until {iso_time(asset.muted_until)}")
        yield f"{name}  {asset.summary}: {', '.join(facts)}"
        yield from (f"      {line}" for line in _details(asset, gateway.units, now))
    if gateway.online and (unheard := gateway.asset_count - len(gateway.assets)) > 0:
        yield f"  The broker did not send the state of {unheard:,} more assets."


def _details(asset: AssetState, units: dict[str, str], now: float) -> Iterator[str]:
    for episode in asset.episodes:
        kind, lasted = episode.kind.replace("_", " "), age(asset.age_of(episode, now))
        yield f"{episode.severity} {kind} for {lasted}: {episode.message}"
    for doubt in asset.doubts:
        yield f"in doubt after a {doubt.cause} in {doubt.sensor}: {', '.join(doubt.estimates)}"
    for name, result in asset.shadow.items():
        if result.error is not None:
            error = f"{result.error:.3g} {units.get(name, '')}".rstrip()
            limit = "" if result.tolerance is None else f", tolerance {result.tolerance:.3g}"
            yield f"shadow {name}: error {error}{limit}, {result.readings or 0:,.0f} readings"
    for verdict, words in ("ready", "ready to unplug"), ("keep", "keep plugged in"):
        if devices := [name for name, each in asset.unplug.items() if each.verdict == verdict]:
            yield f"{words}: {', '.join(devices)}"


def _gateway_object(gateway: GatewayState) -> dict[str, object]:
    own = {key: value for key, value in vars(gateway).items() if key != "units"}
    return own | {"assets": [_asset_object(asset) for asset in gateway.assets]}


def _asset_object(asset: AssetState) -> dict[str, object]:
    """As the `state` topic has it. What an offline gateway last said is set apart."""
    state = asdict(asset) | {
        "time": iso_time(asset.time),
        "muted_until": asset.muted_until and iso_time(asset.muted_until),
        "episodes": [
            vars(episode)
            | {
                "time": iso_time(episode.time),
                "age": asset.age_of(episode, time()),
                "details": [detail._asdict() for detail in episode.details],
            }
            for episode in asset.episodes
        ],
    }
    own = {key: state.pop(key) for key in ("name", "gateway", "present")}
    own["attention"] = asset.summary
    return own | (state if asset.present else {"quality": "unknown", "last_known": state})
