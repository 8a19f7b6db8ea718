"""What the making of samples and their opening have in common."""

import hashlib
import json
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
    def __init__(self):
        super().__init__()
        self.respond = lambda asked: answer_to(asked, stamp_of(asked))

    async def _listen(self, runner):
        await web.TCPSite(runner, "127.0.0.1", PORT).start()
        self.url = URL


def read(path):
    return json.loads(Path(path).read_text())


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def sum_line(archive):
    return f"{hashlib.sha256(archive.read_bytes()).hexdigest()}  {archive.name}"
