"""Comparing the files that a model reads."""

import hashlib
import os
from pathlib import Path

from committee.providers.identity.tracking import Unknowable

# An interpreter or a model's weights would take too long to read for each row.
MAX_HASHED_BYTES = 2**20


def is_input(path: Path) -> bool:
    """A log is the model's own output."""
    return path.suffix != ".log" and os.path.isfile(path)  # noqa: PTH113, which would raise for a long name


def content_mark(path: Path) -> str:
    """Text that changes when the file does. Raises `Unknowable` if it cannot be read."""
    try:
        status = path.stat()
        if status.st_size > MAX_HASHED_BYTES:
            return f"{status.st_size} {status.st_mtime_ns}"
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError as error:
        raise Unknowable(f"a file that it names cannot be read ({error.strerror})") from None
