"""What the monitor knows of the plant before its first frame.

Every limit is set from how the gateway's own statistics behave on blocks of the history that
were held out of the fit, so that the user has no threshold to tune.
"""

from collections.abc import Sequence

import numpy as np

from edge.sensor import Sensor
from trainer.calibration.monitor.agreement import complete, describe_agreement, telling_biases
from trainer.calibration.monitor.behaviour import describe_behaviour, follow
from trainer.calibration.monitor.readings import describe_readings
from trainer.calibration.monitor.sample import Sample, choose_rows
from trainer.calibration.monitor.wander import describe_wander


def build_reference(
    values: np.ndarray, elapsed: np.ndarray, sensors: Sequence[Sensor], period: float, seed: int
) -> dict[str, np.ndarray]:
    """`values` [T, P] are z-scores, NaN where stale; `elapsed` [T] is since the frame before."""
    rows, after_skip = choose_rows(values)
    chosen = values[rows]
    sample = Sample(complete(chosen), np.isnan(chosen), np.where(after_skip, np.inf, elapsed[rows]))
    movement, agreement = follow(sample, period), describe_agreement(sample)
    return (
        describe_readings(values, sensors)
        | agreement
        | describe_behaviour(sample.values, movement, seed)
        | describe_wander(movement.position, telling_biases(agreement), seed)
    )
