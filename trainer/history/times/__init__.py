"""From the time columns of a `RawTable` to seconds since 1970."""
