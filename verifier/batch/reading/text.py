"""Opening an input file as text, whichever encoding it was saved in."""

import codecs
import io
import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, TextIO

from committee.calls.errors import InputError

log = logging.getLogger(__name__)

ROW_CHARACTERS = 16_000_000

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NOT_TEXT = (b"PK\x03\x04", b"PAR1", b"\x1f\x8b", b"\xd0\xcf\x11\xe0", b"%PDF", b"SQLite format")


def row_too_large(path: Path, line: int) -> InputError:
    message = f"{path}, line {line}: a row may have at most {ROW_CHARACTERS:,} characters."
    return InputError("row_too_large", f"{message} Shorten it, or look for a quote that is never closed.")


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Line ends are left as they are, since those inside a cell belong to the judged text."""
    with ExitStack() as stack:
        try:
            file: IO[bytes] = stack.enter_context(path.open("rb"))
            if not file.seekable():  # a pipe, and the encoding takes a pass of its own
                pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, file)
            encoding = _encoding(file, path)
        except OSError as error:
            raise InputError(
                "file_unreadable", f"Cannot read {path} ({error.strerror}). Check the path."
            ) from None
        file.seek(0)
        try:
            yield stack.enter_context(io.TextIOWrapper(file, encoding=encoding, newline=""))
        except UnicodeError:
            raise InputError(
                "file_unreadable", f"{path} is not valid {encoding}. Save it as UTF-8."
            ) from None


def _encoding(file: IO[bytes], path: Path) -> str:
    file.seek(0)
    head = file.read(4096)
    if head.startswith(_NOT_TEXT):
        raise InputError("file_unreadable", f"{path} is not a text file. Export it as JSONL, JSON or CSV.")
    if marked := next((name for mark, name in _MARKS if head.startswith(mark)), None):
        return marked
    for name, high_bytes in (("utf-16-le", head[1::2]), ("utf-16-be", head[::2])):
        if high_bytes.count(0) > len(head) // 4:
            return name
    return _utf8_or_legacy(file, path)


def _utf8_or_legacy(file: IO[bytes], path: Path) -> str:
    file.seek(0)
    good_lines, bad_lines, first_bad, sample = 0, 0, 0, b""
    for number, line in enumerate(iter(lambda: file.readline(4 * ROW_CHARACTERS), b""), start=1):
        if len(line) == 4 * ROW_CHARACTERS:
            break  # a whole file on one line; any fault in it shows when it is read
        if line.isascii():
            continue
        readable = line.decode(errors="ignore")
        damaged = len(readable.encode()) < len(line)
        # Legacy text forms a valid sequence only now and then, by chance.
        good_lines += len(readable.encode()) - len(readable) > len(line) - len(readable.encode())
        if damaged:
            bad_lines, first_bad = bad_lines + 1, first_bad or number
            sample += line[: max(0, 2**18 - len(sample))]
    if not bad_lines:
        return "utf-8-sig"
    # Reading damaged UTF-8 as a legacy encoding would garble every symbol in the file.
    if good_lines or not (guess := _guess(sample)):
        message = (
            f"{path}, line {first_bad}: this is not valid UTF-8. Mend the line, or save the file as UTF-8."
        )
        raise InputError("file_unreadable", message)
    log.warning("%s is not UTF-8, and is read as %s. If that is wrong, save it as UTF-8.", path, guess)
    return guess


def _guess(sample: bytes) -> str | None:
    import charset_normalizer

    # A few accents among ASCII fit every Western code page, and this one is by far the commonest.
    sparse = sum(byte > 127 for byte in sample) < len(sample) / 8
    if sparse and "\ufffd" not in sample.decode("cp1252", errors="replace"):
        return "cp1252"
    best = charset_normalizer.from_bytes(sample).best()
    return best.encoding if best else None
