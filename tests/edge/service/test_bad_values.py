"""Devices that send wrong values, or too few, to the real gateway. Each trouble is one asset."""

import numpy as np
import polars as pl
import pytest

from testbed.daemon import Daemon
from testbed.mosquitto import Broker, Peer
from tests.examples import PERIOD, ar1
from trainer.export.folder import write_bundle
from trainer.history.options import ReadOptions
from trainer.history.read import read_history
from trainer.train import Options, train

HISTORY, FRAMES, ONSET = 2000, 200, 50
ROWS = np.arange(FRAMES)
PHYSICAL = ["air", "meter"]


def plant():
    """`outdoor` follows `air`, and `flow` the rate of `meter`."""
    rows = HISTORY + FRAMES
    noise = np.random.default_rng(3).normal(0, 0.1, (2, rows))
    air, rate = 15 + 2 * ar1(rows, 0), 47 + 5 * ar1(rows, 1)
    return {
        "time": 1.7e9 + PERIOD * np.arange(rows),
        "air": air,
        "meter": 5000 + np.cumsum(rate) * PERIOD / 3600,
        "outdoor": air - 2 + noise[0],
        "flow": rate + noise[1],
    }


TRUTH = {name: column[HISTORY:] for name, column in plant().items()}


def changed(name, rows, value, base=None):
    column = (TRUTH[name] if base is None else base).copy()
    column[rows] = value
    return {name: column}


METER, OUTDOOR = TRUTH["meter"], TRUTH["outdoor"]
SPOTS = np.where((ROWS % 10 == 0) & (ROWS < ONSET), OUTDOOR, np.nan)
# What each asset sends in place of, or besides, the physical sensors' true readings.
TROUBLES = {
    "code": changed("air", slice(ONSET, ONSET + 20), -200),
    "beyond-bounds": changed("air", slice(ONSET, ONSET + 20), 45),
    "zero-once": changed("meter", ONSET, 0),
    "zero-ten-times": changed("meter", slice(ONSET, ONSET + 10), 0),
    "dip": changed("meter", ONSET, METER[ONSET - 1] - 0.3),
    "reset": {"meter": METER - METER[ONSET] * (ROWS >= ONSET)},
    "sends-zero": changed("outdoor", slice(ONSET, None), 0),
    "sends-last": changed("outdoor", slice(ONSET, None), OUTDOOR[ONSET - 1]),
    "carried-indoors": changed("outdoor", ONSET, OUTDOOR[ONSET] + 7, SPOTS),
    "lossy": changed("air", np.random.default_rng(1).random(FRAMES) < 0.1, np.nan),
    "slow": changed("air", ROWS % 3 > 0, np.nan),
}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """The peer of a gateway that has been sent every trouble."""
    folder = tmp_path_factory.mktemp("bad_values")
    history = {name: column[:HISTORY] for name, column in plant().items()}
    history["air"][100:110] = -200
    (sheet := folder / "sheet.csv").write_text("name,min,max\nair,-10,40\n")
    table = read_history(pl.DataFrame(history), ReadOptions(timezone="UTC", sheet=sheet))
    options = Options(keep=tuple(PHYSICAL), emulate=("outdoor", "flow"), tolerance=("50%",))
    write_bundle(train(table, options), folder / "bundle")
    with (
        Broker(folder, "allow_anonymous true\nmax_queued_messages 0") as broker,
        Peer(broker) as peer,
        Daemon(folder, broker, folder / "bundle"),
    ):
        peer.wait("softgauge/shed/status")
        for asset, trouble in TROUBLES.items():
            sent = {name: TRUTH[name] for name in ("time", *PHYSICAL)} | trouble
            # One more message closes the last frame, which may be waiting for a lost reading.
            for row in pl.DataFrame(sent).fill_nan(None).iter_rows(named=True):
                peer.publish(f"plant/{asset}", {k: v for k, v in row.items() if v is not None})
            peer.publish(f"plant/{asset}", {"time": row["time"] + PERIOD, "air": 15})
            peer.wait(f"softgauge/shed/{asset}/readings", FRAMES)
        yield peer


def published(gateway, asset, name):
    """The sensor's values and bands, and which of them are good."""
    frames = gateway.heard(f"softgauge/shed/{asset}/readings")[:FRAMES]
    values, bands = (
        np.array([f[key].get(name) for f in frames], float) for key in ("values", "bands")
    )
    return values, bands, np.array([name not in f["qualities"] for f in frames])


@pytest.mark.parametrize("asset", TROUBLES)
@pytest.mark.parametrize("name", ["air", "outdoor", "flow"])
def test_no_wrong_number_is_marked_good(gateway, asset, name):
    values, _, good = published(gateway, asset, name)
    assert np.abs(values - TRUTH[name])[good].max() < {"air": 1e-6, "outdoor": 3, "flow": 6}[name]
    assert good[-30:].mean() > 0.3


@pytest.mark.parametrize(
    ("asset", "withheld"), [("zero-once", 1), ("zero-ten-times", 10), ("dip", 1), ("reset", 1)]
)
def test_a_counters_glitch_is_withheld_and_a_reset_still_works(gateway, asset, withheld):
    values, _, good = published(gateway, asset, "meter")
    assert np.flatnonzero(np.isnan(values)).tolist() == list(range(ONSET, ONSET + withheld))
    np.testing.assert_allclose(values[good], TROUBLES[asset]["meter"][good])
    frames = gateway.heard(f"softgauge/shed/{asset}/readings")
    assert not any("anomaly" in frame["alarms"] for frame in frames)


@pytest.mark.parametrize("asset", ["sends-zero", "sends-last"])
def test_an_unplugged_sensor_gives_way_to_its_estimate_and_is_named(gateway, asset):
    values, bands, good = (each[ONSET + 6 :] for each in published(gateway, asset, "outdoor"))
    assert good.all() and (np.abs(values - OUTDOOR[ONSET + 6 :]) < 3 * bands).all()
    events = gateway.wait(f"softgauge/shed/{asset}/events")
    assert [(event["kind"], event["sensors"]) for event in events] == [
        ("sensor_fault", ["outdoor"])
    ]


def test_one_wild_spot_reading_corrects_nothing(gateway):
    values, bands, good = published(gateway, "carried-indoors", "outdoor")
    assert not good[ONSET]
    assert (np.abs(values - OUTDOOR) < 3 * bands)[ONSET + 1 :].all()


@pytest.mark.parametrize("asset", ["lossy", "slow"])
def test_good_estimates_from_held_inputs_are_inside_their_bands(gateway, asset):
    values, bands, good = published(gateway, asset, "outdoor")
    assert good.mean() > 0.8
    assert (np.abs(values - OUTDOOR) <= bands)[good].mean() >= 0.85
