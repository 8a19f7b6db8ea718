"""Server-sent events."""

import json
from collections.abc import Iterator

from committee.calls.shapes import Json


def parse_events(stream: bytes) -> Iterator[Json]:
    """The JSON of each event. A last event that was cut short is left out.

    Lines are split as bytes: splitting text would also break at U+2028, which JSON allows in a string.
    """
    data: list[bytes] = []
    for line in stream.removeprefix(b"\xef\xbb\xbf").splitlines():
        if line.startswith(b"data:"):
            data.append(line[5:].strip())
        elif not line and data:
            if data != [b"[DONE]"] and any(data):
                yield json.loads(b"\n".join(data))
            data = []
    try:
        last = json.loads(b"\n".join(data))
    except ValueError:
        return
    yield last
