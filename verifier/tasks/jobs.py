"""What the runner is asked, and how its answer is read.

`sandbox/job.py` has the same shapes from the runner's side. It cannot be imported here, so a test
holds the two together.
"""

import base64
from collections.abc import Mapping

from committee.calls.shapes import Json

PINNED_IMAGE = r"^[A-Za-z0-9][A-Za-z0-9._:/-]{0,300}@sha256:[0-9a-f]{64}$"
KILLED = 137  # the exit status after SIGKILL, as for too much memory


def job_to_run(
    image: str, program: str, limits: Json, *, files: Mapping[str, bytes] = {}, stdin: str = ""
) -> Json:
    """`program` is Python source, and finds `files` under /snapshot/files."""
    return {
        "action": "run",
        "image": image,
        "entrypoint": in_base64(program.encode()),
        "files": {path: in_base64(data) for path, data in files.items()},
        "stdin": in_base64(stdin.encode()),
        "limits": limits,
    }


def job_to_pull(image: str) -> Json:
    return {"action": "pull", "image": image}


def printed(answer: Json, stream: str) -> str:
    """`stream` is stdout or stderr. What is not UTF-8 in it is replaced."""
    return base64.b64decode(answer[stream]).decode(errors="replace")


def in_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
