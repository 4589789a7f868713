import numpy as np
import pytest

from edge.monitor.redundancy import Redundancy


def test_each_sensor_is_regressed_on_the_others_that_are_present():
    rng = np.random.default_rng(0)
    factors, mean = rng.normal(size=(5, 8)), rng.normal(size=5)
    covariance = factors @ factors.T
    model = {"mean": mean, "precision": np.linalg.inv(covariance), "optimism": np.zeros(5)}
    values, out = rng.normal(size=(30, 5)), rng.random((30, 5)) < 0.5
    expected, error = Redundancy(model).expect(values, out)
    for row, sensor in np.ndindex(out.shape):
        present = ~out[row] & (np.arange(5) != sensor)
        weights = np.linalg.solve(covariance[np.ix_(present, present)], covariance[present, sensor])
        variance = covariance[sensor, sensor] - weights @ covariance[present, sensor]
        assert expected[row, sensor] == pytest.approx(
            mean[sensor] + weights @ (values[row] - mean)[present]
        )
        assert error[row, sensor] == pytest.approx(np.sqrt(variance))
