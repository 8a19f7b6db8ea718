"""The records of an input file. What a file holds decides how it is read, and its name seldom does."""

import errno
import gzip
import io
import logging
import os
import re
import stat
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import IO

from committee.calls.encoding import encoding_of, undecodable
from committee.calls.errors import InputError
from verifier.batch.reading.csv_records import csv_records
from verifier.batch.reading.json_records import json_records
from verifier.batch.reading.limits import most_unpacked, unpacks_too_large
from verifier.batch.reading.tables import Expected, Records

log = logging.getLogger(__name__)

_GZIP, _PARQUET, _ZIP, _XLS = b"\x1f\x8b", b"PAR1\x15", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_STARTS_AS_JSON = re.compile(r'(?:\s|(?://|#|```).*\n)*(?:\[\s*)?\{\s*"')


@contextmanager
def open_records(path: Path, expected: Expected) -> Iterator[Records]:
    """A path may end in `#` and the name of a workbook's sheet."""
    path, sheet = _file_and_sheet(path)
    with ExitStack() as stack:
        file = _opened(path, stack)
        head = _head(file)
        if head.startswith((_ZIP, _XLS)):
            yield _workbook(file, path, expected, sheet, stack)
        elif sheet:
            raise InputError("invalid_option", f"{path} is not a workbook. Leave out #{sheet}.")
        elif head.startswith(_PARQUET):
            yield _parquet(file, path, stack)
        else:
            encoding = encoding_of(file, path)
            text = stack.enter_context(io.TextIOWrapper(file, encoding=encoding, newline=""))
            try:
                yield _text(text, path, expected)
            except UnicodeError:
                raise undecodable(path, encoding) from None


def _file_and_sheet(path: Path) -> tuple[Path, str]:
    named = re.fullmatch(r"(.+\.(?:xls[xmb]?|ods))#(.+)", path.name, re.IGNORECASE)
    return (path.with_name(named[1]), named[2]) if named and not os.path.lexists(path) else (path, "")


def _opened(path: Path, stack: ExitStack) -> IO[bytes]:
    """As a plain file, since an input is gone through more than once."""
    try:
        file: IO[bytes] = stack.enter_context(path.open("rb"))
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            file = _copied(file, path, most_unpacked(0), stack)
        if _head(file).startswith(_GZIP):
            most = most_unpacked(os.fstat(file.fileno()).st_size)
            with gzip.open(file) as packed:
                file = _copied(packed, path, most, stack)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError("file_unreadable", f"{path} is damaged or cut short. Compress it again.") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        is_full = getattr(error, "errno", None) == errno.ENOSPC
        advice = "Set TMPDIR to a larger disk." if is_full else "Check the path."
        raise InputError("file_unreadable", f"Cannot read {path} ({reason}). {advice}") from None
    return file


def _head(file: IO[bytes]) -> bytes:
    head = file.read(8)
    file.seek(0)
    return head


def _copied(stream: IO[bytes] | gzip.GzipFile, path: Path, most: int, stack: ExitStack) -> IO[bytes]:
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115, as the stack closes it
    while chunk := stream.read(2**20):
        if copy.tell() + len(chunk) > most:
            raise unpacks_too_large(path, most)
        copy.write(chunk)
    copy.seek(0)
    return copy


def _text(text: io.TextIOWrapper, path: Path, expected: Expected) -> Records:
    head, name = text.read(4096), path.name.lower().removesuffix(".gz")
    text.seek(0)
    if _STARTS_AS_JSON.match(head) or name.endswith((".json", ".jsonl", ".ndjson")):
        text.reconfigure(newline=None)  # only in CSV can a line end be part of the judged text
        return json_records(text, path, expected)
    return Records(f"{path}, line", csv_records(text, path, expected))


def _workbook(file: IO[bytes], path: Path, expected: Expected, sheet: str, stack: ExitStack) -> Records:
    from verifier.batch.reading.apart import read_apart
    from verifier.batch.reading.sheets import sheet_records

    _check_installed("python_calamine", path)
    if _head(file).startswith(_XLS):
        _check_installed("xlrd", path)
    read = stack.enter_context(closing(read_apart(sheet_records, file, path, expected, sheet)))
    name, shows_errors = next(read)
    if not shows_errors:
        log.warning("In %s, a cell with an error such as #N/A reads as empty. In xlsx it would not.", path)
    return Records(f"{path}, sheet {name!r}, row", read)


def _parquet(file: IO[bytes], path: Path, stack: ExitStack) -> Records:
    from verifier.batch.reading.apart import read_apart
    from verifier.batch.reading.parquet import parquet_records

    _check_installed("pyarrow", path)
    return Records(f"{path}, row", stack.enter_context(closing(read_apart(parquet_records, file, path))))


def _check_installed(module: str, path: Path) -> None:
    if not find_spec(module):
        advice = 'In the checkout, run: pip install ".[tables]"'
        raise InputError("extra_missing", f"Reading {path} needs an extra. {advice}")
