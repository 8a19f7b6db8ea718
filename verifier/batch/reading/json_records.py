"""Records from JSON Lines or a JSON array, read piece by piece."""

import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from committee.calls.errors import InputError
from verifier.batch.reading.text import ROW_CHARACTERS, row_too_large

log = logging.getLogger(__name__)

_CHUNK = 2**18
_BARE_LATEX = re.compile(r"\\(?<!\\\\)[bf][a-z]{1,12}")
_SPACE = re.compile(r"[\s\ufeff]*")


class Written(float):
    """A number that remembers its spelling, so that `2.50` reaches a judge as `2.50`."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {next(key for key in value if keys.count(key) > 1)!r} is given twice")
    return value


_DECODER = json.JSONDecoder(parse_float=Written, object_pairs_hook=_object)


class _Scanner:
    def __init__(self, file: TextIO, path: Path) -> None:
        self._file, self._path = file, path
        self._text, self._at = "", 0
        self._warned = False
        self.line = 1

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._advance(space.end() if space else self._at)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def skip(self, character: str) -> bool:
        if found := self.peek() == character:
            self._advance(self._at + 1)
        return found

    def record(self) -> dict[str, Any]:
        if self.peek() != "{":
            raise self.error('a row must be a JSON object, such as {"problem": ..., "proof": ...}')
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                cut_short = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
                if cut_short and len(self._text) - self._at > ROW_CHARACTERS:
                    raise row_too_large(self._path, self.line) from None
                if not (cut_short and self._read_more()):
                    problem = error.msg.removesuffix(" at").removesuffix(" starting")
                    problem += " (write each backslash twice)" * problem.endswith("escape")
                    raise self.error(f"{problem}, {error.pos - self._at:,} characters into the row") from None
            except (ValueError, RecursionError) as error:
                raise self.error(str(error)) from None
            else:
                if end - self._at > ROW_CHARACTERS:
                    raise row_too_large(self._path, self.line)
                self._warn_of_bare_latex(end)
                self._advance(end)
                return dict(value)

    def error(self, problem: str) -> InputError:
        return InputError("invalid_json", f"{self._path}, line {self.line}: {problem}. Fix the JSON.")

    def _warn_of_bare_latex(self, end: int) -> None:
        if not self._warned and (found := _BARE_LATEX.search(self._text, self._at, end)):
            self._warned = True
            advice = "JSON reads it as a control character. If it is LaTeX, write each backslash twice."
            log.warning("%s, line %s holds %s. %s", self._path, self.line, found[0], advice)

    def _advance(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        more = self._file.read(max(_CHUNK, len(self._text) - self._at))
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)


def json_records(file: TextIO, path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each record with the line that it starts on. The file's name does not decide its layout."""
    scanner = _Scanner(file, path)
    in_array = scanner.skip("[")
    while scanner.peek() not in ("", "]"):
        yield scanner.line, scanner.record()
        scanner.skip(",")
    if scanner.skip("]") != in_array or scanner.peek():
        raise scanner.error("the brackets around the rows do not match, so the file may be cut short")
