"""One measured run in a process of its own. The arguments are a contender's name, and its `Job` as JSON."""

import contextlib
import json
import re
import resource
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

from tests.benchmarks.workload import Job


def _cpu():
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_utime + usage.ru_stime


def measure(run, job):
    if job.warms_up:  # every contender imports some things late, and imports are not counted
        with tempfile.TemporaryDirectory() as out:
            run(job.of_one_row(out))
    cpu, began = _cpu(), time.perf_counter()
    run(job)
    figures = {"cpu": _cpu() - cpu, "seconds": time.perf_counter() - began}
    # Not ru_maxrss, which a process inherits from the one that started it.
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return {**figures, "megabytes": int(peak[1]) * 1024 / 10**6}


name, job = sys.argv[1:]
with contextlib.redirect_stdout(sys.stderr):
    measured = measure(import_module(f"{__package__}.{name}").run, Job(**json.loads(job)))
print(json.dumps(measured))
