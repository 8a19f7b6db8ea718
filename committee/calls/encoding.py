"""Which encoding a user's file was saved in. Every reader of such files asks here."""

import codecs
import logging
import re
from collections.abc import Iterator
from typing import IO

from committee.calls.code_pages import ASIAN, bytes_beyond_ascii, code_page_of
from committee.calls.errors import InputError

log = logging.getLogger(__name__)

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Archives, Office's older files, PDF, RTF, Parquet, Arrow, SQLite, PNG and JPEG.
_NOT_TEXT = (
    *(b"PK\x03\x04", b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"\xd0\xcf\x11\xe0", b"%PDF", b"{\\rtf"),
    *(b"PAR1\x15", b"ARROW1", b"SQLite format", b"\x89PNG", b"\xff\xd8\xff"),
)
_CHUNK = 2**18
_LETTERS_BY_CHANCE = 6
_NOT_BY_CHANCE = re.compile(r"[^\0-\x7f\u0370-\u0377\u0458-\u1cff]")
_UP_TO_A_GAP = re.compile(rb".*[\0-/]", re.DOTALL)  # no legacy letter has such a byte in it


def encoding_of(file: IO[bytes], name: object) -> str:
    """Reads the file through, since one accent near its end decides, and leaves it at its start."""
    file.seek(0)
    head = file.read(4096)
    if head.startswith(_NOT_TEXT):
        raise InputError("file_unreadable", f"{name} is not a text file. Save what it holds as plain text.")
    encoding = _wide(head) or _utf8_or_legacy(file, name)
    file.seek(0)
    return encoding


def undecodable(name: object, encoding: str) -> InputError:
    return InputError("file_unreadable", f"{name} is not valid {encoding}. Save it as UTF-8.")


def _wide(head: bytes) -> str | None:
    """Without a mark, the zero halves of ASCII show UTF-16, which would otherwise pass for UTF-8."""
    if marked := next((name for mark, name in _MARKS if head.startswith(mark)), None):
        return marked
    even, odd = head[::2].count(0), head[1::2].count(0)
    if abs(odd - even) > max(1, len(head) // 32):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _utf8_or_legacy(file: IO[bytes], name: object) -> str:
    file.seek(0)
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    sample, sound, first_bad, line = b"", 0, 0, 1
    for chunk in _chunks(file):
        text = decoder.decode(chunk, final=not chunk)
        try:
            sound += len(text.encode()) - len(text)
        except UnicodeEncodeError as bad:
            first_bad = first_bad or line + text.count("\n", 0, bad.start)
            lines = text.encode(errors="surrogateescape").splitlines(keepends=True)
            sample += b"".join(one for one in lines if not one.isascii())
        if len(sample) >= _CHUNK:
            break
        line += chunk.count(b"\n")
    if not first_bad:
        return "utf-8-sig"
    # Read as a legacy encoding, damaged UTF-8 would have every one of its symbols garbled.
    if sound > 8 or not (guess := code_page_of(sample)) or _has_utf8_lines(sample, guess):
        advice = "Mend the line, or save the file as UTF-8."
        raise InputError("file_unreadable", f"{name}, line {first_bad}: this is not valid UTF-8. {advice}")
    # Letters and not words, as the file may hold keys.
    letters = dict.fromkeys(it for it in sample.decode(guess, "ignore") if it > "~" and it.isprintable())
    message = "%s is not UTF-8, and is read as %s, with %s. If that is wrong, save it as UTF-8."
    log.warning(message, name, guess, " ".join([*letters][:12]) or "no visible symbol")
    return guess


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    """The last is empty. None ends inside an Asian letter, as half of one would rule its encoding out."""
    rest = b""
    while data := rest + file.read(_CHUNK):
        whole = _UP_TO_A_GAP.match(data)
        end = whole.end() if whole else len(data)
        yield data[:end]
        rest = data[end:]
    yield b""


def _has_utf8_lines(sample: bytes, guess: str) -> bool:
    """Short legacy words can be valid UTF-8 too, but they are few."""
    lines = [line for line in sample.splitlines() if _is_mostly_utf8(line)]
    if not lines:
        return False
    sound = b"".join(lines).decode(errors="ignore")
    share = bytes_beyond_ascii(sound.encode()) / bytes_beyond_ascii(sample)
    if guess in ASIAN:  # by chance, mostly with two bytes to a letter
        is_real = share > (0.1 if max(sound) >= "\u0800" else 0.5)
    else:  # by chance, mostly as one letter of an unrelated script
        is_real = bool(_NOT_BY_CHANCE.search(sound)) or (share > 0.5 and len(lines) > 1)
    return is_real or any(map(_is_utf8_past_chance, lines))


def _is_utf8_past_chance(line: bytes) -> bool:
    text = line.decode(errors="ignore")
    return text.encode() == line and sum(letter > "~" for letter in text) > _LETTERS_BY_CHANCE


def _is_mostly_utf8(line: bytes) -> bool:
    """Legacy text forms a valid sequence now and then, by chance."""
    readable = line.decode(errors="ignore")
    kept = len(readable.encode())
    return kept - len(readable) > len(line) - kept
