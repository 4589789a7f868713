"""Reads a plant's history, as users export it, into one table of frames.

`read.read_history` reads it whole, and `fleet.read_fleet` an asset at a time. Both use
`stages.py`, which runs these in order:

    files/      a file or data frame  ->  `RawTable`: named columns, not yet interpreted
    times/      `RawTable`            ->  `TimedTable`: a time for each row
    columns/    `TimedTable`          ->  `Series`: the times and values of each column or tag
    sensors/    `Series`              ->  one cleaned series and a `Sensor` for each sensor
    frames.py   those series          ->  `History`: a row for each frame, a column for each sensor

Every stage uses `parsing/` for names, numbers and dates in text, and adds a `Note` for what it
leaves out, changes or guesses. `conservation.py` checks at the end that no row or column has gone
without a note. `options.py` and `sheet.py` hold what the user says about the data.
`summary.py`, `export.py` and `guesses.py` produce the output of `softgauge inspect`.
"""
