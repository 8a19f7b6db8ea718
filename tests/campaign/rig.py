"""The server, the disk and the engine of one job, and one start of the command on them."""

import math
import os
import shutil
import signal
import socket
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cached_property, partial
from multiprocessing.connection import wait
from pathlib import Path

from tests.campaign import child, evidence, service
from tests.campaign.disk import small_disk
from tests.campaign.plans import (
    CTRL_C_TWICE,
    ENGINE_FAULTS,
    ENGINE_GONE,
    FULL_DISK,
    KILL,
    SERVICE,
    WORKER_FAULTS,
    WORKER_KILLED,
    WORKERS,
)
from tests.campaign.replies import REFUSALS, STALLS, Provider
from tests.campaign.scenarios import PROVIDERS, SCENARIOS
from tests.campaign.workers import LEASE_SECONDS, open_workers
from tests.support.engine_proxy import EngineProxy
from tests.support.fake_server import FakeServer, error
from tests.support.forked import forked

# The real pauses are tested on a virtual clock, and need not be sat through here.
_FIRST_PAUSE, _OUTAGE_PATIENCE = (
    "committee.scheduling.retries._FIRST_PAUSE",
    "committee.scheduling.circuit.OUTAGE_PATIENCE",
)
_CONSTANTS = {_FIRST_PAUSE: 0.001, _OUTAGE_PATIENCE: 600}
_FOR_AN_ENDLESS_OUTAGE = _CONSTANTS | {_OUTAGE_PATIENCE: 0.3}
# Workers outlive a start, and get their rows some way apart.
_ON_WORKERS = {_FIRST_PAUSE: 0.05, _OUTAGE_PATIENCE: 5}
_TIMEOUT_SECONDS = 0.3
_WORKERS_KEY = "of-the-workers"
_PATIENCE_SECONDS = 45
HUNG = -1000  # in the place of an exit status


@contextmanager
def open_rig(image, postgres=None):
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
            lambda *more: stack.enter_context(open_workers(postgres, *more)),
        )


class Rig:
    def __init__(self, folder, server, disk, engine, image, open_workers):
        self._folder, self._server, self.disk, self.engine, self._image = folder, server, disk, engine, image
        self._run, self._starts, self._open_workers = disk.path / "run", 0, open_workers

    @cached_property
    def workers(self):
        endpoints = [
            word for name in PROVIDERS.values() for word in ("--endpoint", f"{name}={self._server.url}")
        ]
        judge = partial(self._process, key=_WORKERS_KEY, constants=_ON_WORKERS, temporary=self._folder)
        sandbox = partial(self._process, key=None, temporary=self._folder) if self._image else None
        return self._open_workers(self._folder, endpoints, judge, sandbox)

    def begin(self, setting, route):
        """Write the input, and clear away the last run."""
        self._setting, self._route, inputs = setting, route, self._folder / "input"
        for folder in (inputs, self._run, self.disk.path / "tmp"):
            shutil.rmtree(folder, ignore_errors=True)
        (self.disk.path / "tmp").mkdir()
        self._arguments = SCENARIOS[setting.scenario].arguments(inputs, setting, self._image)

    def start(self, start, limits, clean_events):
        """Run `batch` or `serve` once. `clean_events` says how many events of each kind a calm run has."""
        self._starts += 1
        key, (ours, theirs), route = f"start-{self._starts}.", socket.socketpair(), self._route
        is_endless = start.outage and start.outage.length == math.inf
        launch = partial(
            self._process, key=key, constants=_FOR_AN_ENDLESS_OUTAGE if is_endless else _CONSTANTS
        )
        flags = self._flags(start, limits)
        if route == SERVICE:
            process = launch(["serve", *self._arguments[3:], "--journal", self._run, "--port", 0, *flags])
        else:
            flags += self.workers.ready() if route == WORKERS else []
            process = launch(["batch", *self._arguments, "--out", self._run, *flags], line_to_harness=theirs)
        blows = _Blows(start.blows, clean_events, process, self)

        def on_request(number):
            blows.count("request")
            if start.outage and number == int(start.outage.share * clean_events["request"]):
                provider.outage = start.outage
                downtime.start()

        provider = Provider(start.replies, self._setting.output_limit, on_request)
        downtime = _Downtime(provider, self._server, is_slow=route == WORKERS)
        # What a killed start sent may arrive late, and must not be put down to this one.
        sender = _WORKERS_KEY if route == WORKERS else key
        self._server.respond = lambda asked: (
            provider(asked) if sender in str(asked.headers) else error(400, "")
        )
        if self.engine:
            self.engine.on_message = lambda _: blows.count("engine")
        earlier_summary = evidence.version_of(self._run / "summary.json")
        with ours, theirs, _running(process, blows):
            asked = service.use(process, self._arguments, self._output, start) if route == SERVICE else {}
            status = _follow(process, ours, blows)
        provider.has_ended = True
        self._server.catch_up()
        outage = start.outage if downtime.end() else None
        self.disk.make_room()
        if self.engine:
            self.engine.restore()
        output = self._output() + (self.workers.new_output() if route == WORKERS else "")
        return evidence.Seen(
            status, output, provider.served, blows.dealt, limits, blows.events, blows.in_a_call,
            route=route, outage=outage, **evidence.read_files(self._run, earlier_summary) | asked,
            **evidence.read_journal(self._run, self.disk.path / "copy"),
        )  # fmt: skip

    def audit(self):
        process = self._process(["audit", self._run], key="")
        process.start()
        process.join()
        return process.exitcode, self._output()

    def _flags(self, start, limits):
        words = ["--max-concurrent-calls", start.cap]
        words += ["--endpoint", f"{PROVIDERS[self._setting.wire]}={self._server.url}"]
        if not start.is_calm and SCENARIOS[self._setting.scenario].task != "challenge":  # it has its own
            words += ["--max-attempts", start.attempts]
            if not start.outage or start.outage.fault == STALLS:
                words += ["--timeout", _TIMEOUT_SECONDS]
        if "calls" in limits:
            words += ["--max-calls", limits["calls"]]
        if "nanos" in limits:
            words += ["--max-cost", f"{limits['nanos'] / 10**9:.9f}"]
        return words

    def _process(self, words, *, key, constants=_CONSTANTS, line_to_harness=None, log=None, temporary=None):
        environ = {name: os.environ[name] for name in ("PATH", "HOME", "PYTHONPATH") if name in os.environ}
        if key is not None:
            environ |= dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "LLMV_COMPATIBLE_API_KEY"), key)
        environ |= {
            "TMPDIR": str(temporary or self.disk.path / "tmp"),
            "LLMV_LEASE_SECONDS": str(LEASE_SECONDS),
        }
        environ["DOCKER_HOST"] = f"unix://{self._folder}/engine"
        (log := log or self._folder / "output").write_text("")
        watched = partial(child.watched, log, str(self.disk.path), line_to_harness)
        return forked(list(map(str, words)), constants, environ=environ, around=watched)

    def _output(self):
        return (self._folder / "output").read_text()


