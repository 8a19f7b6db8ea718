"""The real command through an outage on the real clock."""

import time
from typing import NamedTuple

from tests.support.command import Command, answers_in, proofs, wait_until
from tests.support.fake_server import FakeServer, slowly
from tests.support.outages import outage

ROWS, CAP, CALL_SECONDS, TIMEOUT = 200, 16, 0.5, 5


class Survived(NamedTuple):
    rows_not_ok: int
    calls_booked: int  # beyond those that were answered
    call_times: float  # from the end of the outage until the cap was full again


def sit_through(folder, kind, seconds):
    with FakeServer() as server, Command(server, folder) as cli:
        server.respond, name = slowly(CALL_SECONDS), f"{kind}-{seconds}"
        flags = (
            "--price",
            "judge=2,10",
            "--max-cost",
            20,
            "--max-concurrent-calls",
            CAP,
            "--timeout",
            TIMEOUT,
        )
        source = folder / cli.write(f"{name}.jsonl", proofs(ROWS))
        process = cli.start(source, *flags, "--no-report", out=folder / name)
        wait_until(lambda: len(server.requests) > 100)
        with outage(server, kind):
            time.sleep(seconds)
        ended, stalled = time.perf_counter(), server.in_flight
        wait_until(lambda: server.in_flight >= stalled + CAP or process.poll() is not None, 300)
        call_times = (time.perf_counter() - ended) / CALL_SECONDS
        ran = cli.finish(process, name)
    answered = answers_in(folder / name)
    return Survived(ROWS - ran.statuses.count("ok"), ran.summary["usage"]["calls"] - answered, call_times)
