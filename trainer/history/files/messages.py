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
_ZIGBEE2MQTT = rf"^.*?({_TIME}).*MQTT publish: topic '(.*?)', payload '(.*)'\s*$"  # its own log
_PAYLOAD_NAMES = ("payload", "message", "value", "data")  # without a topic, a column needs one
_OBJECT = r'^\s*\{\s*"[^"]'


def is_message_log(head: bytes) -> bool:
    """Whether most lines are messages on recurring topics, some with an unquoted JSON object."""
    if b"{" not in head:
        return False
    lines = _split_lines(head)
    topics = lines["topic"].drop_nulls()
    recur = topics.n_unique() < len(topics) or topics.str.contains("/").all()
    objects = lines.drop_nulls("topic")["payload"].str.contains(_OBJECT).any()
    return 2 * len(topics) > len(lines) and recur and objects


def read_message_lines(text: bytes, origin: str) -> RawTable:
    """The time, topic and payload of each line."""
    lines = _split_lines(text)
    unused = ["line", "time"] if 2 * lines["time"].count() < len(lines) else ["line"]
    return RawTable(origin, lines.drop(unused), lines["line"].to_numpy(), separator="\n")


def _split_lines(text: bytes) -> pl.DataFrame:
    """The number and parts of each line with text. A line that is no message is all payload."""
    lines = pl.Series(text.decode("utf-8-sig", "replace").split("\n")).str.strip_chars()
    parts = lines.str.replace(_ZIGBEE2MQTT, "${1}\t${2}\t${3}").str.extract_groups(_LINE)
    table = parts.struct.rename_fields(["time", "topic", "payload"]).struct.unnest()
    table = table.with_columns(pl.col("payload").fill_null(lines)).with_row_index("line", 1)
    return table.filter(lines != "")


def with_payloads_decoded(table: RawTable, notes: list[Note]) -> RawTable:
    """Replaces a column of payloads with their values. Other tables are returned unchanged."""
    texts = [column for column in table.cells if column.dtype == pl.String]
    payload = next((c.name for c in texts if sample(c, 200).str.contains(_OBJECT).any()), None)
    topic = next((c.name for c in texts if c.name != payload and _holds_topics(c)), None)
    if payload is None or (topic is None and name_key(payload) not in _PAYLOAD_NAMES):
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
