"""The ways to choose sensors and fit their model: one module for each value of `--method`."""
