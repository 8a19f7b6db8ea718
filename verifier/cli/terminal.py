"""Printing text that came from a file, a server or a judge, so that it stays text."""

import re
import sys
from contextlib import suppress
from typing import TextIO

# Control characters can move the cursor or retitle the window, and direction marks can reorder a line.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    return _ACTIVE.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def _write(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    print(inert(text).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def say(text: str) -> None:
    _write(text, sys.stdout)


def warn(text: str) -> None:
    """A closed terminal or a log on a full disk must not end a run that is being paid for."""
    with suppress(OSError):
        _write(text, sys.stderr)
