"""Records from CSV. Every cell stays the text that was typed."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

from committee.calls.errors import InputError
from verifier.batch.reading.limits import HEADER_WITHIN, ROW_CHARACTERS, row_too_large
from verifier.batch.reading.tables import Entry, Expected, Header
from verifier.tasks.values import MOST_VALUES

_DELIMITERS = ",;\t|"
_OWN_DELIMITER = re.compile(r'"?sep=([^\w"\r\n])"?\s*', re.IGNORECASE)
# What Markdown and database clients draw under a header.
_RULE = re.compile(r"\s*(?:[:+-]{3,}\s*)?")


def csv_records(file: TextIO, path: Path, expected: Expected) -> Iterator[Entry]:
    """Each record with the line that it starts on."""
    csv.field_size_limit(max(csv.field_size_limit(), ROW_CHARACTERS))
    head = [line[:8192] for line in itertools.islice(_Lines(file, path), HEADER_WITHIN)]
    if not any(line.strip() for line in head):
        return
    skipped, delimiter = _find_header(head, expected)
    # Where the header has a space after each separator, that space is layout in the rows too.
    between = head[skipped].strip().removesuffix(delimiter)
    spaced = 0 < between.count(delimiter) == between.count(f"{delimiter} ")
    file.seek(0)
    lines = _Lines(file, path, delimiter, skipped)
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced, strict=True)
    try:
        header = Header(next(rows), lines.where)
        lines.end_row()
        yield from _under(header, rows, lines)
    except csv.Error as error:
        advice = 'Close each quoted cell, and write a quote inside one as "".'
        raise InputError("invalid_csv", f"{lines.where}: {error}. {advice}") from None


class _Lines:
    """Feeds the CSV reader, which would itself gather a row of any size."""

    def __init__(self, file: TextIO, path: Path, delimiter: str = "", skipped: int = 0) -> None:
        self._file, self._path, self._delimiter = file, path, delimiter
        self._count = skipped
        for _ in range(skipped):
            file.readline(ROW_CHARACTERS + 1)
        self.is_cut = False
        self.end_row()

    @property
    def where(self) -> str:
        return f"{self._path}, line {self.start}"

    def end_row(self) -> None:
        self.start, self._size, self._cells = self._count + 1, 0, 0

    def __iter__(self) -> Iterator[str]:
        while line := self._file.readline(ROW_CHARACTERS + 1):
            if self._delimiter:
                self._cells += line.count(self._delimiter)
            else:  # no row is being gathered yet
                self.end_row()
            self._count, self._size = self._count + 1, self._size + len(line)
            if self._size > ROW_CHARACTERS or self._cells > MOST_VALUES:
                raise row_too_large(self.where)
            self.is_cut = line[-1] not in "\r\n"
            yield line


def _find_header(head: list[str], expected: Expected) -> tuple[int, str]:
    """The first line, and the separator, that name the most of what is expected."""

    def merit(candidate: tuple[int, str]) -> tuple[int, int, int]:
        index, delimiter = candidate
        cells = [cell.strip().strip('"') for cell in head[index].split(delimiter)]
        return expected.merit(cells)[1], -index, len(cells)

    own = _OWN_DELIMITER.fullmatch(head[0])
    filled = [index for index, line in enumerate(head) if line.strip() and (index or not own)]
    return max(itertools.product(filled or [0], own[1] if own else _DELIMITERS), key=merit)


def _under(header: Header, rows: Iterator[list[str]], lines: _Lines) -> Iterator[Entry]:
    columns = len(header.names)
    first: tuple[int, str] | None = None
    for cells in rows:
        if not _is_layout(cells, header, is_first=first is None):
            width = len(cells)
            first = first or (width, lines.where)
            # Blank cells past the header are padding only if every row has as many.
            if width != first[0] and (widest := max(first, (width, lines.where)))[0] > columns:
                raise _too_wide(*widest, columns)
            if width > columns and any(map(str.strip, cells[columns:])):
                raise _too_wide(width, lines.where, columns)
            if width < columns and lines.is_cut:
                message = f"{lines.where}: the file ends inside this row, so it may be cut short."
                raise InputError("invalid_csv", f"{message} If the row is whole, end it with a line break.")
            yield lines.start, header.record(cells)
        lines.end_row()


def _is_layout(cells: Sequence[str], header: Header, *, is_first: bool) -> bool:
    if not any(map(str.strip, cells)) or cells in (["```"], ["\x1a"]):
        return True
    return header.is_repeated_in(cells) or (is_first and all(map(_RULE.fullmatch, cells)))


def _too_wide(width: int, where: str, columns: int) -> InputError:
    advice = "Put quotes around a cell that holds the separator."
    return InputError("invalid_csv", f"{where}: there are {width} cells under {columns} columns. {advice}")
