"""YAML into frozen dataclasses, with every problem reported at once.

Scalars stay text until a setting says what they are, so a name such as `007` or `no` is kept.
A reader takes an `Entry` and returns its value, or raises `ValueError` with what would be accepted.
"""

import re
from collections.abc import Callable
from dataclasses import MISSING, dataclass, field, fields, replace
from math import inf, isfinite
from pathlib import Path
from typing import Any, TypeVar

import yaml

from edge.errors import InputError, suggestion

T = TypeVar("T")

MAX_BYTES = 256 * 1024  # enough for thousands of sensors; a megabyte takes seconds to parse
MAX_ENTRIES = 50_000  # YAML aliases can expand a short file into a huge one
MAX_PROBLEMS = 20


@dataclass
class _Progress:
    """The problems found and the number of entries read so far in one file."""

    file: Path
    problems: list[str] = field(default_factory=list)
    entries: int = 0


@dataclass(frozen=True)
class Entry:
    """A value in the YAML file, with its dotted key for error messages."""

    node: yaml.Node
    key: str
    progress: _Progress

    @property
    def folder(self) -> Path:
        return self.progress.file.parent

    @property
    def empty(self) -> bool:
        return self.node.tag == "tag:yaml.org,2002:null"

    @property
    def text(self) -> str:
        if isinstance(self.node, yaml.MappingNode) and self.node.flow_style:
            raise ValueError('expected text; put quotes around a value that starts with "{"')
        if not isinstance(self.node, yaml.ScalarNode):
            raise ValueError("expected a single value, not a list or a section")
        if re.search("[\0-\x1f\x7f-\x9f\ud800-\udfff]", self.node.value):
            raise ValueError("holds a line break or another control character")
        if not self.node.value:
            raise ValueError("has no value")
        return self.node.value

    def has(self, key: str) -> bool:
        """Whether this is a mapping in which `key` is written."""
        pairs = self.node.value if isinstance(self.node, yaml.MappingNode) else ()
        return any(each.value == key for each, _ in pairs)

    def items(self) -> list["Entry"]:
        """The items of a list. A single value counts as a list of one."""
        if not isinstance(self.node, yaml.SequenceNode):
            return [self]
        nodes = enumerate(self.node.value)
        return [replace(self, node=node, key=f"{self.key}[{index}]") for index, node in nodes]

    def pairs(self) -> dict[str, "Entry"]:
        """The entries of a mapping by key, with those that `<<` merges in."""
        if not isinstance(self.node, yaml.MappingNode):
            raise ValueError('expected lines of "key: value", with a space after the colon')
        merged: dict[str, Entry] = {}
        pairs = {}
        for key, node in self.node.value:
            if key.tag == "tag:yaml.org,2002:merge":
                for shared in replace(self, node=node).items():
                    merged = (shared.read(Entry.pairs) or {}) | merged
                continue
            name = replace(self, node=key).text
            entry = replace(self, node=node, key=f"{self.key}.{name}" if self.key else name)
            if name in pairs:
                entry.complain("is given twice")
            pairs[name] = entry
        return merged | pairs

    def read(self, reader: Callable[["Entry"], T]) -> T | None:
        """The reader's value, or None after recording its problem."""
        self.progress.entries += 1
        if self.progress.entries > MAX_ENTRIES:
            raise InputError(f"{self.progress.file}: more than {MAX_ENTRIES:,} settings")
        try:
            return reader(self)
        except ValueError as problem:
            self.complain(str(problem))
            return None

    def complain(self, problem: str) -> None:
        place = f"{self.progress.file}: {self.key}: " if self.key else f"{self.progress.file}: "
        self.progress.problems.append(f"{place}{problem} (line {self.node.start_mark.line + 1})")


