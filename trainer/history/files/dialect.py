"""What parts the fields of delimited text, and the ways of saving it that Polars cannot read."""

import re
from mmap import mmap

from trainer.history.files.fields import COMMA_NUMBER
from trainer.history.times.shapes import looks_like_time

_SEPARATORS = "\t;|,"  # the comma is last, since it may also be the decimal mark
_WRAPPED = r'(?m)^"((?:[^"\n]|"")*)"[\t;,]*(?=\r?$)'


def separator_of(lines: list[str]) -> str:
    body = [re.sub(r'"[^"]*"', "_", line) for line in _body(lines)]
    for texts in ([line.rstrip(f"{_SEPARATORS}\r\n") for line in body], body):
        for separator in _SEPARATORS:
            if 2 * sum(separator in line for line in texts) > len(body):
                # A single column of decimal commas has none in its header.
                lone = all(map(COMMA_NUMBER.fullmatch, texts)) and separator not in lines[0]
                return ";" if lone and body[1:] else separator
    spaced = sum(bool(re.search(r"(?i)(\d|nan) +([-+]?\.?\d|nan)\S*\s*$", line)) for line in body)
    return " " if 2 * spaced > len(body) else ","


def made_plain(data: bytes | mmap, lines: list[str], separator: str) -> bytes | None:
    """The text one step nearer to plain CSV, or None if it is that. `lines` are its first."""
    plain = None
    # A spreadsheet that expects another separator keeps each line in one cell, and saves it so.
    if _is_wrapped(lines):
        text = data[:].removeprefix(b"\xef\xbb\xbf")
        plain = re.sub(_WRAPPED.encode(), lambda line: line[1].replace(b'""', b'"'), text)
    elif separator == " ":
        plain = re.sub(rb"(?m)^[ \t]+|[ \t]+(?=\r?$)|(?<=^# ) +", b"", data)
        plain = re.sub(rb"(?m)(?<!^#)(?:(?<![-/.]\d\d) +|  +| (?!\d\d?:))", b"\t", plain)
    elif any(f'{separator} "' in line for line in lines):
        plain = data[:].replace(f'{separator} "'.encode(), f'{separator}"'.encode())
    elif any(line.rstrip().endswith(tuple({";", ","} - {separator})) for line in lines):
        plain = re.sub(rb"(?m)[%b]+(?=\r?$)" % b";,".replace(separator.encode(), b""), b"", data)
    return None if plain is None or plain == data[:] else plain


def _body(lines: list[str]) -> list[str]:
    body = [line for line in lines if line.strip() and not line.startswith("# ")]
    return body[len(body) // 2 :][-40:]


def _is_wrapped(lines: list[str]) -> bool:
    def inside(some: list[str]) -> list[str]:
        found = (re.match(_WRAPPED, line) for line in some)
        cells = (each[1] for each in found if each and not looks_like_time(each[1]))
        return [cell for cell in cells if re.search(f"[{_SEPARATORS}]", cell)]

    if any(re.search(f'[{_SEPARATORS}]""', header) for header in inside(lines[:1])):
        return True
    body = _body(lines)
    return 2 * len(inside(body)) > len(body) and not all(map(COMMA_NUMBER.fullmatch, inside(lines)))
