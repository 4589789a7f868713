import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.watching import NAMES, Watched, plant

ROWS = 420
FIELDS = ("values", "uncertainty", "substituted", "unknown", "fault")
FIELDS += ("score", "anomaly", "drift", "extrapolating")


def troubled(seed):
    """A stream with overlapping troubles of every kind."""
    rng, values = np.random.default_rng(seed), plant(ROWS, seed)
    for kind in rng.permutation(7)[:5]:
        start, column = rng.integers(ROWS - 50), rng.integers(len(NAMES))
        rows = values[start : start + rng.integers(1, 250)]
        if kind == 0:
            rows += rng.normal(0, 2, len(NAMES))
        else:
            own = rows[:, column]
            noise = rng.normal(0, 2, len(own))
            own[:] = (np.nan, 1e9, own[0], own + 2, own + noise, own + np.arange(len(own)) / 40)[
                kind - 1
            ]
    return values, rng.choice([100.0, 0.6, 1.0], ROWS, p=[0.01, 0.09, 0.9])


@settings(max_examples=20)
@given(st.integers(0, 10_000), st.sampled_from([1, 3, 40, 300]))
def test_results_depend_neither_on_the_batches_nor_on_other_assets_nor_on_later_frames(seed, most):
    streams = [troubled(seed + asset) for asset in range(2)]
    watched, rng, done, parts = Watched(capacity=2), np.random.default_rng(seed), [0, 0], []
    while min(done) < ROWS:
        spans = [slice(at, min(at + rng.integers(most + 1), ROWS)) for at in done]
        done = [span.stop for span in spans]
        assets = np.repeat([0, 1], [span.stop - span.start for span in spans])
        if assets.size:
            pieces = [(v[span], e[span]) for (v, e), span in zip(streams, spans, strict=True)]
            values, elapsed = map(np.concatenate, zip(*pieces, strict=True))
            parts.append((assets, watched(values, assets=assets, elapsed=elapsed)))

    for asset, (values, elapsed) in enumerate(streams):
        whole = Watched()(values, elapsed=elapsed)
        for name in FIELDS:
            cut = np.concatenate([getattr(seen, name)[owners == asset] for owners, seen in parts])
            assert np.isfinite(cut).all()
            np.testing.assert_allclose(cut * 1.0, getattr(whole, name), 1e-5, 1e-6, err_msg=name)
        events = [event for _, seen in parts for event in seen.events if event.asset == asset]
        assert [(e.time, e.message) for e in events] == [(e.time, e.message) for e in whole.events]


@pytest.mark.parametrize("seed", range(8))
def test_events_alternate_and_agree_with_the_flags(seed):
    seen = Watched()(troubled(seed)[0])
    for kind, flags in (("anomaly", seen.anomaly), ("drift", seen.drift)):
        times = [event.time for event in seen.events if event.kind == kind]
        assert times == np.flatnonzero(np.diff(flags, prepend=False)).tolist()
    change = np.zeros(ROWS)
    for event in seen.events:
        if event.kind == "sensor_fault":
            change[int(event.time)] += 1 if event.state == "start" else -1
    assert ((change.cumsum() > 0) == seen.fault).all()


@pytest.mark.parametrize("seed", range(4))
def test_all_that_is_known_of_an_asset_is_in_the_memory(seed):
    values = troubled(seed)[0]
    first, second = Watched(), Watched()
    first(values[:250])
    second.memory.restore(first.memory.snapshot(1))
    second.frames[:] = first.frames
    assert first(values[250:]).events == second(values[250:]).events

    first.memory.forget(0)
    first.frames[:] = 0
    assert first(values).events == Watched()(values).events
