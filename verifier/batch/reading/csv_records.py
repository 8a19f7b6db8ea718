"""Records from CSV. Every cell stays the text that was typed."""

import csv
import itertools
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, TextIO

from committee.calls.errors import InputError
from verifier.batch.reading.columns import plain_name
from verifier.batch.reading.text import ROW_CHARACTERS, row_too_large
from verifier.tasks.values import Cell

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20


def csv_records(file: TextIO, path: Path, expected: Collection[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each record with the line that it starts on. The header is the line that names most of `expected`."""
    csv.field_size_limit(max(csv.field_size_limit(), ROW_CHARACTERS))
    lines = _lines(file, path)
    head = list(itertools.islice(lines, _HEADER_WITHIN))
    if not any(line.strip() for line in head):
        return
    skipped, delimiter = _find_header(head, {plain_name(name) for name in expected})
    # Where the header has a space after each separator, that space is layout in the rows too.
    spaced = 0 < head[skipped].count(delimiter) == head[skipped].count(f"{delimiter} ")
    last_line = ""

    def rest() -> Iterator[str]:
        nonlocal last_line
        for text in itertools.chain(head[skipped:], lines):
            last_line = text
            yield text

    reader = csv.reader(rest(), delimiter=delimiter, skipinitialspace=spaced, strict=True)
    line = skipped + 1
    try:
        names = _names(next(reader), path, line)
        line = skipped + reader.line_num + 1
        first: tuple[int, int] | None = None
        for cells in reader:
            if any(cell.strip() for cell in cells):
                first = first or (len(cells), line)
                # Blank cells past the header are padding only if every row has as many.
                if len(cells) != first[0] and (widest := max(first, (len(cells), line)))[0] > len(names):
                    raise _too_wide(*widest, names, path)
                if len(cells) < len(names) and not last_line.endswith(("\n", "\r")):
                    message = f"{path}, line {line}: the file ends inside this row, so it may be cut short."
                    raise InputError(
                        "invalid_csv", f"{message} If the row is whole, end it with a line break."
                    )
                yield line, _record(names, cells, path, line)
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise row_too_large(path, line) from None
        advice = 'Close each quoted cell, and write a quote inside one as "".'
        raise InputError("invalid_csv", f"{path}, line {line}: {error}. {advice}") from None


def _lines(file: TextIO, path: Path) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(ROW_CHARACTERS + 1), ""), start=1):
        if len(line) > ROW_CHARACTERS:
            raise row_too_large(path, number)
        yield line


def _find_header(head: list[str], expected: set[str]) -> tuple[int, str]:
    def merit(candidate: tuple[int, str]) -> tuple[int, int, int]:
        index, delimiter = candidate
        cells = [plain_name(cell.strip(' "\r\n')) for cell in head[index][:65536].split(delimiter)]
        return len(expected.intersection(cells)), -index, len(cells)

    return max(
        ((index, mark) for index, line in enumerate(head) if line.strip() for mark in _DELIMITERS), key=merit
    )


def _names(header: list[str], path: Path, line: int) -> list[str]:
    names = [cell.strip().strip('"') for cell in header]
    seen = set()
    for name in filter(None, names):
        if name in seen:
            raise InputError(
                "duplicate_column", f"{path}, line {line}: two columns are named {name!r}. Rename one."
            )
        seen.add(name)
    return names


def _too_wide(width: int, line: int, names: list[str], path: Path) -> InputError:
    return InputError(
        "invalid_csv",
        f"{path}, line {line}: there are {width} cells under {len(names)} columns. "
        "Put quotes around a cell that holds the separator.",
    )


def _record(names: list[str], cells: list[str], path: Path, line: int) -> dict[str, Any]:
    if any(cell.strip() for cell in cells[len(names) :]):
        raise _too_wide(len(cells), line, names, path)
    padded = enumerate(itertools.zip_longest(names, cells[: len(names)], fillvalue=""), start=1)
    return {
        name or f"column {number}": Cell(cell) if cell.startswith(("[", "{")) else cell
        for number, (name, cell) in padded
        if name or cell.strip()
    }
