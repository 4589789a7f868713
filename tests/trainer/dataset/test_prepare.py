import numpy as np
import pytest

from tests.examples import ar1, history_of, part
from trainer.dataset.prepare import prepare
from trainer.replay import replay
from trainer.train import Options, train

WIND = np.hypot(ar1(3000, 0), ar1(3000, 1))
NORMAL = ar1(3000, 2, memory=0.5)


@pytest.mark.parametrize(
    ("name", "unit", "readings", "expected"),
    [
        ("wind", "", WIND, True),
        ("flow", "", NORMAL.clip(-2.7) + 2.7, True),
        ("wind", "", WIND - 0.1, False),
        ("pressure", "", WIND + 100, False),
        ("outdoor_temp", "", WIND, False),
        ("outdoor", "°C", WIND, False),
        ("outdoor", "", NORMAL - NORMAL.min() + 0.01, False),
    ],
)
def test_only_a_quantity_that_stops_at_zero_is_non_negative(name, unit, readings, expected):
    history = history_of({name: readings}, **{name: {"unit": unit}})
    assert prepare(history).sensors[0].non_negative is expected


def test_no_estimate_or_stand_in_is_negative_but_a_reading_may_be():
    signal = WIND + 0.1 * NORMAL
    history = history_of({"signal": signal, "mast": WIND, "roof": 2 * WIND, "temp": 3 * WIND})
    options = Options(keep=("signal", "mast"), emulate=("roof", "temp"))
    bundle = train(history, options).bundle
    live = part(history, slice(400), only=["signal", "mast"])
    live.readings[:, :2] -= np.linspace(0, 0.8, 400)[:, None]
    live.readings[300:, 1] = np.inf
    _, mast, roof, temp = replay(bundle, live).values.T
    assert roof.min() == 0 == mast[300:].min()
    assert temp.min() < 0
    np.testing.assert_array_equal(mast[:300], live.readings[:300, 1])
    assert mast[:300].min() < 0
