"""Logs of MQTT messages: a topic and a payload in each row, usually after a time.

Payloads are decoded by the gateway's own parser. A JSON object gives a column for each key, and a
bare value goes in the column "value". Each topic then has its own sensors.
"""

import re

import numpy as np
import polars as pl

from edge.config.topics import ROOT
from edge.mqtt.payloads.json_text import parse
from edge.mqtt.values import Rejected
from trainer.history.files.jsonlines import table_of_records
from trainer.history.parsing.dates import looks_like_time
from trainer.history.parsing.names import distinct, name_key, unit_in
from trainer.history.raw_table import UNNAMED, RawTable, other_columns, sample
from trainer.history.table import Note

_TIME = (
    r"\d{9,}(?:\.\d+)?"
    r"|\d[\d./-]{5,}[T \t]\d[\d:.]+(?:,\d{3}\b)?(?: ?[AP]M\b)?(?:Z| ?[+-]\d\d:?\d\d| [A-Z]{3,4}\b)?"
)
# A line as `mosquitto_sub -v` or `-F` writes it: nothing is quoted, and a topic may hold spaces.
_LINE = rf'^\[?({_TIME})?\]?[\s,;|]*([^{{"\t,;|]*?[^{{"\s,;|:]):?[\s,;|]+(\{{.*|[^\s,;|]+)\s*$'
_OBJECT = r'^\s*\{\s*"[^"]'


def read_message_lines(text: bytes, origin: str) -> RawTable:
    """The time, topic and payload of each line. `is_message_log` says whether this applies."""
    lines = pl.Series(text.decode("utf-8-sig", "replace").split("\n")).str.strip_chars()
    cells = lines.str.extract_groups(_LINE).struct.rename_fields(["time", "topic", "payload"])
    table = cells.struct.unnest().with_columns(pl.col("payload").fill_null(lines))
    if 2 * table["time"].count() < (lines != "").sum():
        table = table.drop("time")
    present = (lines != "").to_numpy()
    return RawTable(origin, table.filter(present), np.flatnonzero(present) + 1, separator="\n")


def is_message_log(head: bytes) -> bool:
    """Whether most lines are messages, and some payload is an unquoted JSON object."""
    if b"{" not in head:
        return False
    lines = pl.Series(head.decode("utf-8-sig", "replace").strip().split("\n"))
    payloads = lines.str.extract(_LINE, 3).drop_nulls()
    return 2 * len(payloads) > len(lines) and payloads.str.contains(_OBJECT).any()


def with_payloads_decoded(table: RawTable, notes: list[Note]) -> RawTable:
    """Replaces a column of payloads with their values. Other tables are returned unchanged."""
    texts = [column for column in table.cells if column.dtype == pl.String]
    payload = next((c.name for c in texts if sample(c, 200).str.contains(_OBJECT).any()), None)
    topic = next((c.name for c in texts if c.name != payload and _holds_topics(c)), None)
    if payload is None or (topic is None and name_key(payload) not in ("payload", "message")):
        return table
    if topic:
        own = table.cells[topic].str.starts_with(f"{ROOT}/").fill_null(False).to_numpy()
        table = table.without_rows(own, "of Softgauge's own estimates and messages", notes)
    records = [_record(text) for text in table.cells[payload]]
    broken = np.array([record is None for record in records], bool)
    table = table.without_rows(broken, "with an empty or malformed payload", notes)
    values = table_of_records([r for r in records if r is not None], table.origin)
    others = other_columns(table.cells, [payload])
    values.columns = distinct([*others.columns, *values.columns])[others.width :]
    return table.reshaped(
        pl.DataFrame([*others, *values]),
        units={name: unit_in(name) for name in values.columns},
        topic=topic,
    )


def _holds_topics(column: pl.Series) -> bool:
    if name_key(column.name) in ("topic", "mqtttopic"):
        return True
    cells = sample(column, 20).to_list()
    paths = [cell for cell in cells if re.search(r"\w/\w", cell) and not looks_like_time(cell)]
    return column.name.startswith(UNNAMED) and 2 * len(paths) > len(cells)


def _record(payload: str | None) -> dict | None:
    """None if the payload cannot be decoded."""
    try:
        message = parse((payload or "").encode())
    except Rejected:
        return None
    return message if isinstance(message, dict) else {"value": message}
