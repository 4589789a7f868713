"""Small histories as text, and plain views of what was read from them."""

import io
from datetime import datetime, timedelta

import numpy as np
import xlsxwriter

from edge.events import iso_time

START = datetime(2024, 3, 13)


def every(seconds, count, start=START):
    return [start + timedelta(seconds=seconds * i) for i in range(count)]


def wave(count, phase=0, level=20.0):
    """Readings that never repeat and never look like a row number."""
    return np.round(level + 3 * np.sin(np.arange(count) * 0.37 + phase), 4).tolist()


def table(columns, separator=","):
    rows = [columns, *zip(*columns.values(), strict=True)]
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def timed_table(**columns):
    """CSV text of these columns, a minute apart."""
    return table({"time": every(60, len(next(iter(columns.values())))), **columns})


def workbook(**sheets):
    """An .xlsx file with these worksheets, each a list of rows."""
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "yyyy-mm-dd hh:mm:ss"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return file.getvalue()


def column(history, name):
    """A sensor's readings as a list, with None where there is no number."""
    values = history.readings[:, history.names.index(name)]
    return [float(value) if np.isfinite(value) else None for value in values]


def times(history):
    return [iso_time(time) for time in history.times]


def notes(history):
    return "\n".join(f"{note.subject}: {note.problem}; {note.action}" for note in history.notes)
