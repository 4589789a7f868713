"""Reads a history whole. `fleet.read_fleet` reads one that is too large for that."""

from collections.abc import Iterator, Sequence

from trainer.history.files.load import Source, named_sources
from trainer.history.fleet import read_fleet
from trainer.history.options import ReadOptions, checked_options
from trainer.history.stages import read_together
from trainer.history.table import History

__all__ = ["ReadOptions", "read_history"]


def read_history(
    source: "Source | Sequence[Source] | Iterator[Source]", options: ReadOptions | None = None
) -> History:
    """Read files, folders or data frames as one history.

    `source` is a path, a Polars DataFrame or LazyFrame, a pandas DataFrame, or a list of those.
    Data frames are not modified. Whatever is left out or changed is listed in the result's
    `notes`, and input that cannot be read raises `InputError`.

    >>> import polars as pl
    >>> table = pl.DataFrame({"time": ["2024-03-13 10:00", "2024-03-13 10:05"], "air": [7.5, 8.1]})
    >>> history = read_history(table, ReadOptions(timezone="UTC"))
    >>> history.names, history.period
    (['air'], 300.0)
    """
    options = checked_options(options)
    if options.asset_files:
        return read_fleet(source, options).history()
    return read_together(named_sources(source), options)
