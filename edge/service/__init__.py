"""The commands `run` (in `daemon`), `check` and `record`, and the files that they keep."""
