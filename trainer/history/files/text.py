"""Text in any encoding, as UTF-8."""

import re
from mmap import mmap

from charset_normalizer import from_bytes

from edge.errors import InputError
from trainer.history.table import Note

# A table has too few letters to tell every code page apart: given them all, "°C" comes out Chinese.
_LATIN = ["utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252"]
_ANY_SCRIPT = [*_LATIN, "cp1251", "cp932", "gb18030"]
_CHUNK = 1 << 18


def as_utf8(
    data: bytes | mmap, origin: str, encoding: str | None, notes: list[Note]
) -> bytes | mmap:
    """The same object if it is UTF-8 already, so that a large file is not copied."""
    if encoding is None:
        evidence = _evidence(data)
        usual = _ANY_SCRIPT if re.search(rb"[\x80-\xff]{4}", evidence) else _LATIN
        match = from_bytes(evidence, cp_isolation=usual, threshold=1).best()
        if match is None:
            raise InputError(f"{origin}: not text in a usual encoding; name it with --encoding")
        encoding = match.encoding
        if encoding == "utf_8":
            return data
        if not encoding.startswith("utf"):
            advice = f"read as {encoding}; if names look wrong, give --encoding"
            notes.append(Note(origin, "is not UTF-8", advice))
    try:
        return str(data, encoding).encode()
    except LookupError:
        raise InputError(f'--encoding: "{encoding}" is unknown; try utf-8 or cp1252') from None
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise InputError(
            f"{origin}: line {line}: not {encoding} text; name its encoding with --encoding"
        ) from None


def _evidence(data: bytes | mmap) -> bytes:
    """The first stretch that is not plain ASCII, ending between two characters."""
    starts = range(0, len(data), _CHUNK)
    start = next((at for at in starts if not data[at : at + _CHUNK].isascii()), 0)
    end = next((at for at in range(start + _CHUNK, len(data), 4) if data[at] < 64), len(data))
    return data[start:end]
