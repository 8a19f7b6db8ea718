"""Reading the small files that define a committee."""

import io
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from committee.calls.encoding import encoding_of, first_bad_line, undecodable
from committee.calls.errors import InputError
from committee.calls.shapes import located
from committee.calls.typed_json import (
    DEEPEST,
    children,
    holds_over,
    plain_json,
    problem_of,
    respelled,
    unique_keys,
)
from committee.review.definitions import KEYS, NUMBER_KEYS, WHOLE_KEYS

MOST_BYTES = 65_536
_MOST_VALUES = 500_000
_PLAIN_NUMBER = re.compile(r"0\.\d+|\d{1,9}(?:\.\d\d?)?")


def read_text(path: Path, most_bytes: int = MOST_BYTES) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError("file_unreadable", f"Cannot read {path} ({reason}). Check the path.") from None
    if len(data) > most_bytes:
        raise InputError("file_too_large", f"{path} is over {most_bytes:,} bytes. Shorten it.")
    return as_text(data, path)


def as_text(data: bytes, path: object) -> str:
    """The same text whichever editor saved it: no byte-order mark, and plain line ends."""
    encoding = encoding_of(file := io.BytesIO(data), path)
    try:
        return io.StringIO(data.decode(encoding), newline=None).read()
    except UnicodeError:
        raise undecodable(path, first_bad_line(file, encoding), encoding, "Save it as UTF-8.") from None


def read_json(path: Path, most_bytes: int = MOST_BYTES) -> Any:
    return as_json(read_text(path, most_bytes), path)


def as_json(text: str, path: object) -> Any:
    if holds_over(text, _MOST_VALUES):
        raise InputError("file_too_large", f"{path} holds over {_MOST_VALUES:,} values. Shorten it.")
    try:
        value = json.loads(plain_json(f"{text}\n"), object_pairs_hook=unique_keys)
    except (ValueError, RecursionError) as error:
        line = isinstance(error, json.JSONDecodeError) and min(error.lineno, text.count("\n") + 1)
        where = f"{path}, line {line}" if line else path
        raise InputError("invalid_json", f"{where}: {problem_of(error)}. Fix the JSON.") from None
    level = [value]
    for _ in range(DEEPEST):
        level = [child for part in level for child in children(part)]
    if level:
        raise InputError("invalid_json", f"{path} nests over {DEEPEST} levels. Flatten it.")
    return value


def _with_numbers(value: Any, key: str = "") -> Any:
    """As forms and templates write them: "600" for 600, and 1.0 for 1. "1.000" may mean a thousand."""
    if isinstance(value, dict):
        return {name: _with_numbers(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_numbers(item) for item in value]
    if key in NUMBER_KEYS and isinstance(value, str) and _PLAIN_NUMBER.fullmatch(value):
        value = float(value) if "." in value else int(value)
    return int(value) if key in WHOLE_KEYS and isinstance(value, float) and value.is_integer() else value


class Files(Protocol):
    """Where the paths in a profile or a catalog lead."""

    def text(self, path: str) -> str: ...

    def json(self, path: str) -> Any: ...

    def shown(self, path: str) -> object:
        """The file's name in a message."""

    def model(self, name: str) -> str:
        """A `local:` model may be a path too."""


@dataclass(frozen=True, slots=True)
class Folder:
    root: Path

    def text(self, path: str) -> str:
        return read_text(self.root / path)

    def json(self, path: str) -> Any:
        with located(self.shown(path)):
            return _with_numbers(respelled(read_json(self.root / path), KEYS, maps=["overrides"]))

    def shown(self, path: str) -> object:
        return self.root / path

    def model(self, name: str) -> str:
        file = self.root / name.removeprefix("local:")
        return f"local:{file}" if name.startswith("local:") and file.is_file() else name
