"""Which encoding a user's file was saved in. Every reader of such files asks here."""

import codecs
import logging
from typing import IO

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
    while len(sample) < _CHUNK:
        text = decoder.decode(chunk := file.read(_CHUNK), final=not chunk)
        try:
            sound += len(text.encode()) - len(text)
        except UnicodeEncodeError as bad:
            first_bad = first_bad or line + text.count("\n", 0, bad.start)
            lines = text.encode(errors="surrogateescape").splitlines(keepends=True)
            sample += b"".join(one for one in lines if not one.isascii())
        if not chunk:
            break
        line += chunk.count(b"\n")
    if not first_bad:
        return "utf-8-sig"
    # Read as a legacy encoding, damaged UTF-8 would have every one of its symbols garbled.
    if sound > 8 or not (guess := _guess(sample)) or _has_utf8_lines(sample, guess):
        advice = "Mend the line, or save the file as UTF-8."
        raise InputError("file_unreadable", f"{name}, line {first_bad}: this is not valid UTF-8. {advice}")
    # Letters and not words, as the file may hold keys.
    letters = dict.fromkeys(it for it in sample.decode(guess, "ignore") if it > "~" and it.isprintable())
    message = "%s is not UTF-8, and is read as %s, with %s. If that is wrong, save it as UTF-8."
    log.warning(message, name, guess, " ".join([*letters][:12]) or "no visible symbol")
    return guess


def _has_utf8_lines(sample: bytes, guess: str) -> bool:
    from charset_normalizer.utils import is_multi_byte_encoding

    lines = [line.decode(errors="ignore") for line in sample.splitlines() if _is_mostly_utf8(line)]
    if not (lines and is_multi_byte_encoding(guess)):
        return bool(lines)
    # Many a short Chinese or Korean word is also valid UTF-8, with two bytes to a letter. Such words are few.
    sound = "".join(lines)
    return max(sound) >= "\u0800" or 2 * _beyond_ascii(sound.encode()) > _beyond_ascii(sample)


def _beyond_ascii(data: bytes) -> int:
    return sum(byte > 127 for byte in data)


def _is_mostly_utf8(line: bytes) -> bool:
    """Legacy text forms a valid sequence now and then, by chance."""
    readable = line.decode(errors="ignore")
    kept = len(readable.encode())
    return kept - len(readable) > len(line) - kept


def _guess(sample: bytes) -> str | None:
    import charset_normalizer

    matches = charset_normalizer.from_bytes(sample)
    if not (best := matches.best()):
        return None
    # A few accents fit several Latin code pages alike, so the commonest is taken.
    ties = {name for match in matches if match.chaos <= best.chaos for name in match.could_be_from_charset}
    if "cp1252" not in ties:
        return "cp1250" if "cp1250" in ties else best.encoding
    # Turkish has its own letters where this one has the Icelandic, but has no acute accents.
    letters = set(sample.decode("cp1252", "ignore").lower())
    return "cp1254" if letters & set("ðýþ") and not letters & set("áéíóú") else "cp1252"
