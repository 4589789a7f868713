"""How large a history may be. Reading needs about three times its table, at 8 bytes a cell."""

from edge.errors import InputError

MAX_BYTES = 2 * 10**9  # of all files together, and of any one once unpacked
MAX_WORKBOOK_BYTES = 200 * 10**6  # a workbook unpacks to many times its size
MAX_SENSORS = 2_000
MAX_COLUMNS = 10_000  # leaves room for the four columns per sensor that `replay` writes
MAX_CELLS = 300 * 10**6  # frames times sensors

_ADVICE = "export a shorter span, a longer period or fewer sensors"


def check_limit(origin: str, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"{origin}: {count:,} {what}, but the limit is {limit:,}; {_ADVICE}")
