"""The server, the disk and the engine of one job, and one start of the command on them."""

import os
import shutil
import signal
import socket
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path

from tests.campaign import child, evidence
from tests.campaign.disk import small_disk
from tests.campaign.plans import CTRL_C_TWICE, ENGINE_GONE, FULL_DISK, KILL, OUTAGES
from tests.campaign.replies import Provider
from tests.campaign.scenarios import PROVIDERS, SCENARIOS
from tests.support.engine_proxy import EngineProxy
from tests.support.fake_server import FakeServer, error
from tests.support.forked import forked

# The pauses between attempts are tested on a virtual clock, and need not be sat through here.
_CONSTANTS = {"committee.scheduling.retries._FIRST_PAUSE": 0.001}
_PATIENCE_SECONDS = 45
HUNG = -1000  # in the place of an exit status


@contextmanager
def open_rig(image):
    """With an `image`, DOCKER_HOST must be the socket of an engine that has it."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="campaign-")))
        engine = image and EngineProxy(folder / "engine", os.environ["DOCKER_HOST"].removeprefix("unix://"))
        yield Rig(
            folder,
            stack.enter_context(FakeServer(keep_requests=False)),
            stack.enter_context(small_disk(folder / "disk")),
            engine and stack.enter_context(engine),
            image,
        )


class Rig:
    def __init__(self, folder, server, disk, engine, image):
        self._folder, self._server, self.disk, self.engine, self._image = folder, server, disk, engine, image
        self._run, self._starts = disk.path / "run", 0

    def begin(self, setting):
        """Write the input, and clear away the last run."""
        self._setting, inputs = setting, self._folder / "input"
        for folder in (inputs, self._run, self.disk.path / "tmp"):
            shutil.rmtree(folder, ignore_errors=True)
        (self.disk.path / "tmp").mkdir()
        self._arguments = SCENARIOS[setting.scenario].arguments(inputs, setting, self._image)

    def start(self, start, limits, clean_events):
        """Run `batch` once. `clean_events` says how many events of each kind an undisturbed run has."""
        self._starts += 1
        key, (ours, theirs) = f"start-{self._starts}.", socket.socketpair()
        process = self._process(self._batch(start, limits), key, theirs)
        blows = _Blows(start.blows, clean_events, process, self)
        provider = Provider(start.replies, self._setting.output_limit, lambda _: blows.count("request"))
        # What a killed start sent may arrive late, and must not be put down to this one.
        self._server.respond = lambda asked: provider(asked) if key in str(asked.headers) else error(400, "")
        if self.engine:
            self.engine.on_message = lambda _: blows.count("engine")
        earlier_summary = evidence.version_of(self._run / "summary.json")
        with ours, theirs:
            status = _follow(process, ours, blows)
        provider.has_ended = True
        self._server.catch_up()
        self.disk.make_room()
        if self.engine:
            self.engine.restore()
        return evidence.Seen(
            status, self._output(), provider.served, blows.dealt, limits, blows.events, blows.in_a_call,
            **evidence.read_files(self._run, earlier_summary),
            **evidence.read_journal(self._run, self.disk.path / "copy"),
        )  # fmt: skip

    def audit(self):
        process = self._process(["audit", self._run], "", None)
        process.start()
        process.join()
        return process.exitcode, self._output()

    def _batch(self, start, limits):
        scenario = SCENARIOS[self._setting.scenario]
        words = ["batch", *self._arguments, "--out", self._run, "--max-concurrent-calls", start.cap]
        words += ["--endpoint", f"{PROVIDERS[self._setting.wire]}={self._server.url}"]
        if not start.is_calm and scenario.task != "challenge":  # a challenge decides these itself
            words += ["--timeout", 0.3, "--max-attempts", start.attempts]
        if "calls" in limits:
            words += ["--max-calls", limits["calls"]]
        if "nanos" in limits:
            words += ["--max-cost", f"{limits['nanos'] / 10**9:.9f}"]
        return words

    def _process(self, words, key, line_to_harness):
        environ = {name: os.environ[name] for name in ("PATH", "HOME", "PYTHONPATH") if name in os.environ}
        environ |= dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "LLMV_COMPATIBLE_API_KEY"), key)
        environ |= {"TMPDIR": str(self.disk.path / "tmp"), "DOCKER_HOST": f"unix://{self._folder}/engine"}
        watched = partial(child.watched, self._folder / "output", str(self.disk.path), line_to_harness)
        return forked(list(map(str, words)), _CONSTANTS, environ=environ, around=watched)

    def _output(self):
        return (self._folder / "output").read_text()


def _follow(process, line, blows):
    process.start()
    try:
        while ready := wait([process.sentinel, line], _PATIENCE_SECONDS):
            if process.sentinel in ready:
                process.join()
                return process.exitcode
            line.recv(1)
            blows.count("file")
            line.send(b".")
        os.kill(process.pid, signal.SIGUSR1)
        process.join(1)
        return HUNG
    finally:
        blows.are_over = True
        process.kill()
        process.join()


class _Blows:
    """Counts events, and deals each blow as its own comes. Each kind of event has a thread of its own."""

    def __init__(self, blows, clean_events, process, rig):
        self._due = [(blow, int(blow.share * clean_events[blow.counts])) for blow in blows]
        self._process, self._rig = process, rig
        self.events, self.dealt, self.in_a_call, self.are_over = Counter(), [], [], False

    def count(self, kind):
        for blow, number in self._due:
            if (blow.counts, number) == (kind, self.events[kind]) and not self.are_over:
                self.dealt.append(blow.fault)
                if kind == "request":
                    self.in_a_call.append(blow.fault)
                with suppress(ProcessLookupError):
                    self._deal(blow)
        self.events[kind] += 1

    def _deal(self, blow):
        if blow.fault == FULL_DISK:
            self._rig.disk.fill(blow.free_bytes)
        elif blow.fault in OUTAGES:
            self._rig.engine.cut(stays_away=blow.fault == ENGINE_GONE)
        else:
            os.kill(self._process.pid, signal.SIGKILL if blow.fault == KILL else signal.SIGINT)
        if blow.fault == CTRL_C_TWICE:
            time.sleep(0.001 + blow.share / 50)  # or the system would make one signal of the two
            os.kill(self._process.pid, signal.SIGINT)
