"""Text in a usual encoding, as UTF-8."""

from mmap import mmap

from charset_normalizer import from_bytes

from edge.errors import InputError
from trainer.history.table import Note

# A table has too few letters to tell every code page apart: given them all, "°C" comes out Chinese.
_USUAL = ["utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252"]
_HEAD_BYTES = 1 << 20


def as_utf8(
    data: bytes | mmap, origin: str, encoding: str | None, notes: list[Note]
) -> bytes | mmap:
    """The same object if it is UTF-8 already, so that a large file is not copied."""
    if encoding is None:
        between_characters = (at for at in range(_HEAD_BYTES, len(data), 4) if data[at] < 64)
        head = data[: next(between_characters, None)]
        match = from_bytes(head, cp_isolation=_USUAL, threshold=1).best()
        if match is None:
            raise InputError(
                f"{origin}: not text in a usual encoding; unpack it if it is an archive, "
                "or name its encoding with --encoding"
            )
        encoding = match.encoding
        if encoding == "utf_8":
            return data
        if encoding == "cp1252":
            advice = "read as cp1252; if names look wrong, give --encoding"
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
