"""Selection and regression combined: one module for each value of `--method`."""
