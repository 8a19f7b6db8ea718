"""Server-sent events."""

import json
from collections.abc import Iterator

from committee.calls.shapes import Json

DONE: Json = {"type": "[DONE]"}


def parse_events(stream: bytes) -> Iterator[Json]:
    """The JSON of each event, and `DONE` for that word. A last event that was cut short is left out.

    Lines are split as bytes: splitting text would also break at U+2028, which JSON allows in a string.
    """
    data: list[bytes] = []
    for line in stream.removeprefix(b"\xef\xbb\xbf").splitlines():
        if line.startswith(b"data:"):
            data.append(line[5:].strip())
        elif not line and data:
            if any(data):
                yield _event(data)
            data = []
    try:
        last = _event(data)
    except ValueError:
        return
    yield last


def _event(data: list[bytes]) -> Json:
    event: Json = DONE if data == [b"[DONE]"] else json.loads(b"\n".join(data))
    return event
