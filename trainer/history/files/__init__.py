"""Stage 1: reads a file or data frame into a `RawTable` of named columns."""