class _Downtime(threading.Thread):
    """Ends the provider's outage when its time is up."""

    def __init__(self, provider, server, *, is_slow):
        super().__init__()
        self._provider, self._server, self._is_slow, self._is_over = (
            provider,
            server,
            is_slow,
            threading.Event(),
        )

    def run(self):
        outage = self._provider.outage
        to_use_up_attempts = (0.7 if self._is_slow else 0.2) + 3 * _TIMEOUT_SECONDS * (outage.fault == STALLS)
        with self._server.refusing_connections() if outage.fault == REFUSALS else nullcontext():
            self._is_over.wait(min(outage.length * to_use_up_attempts, threading.TIMEOUT_MAX))
        self._provider.outage = None

    def end(self):
        """Returns whether it had begun."""
        self._is_over.set()
        if self.ident:
            self.join()
        return bool(self.ident)


@contextmanager
def _running(process, blows):
    process.start()
    try:
        yield
    finally:
        blows.are_over = True
        process.kill()
        process.join()


def _follow(process, line, blows):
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


class _Blows:
    """Counts events, and deals each blow as its own comes. Each kind of event has a thread of its own."""

    def __init__(self, blows, clean_events, process, rig):
        self._due = [(blow, int(blow.share * clean_events[blow.counts])) for blow in blows]
        self._process, self._rig = process, rig
        self.events, self.dealt, self.in_a_call, self.are_over = Counter(), [], [], False

    def count(self, kind):
        if not self._process.pid:  # workers go on between the starts
            return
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
        elif blow.fault in WORKER_FAULTS:
            self._rig.workers.signal(signal.SIGKILL if blow.fault == WORKER_KILLED else signal.SIGTERM)
        elif blow.fault in ENGINE_FAULTS:
            self._rig.engine.cut(stays_away=blow.fault == ENGINE_GONE)
        else:
            os.kill(self._process.pid, signal.SIGKILL if blow.fault == KILL else signal.SIGINT)
        if blow.fault == CTRL_C_TWICE:
            time.sleep(0.001 + blow.share / 50)  # or the system would make one signal of the two
            os.kill(self._process.pid, signal.SIGINT)
