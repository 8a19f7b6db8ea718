"""Running the contenders against one fake server, and checking that each did all the work."""

import contextlib
import itertools
import json
import subprocess
import tempfile
import threading
import time
from dataclasses import asdict
from pathlib import Path
from statistics import median

from tests.benchmarks.peers import python_of
from tests.benchmarks.workload import CALLS_A_ROW, Job, call_of, latency, write_rows
from tests.support.fake_server import by_the_script, slowly

ROOT = Path(__file__).parents[2]
TITLES = {
    "ours": "ours",
    "bare": "bare loop",
    "bare_httpx": "bare loop on httpx",
    "on_langgraph": "LangGraph",
    "on_inspect": "Inspect AI",
}


class Arena:
    def __init__(self, server, folder, environments):
        self.server, self.folder, self.environments = server, folder, environments
        with self.job(rows=1, cap=1) as job:
            self.measure("ours", job, CALLS_A_ROW)
        (folder / "bodies.json").write_text(json.dumps([asked.body for asked in server.requests]))
        server.keep_requests = False

    @contextlib.contextmanager
    def job(self, **settings):
        with tempfile.TemporaryDirectory(dir=self.folder) as out:
            job = Job(self.server.url, str(self.folder), out, **settings)
            if not job.rows_file.exists():
                write_rows(job.rows_file, job.rows)
            yield job

    def measure(self, name, job, calls, *, is_slow=False):
        """Its CPU seconds, wall seconds and peak megabytes. The server must have seen exactly `calls`."""
        seen, self.server.peak = itertools.count(), 0

        def counted(asked):
            next(seen)
            return by_the_script(asked)

        self.server.respond = slowly(latency, counted) if is_slow else counted
        figures = self._finish(self._start(name, job))
        assert (made := next(seen)) == calls, f"{name} made {made:,} calls, not {calls:,}"
        if is_slow:  # otherwise the server answers each call before it reads the next
            assert self.server.peak <= job.cap, f"{name} had {self.server.peak} calls in flight"
        return figures

    def side_by_side(self, names, repeats, *, is_slow=False, **settings):
        """The medians of each contender. Interleaved, so that a slow spell of the machine falls on all."""
        runs = {name: [] for name in names}
        for _, name in itertools.product(range(repeats), names):
            with self.job(**settings, warms_up=True) as job:
                runs[name].append(self.measure(name, job, (job.rows + 1) * CALLS_A_ROW, is_slow=is_slow))
        return {name: {key: median(one[key] for one in own) for key in own[0]} for name, own in runs.items()}

    def paid_again(self, name, job, delay):
        """Kill it `delay` seconds past half way, and resume. How many answers were asked for again?"""
        answers, half_way = [], threading.Event()

        def noted(asked):
            answers.append((time.monotonic(), call_of(asked)))
            if len(answers) == job.rows * CALLS_A_ROW // 2:
                half_way.set()
            return by_the_script(asked)

        self.server.respond = slowly(latency, noted)
        with self._start(name, job) as process:
            try:
                assert half_way.wait(600), f"{name} did not get half way"
                time.sleep(delay)  # so that the kill does not always fall just after an answer
            finally:
                process.kill()
                killed_at = time.monotonic()
        self._finish(self._start(name, job))
        assert len({call for _, call in answers}) == job.rows * CALLS_A_ROW, f"{name} left calls out"
        before, after = (
            {call for at, call in answers if (at <= killed_at) == side} for side in (True, False)
        )
        return len(before & after)

    def seconds_to_help(self, name, command):
        program = Path(python_of(name, self.environments)).with_name(command)
        began = time.perf_counter()
        subprocess.run([program, "--help"], check=True, capture_output=True)
        return time.perf_counter() - began

    def _start(self, name, job):
        python = python_of(name, self.environments)
        command = [python, "-m", "tests.benchmarks.contenders", name, json.dumps(asdict(job))]
        with (self.folder / "log").open("w") as log:
            return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=log)

    def _finish(self, process):
        printed, _ = process.communicate()
        assert process.returncode == 0, (self.folder / "log").read_text()
        return json.loads(printed)
