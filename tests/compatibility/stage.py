"""What the making of samples and their opening have in common."""

import fcntl
import hashlib
import json
import os
import socket
import tempfile
from contextlib import ExitStack
from pathlib import Path

from aiohttp import web

from tests.campaign.judges import answer_to, stamp_of
from tests.support.fake_batches import FakeBatches

SAMPLES = Path(__file__).with_name("samples")
SUMS = SAMPLES / "SHA256SUMS"
SUFFIX = ".tar.xz"
# An address is part of every call's key, so the samples' judge has one for good. No system hands this
# port out by itself, and nothing is sent unless our own server has it.
PORT = 28417
URL = f"http://127.0.0.1:{PORT}/v1"
VARIABLES = {"ANTHROPIC_API_KEY": "key-of-the-samples", "OPENAI_API_KEY": "key-of-the-samples"}


class SampleJudge(FakeBatches):
    """Waits its turn behind any other of this user's, whichever worker or run of the tests has that one."""

    def __init__(self, port=PORT):
        super().__init__()
        self._port = port
        self.respond = lambda asked: answer_to(asked, stamp_of(asked))

    def __enter__(self):
        with ExitStack() as held:
            lock = Path(tempfile.gettempdir(), f"sample-judge-{os.getuid()}-{self._port}.lock")
            fcntl.flock(held.enter_context(lock.open("a")), fcntl.LOCK_EX)
            self._socket = held.enter_context(_listening(self._port))
            super().__enter__()
            self._held = held.pop_all()
        return self

    def __exit__(self, *raised):
        with self._held:
            super().__exit__(*raised)

    async def _listen(self, runner):
        await web.SockSite(runner, self._socket).start()
        self.url = f"http://127.0.0.1:{self._port}/v1"


def _listening(port):
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise RuntimeError(
            f"The samples need port {port} of 127.0.0.1 ({os.strerror(error.errno)}). "
            "Nothing was sent to it. Stop the program that holds it, and run the tests again."
        ) from None


def read(path):
    return json.loads(Path(path).read_text())


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def sum_line(archive):
    return f"{hashlib.sha256(archive.read_bytes()).hexdigest()}  {archive.name}"