def load(file: Path, reader: Callable[[Entry], T]) -> T:
    """Read `file` with `reader`. Raises one `InputError` that lists the problems found."""
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{file}: larger than {MAX_BYTES // 1024} KiB; is it the right file?")
        node = yaml.compose(content, yaml.SafeLoader)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        raise InputError(f"{file}: {_syntax_problem(error)}") from None
    except yaml.YAMLError:
        raise InputError(f"{file}: not plain text; save it as UTF-8") from None
    except (RecursionError, ValueError, OverflowError):
        raise InputError(f"{file}: nested too deeply, or has an impossible \\ escape") from None
    if node is None:
        raise InputError(f"{file}: is empty")
    progress = _Progress(file)
    try:
        value = Entry(node, "", progress).read(reader)
    except RecursionError:
        raise InputError(f"{file}: an anchor refers to itself") from None
    if value is None or progress.problems:
        raise InputError("\n".join(progress.problems[:MAX_PROBLEMS]))
    return value


def _syntax_problem(error: yaml.MarkedYAMLError) -> str:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    if "'\\t'" in str(error.problem):
        return f"line {line}: YAML does not allow a tab here; use spaces"
    if "\xa0" in (text := getattr(error.problem_mark, "buffer", None) or ""):
        line = text.count("\n", 0, text.index("\xa0")) + 1
        return f"line {line}: a no-break space, as pasted from a web page; type a plain one"
    # The parser quotes the text at fault, which may be a password.
    problem = re.sub(r" ['\"][^<].+['\"]", "", str(error.problem))
    return (
        f"line {line}: {problem}; check the indentation, and put quotes around a value "
        'that starts with punctuation or holds ": "'
    )


def setting(reader: Callable[[Entry], Any], **options: Any) -> Any:
    """A dataclass field that `section` fills with `reader`. Without a default it is required."""
    return field(metadata={"reader": reader}, **options)


def section(kind: type[Any]) -> Callable[[Entry], Any]:
    """Reads a dataclass of settings, whose `__post_init__` may raise `ValueError`.

    An optional key with no value (say, its lines are commented out) keeps its default.
    """

    def read(entry: Entry) -> Any:
        known = {each.name: each for each in fields(kind)}
        required = [name for name, f in known.items() if f.default is f.default_factory is MISSING]
        before = len(entry.progress.problems)
        values = {}
        for name, child in () if entry.empty else entry.pairs().items():
            if name not in known:
                hint = suggestion(name, known) or f"; the keys here are {', '.join(known)}"
                # A missing space or colon makes a password part of its key, so that part is hidden.
                key = child.key.removesuffix(name) + re.sub(r"(?i)^(pass\w*)\W.*", r"\1...", name)
                replace(child, key=key).complain("unknown key" + hint)
            elif name in required or not child.empty:
                values[name] = child.read(known[name].metadata["reader"])
        if len(entry.progress.problems) > before:
            return None
        for name in required:
            if name not in values:
                raise ValueError(f'"{name}" is missing')
        return kind(**values)

    return read


def list_of(reader: Callable[[Entry], T]) -> Callable[[Entry], tuple[T | None, ...]]:
    def read(entry: Entry) -> tuple[T | None, ...]:
        if entry.empty or not entry.items():
            raise ValueError("needs at least one item")
        return tuple(item.read(reader) for item in entry.items())

    return read


def mapping_of(reader: Callable[[Entry], T]) -> Callable[[Entry], dict[str, T | None]]:
    return lambda entry: {name: child.read(reader) for name, child in entry.pairs().items()}


def parsed(parse: Callable[[str], T]) -> Callable[[Entry], T]:
    return lambda entry: parse(entry.text)


def number(low: float = -inf, high: float = inf, *, whole: bool = False) -> Callable[[Entry], Any]:
    wanted = "a whole number" if whole else "a number"
    if isfinite(low):
        wanted += f" from {low:,} to {high:,}"

    def read(entry: Entry) -> float:
        text = entry.text
        try:
            value = int(text) if whole else float(text)
        except ValueError:
            value = inf
        if not (low <= value <= high and abs(value) < inf):
            raise ValueError(f'"{text}" is not {wanted}')
        return value

    return read


def flag(entry: Entry) -> bool:
    word = entry.text.lower()
    if word not in ("true", "yes", "on", "false", "no", "off"):
        raise ValueError(f'"{entry.text}" is not true or false')
    return word in ("true", "yes", "on")


def path(entry: Entry) -> Path:
    text = entry.text
    return Path.home() / text[2:] if text.startswith("~/") else entry.folder / text
