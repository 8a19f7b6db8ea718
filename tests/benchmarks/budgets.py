"""What a budget that is large enough costs in time, and what many waiting calls cost in CPU."""

import asyncio
import gc
import json
import math
import random
import time
from itertools import count
from statistics import median

from committee.journal.reader import read_journal
from tests.benchmarks.workload import PROFILE
from tests.support.command import Command, proofs, wait_until
from tests.support.fake_server import Answer, by_the_script, error, held, slowly
from tests.support.service import Service
from tests.support.stepping import said
from verifier import BudgetExhausted, SyncVerifier, Verifier

CAP = 64
# A reasoning model's output limit makes a call's worst case over a hundred times its cost.
PRICED = ("--price", "judge=2,10", "--max-output-tokens", 32768, "--max-concurrent-calls", CAP)


def _judge(asked):
    return Answer(said()) if "Review the report on step" in asked.user else by_the_script(asked)


def _latency(asked):
    return random.Random(asked.user).lognormvariate(math.log(0.2), 0.5)


def _solutions(rows, steps):
    return [
        {"id": row, "problem": f"Problem {row}.", "steps": [f"Step {n} follows." for n in range(steps)]}
        for row in range(rows)
    ]


def with_and_without(server, folder, task, repeats):
    """The median seconds of a job under three times its cost and a reservation a slot, and with no budget."""
    rows, flags = (
        (proofs(300), ("--profile", PROFILE)) if task == "review" else (_solutions(128, 12), ("--task", task))
    )
    server.respond, numbers = slowly(_latency, _judge), count()

    def run(*budget):
        out, began = folder / f"{task}-{next(numbers)}", time.perf_counter()
        with Command(server, folder) as cli:
            source = folder / cli.write("budget.jsonl", rows)
            ran = cli.finish(cli.start(source, *flags, *PRICED, "--no-report", *budget, out=out), out)
        assert ran.code == 0, ran.err
        with read_journal(out) as journal:
            cost, worst = journal.db.execute("SELECT sum(cost), max(reserved) FROM attempts").fetchone()
        return time.perf_counter() - began, (3 * cost + CAP * worst) / 1e9

    pairs = []
    for _ in range(repeats):
        free, budget = run()
        pairs.append((run("--max-cost", budget)[0], free))
    return map(median, zip(*pairs, strict=True))


def beside_a_long_row(server, folder, repeats):
    """The median seconds of a review beside another client's row of 150 steps, and on an idle service."""
    server.respond = slowly(_latency, _judge)
    tokens = {name: name * 24 for name in "ab"}
    (folder / "tokens.json").write_text(json.dumps({name: {"token": one} for name, one in tokens.items()}))
    judges = ("--model", "compatible:judge", "--base-url", server.url, *PRICED, "--max-cost", 10)

    with (
        Service(folder, *judges, "--journal", "neighbours", "--tokens", "tokens.json") as service,
        SyncVerifier.connect(service.url, token=tokens["a"]) as v,
    ):

        def seconds(number):
            began = time.perf_counter()
            v.review("Problem.", f"Proof {number}.")
            return time.perf_counter() - began

        idle = median(map(seconds, range(repeats)))
        job = service.submit(_solutions(1, 150), tokens["b"], task="steps").json()["id"]
        wait_until(lambda: server.in_flight)
        busy = median(map(seconds, range(repeats)))
        assert service.job(job, tokens["b"])["state"] == "running", "the long row ended too soon"
    return busy, idle


def cpu_of_waiters(server, waiters, *, pauses):
    """CPU seconds from when all library calls wait, through so many `Retry-After`s, until all are refused."""
    requests, slow_down = count(), error(429, "Slow down.", {"retry-after-ms": "20"})
    server.respond, release = held(
        lambda _: True, lambda asked: slow_down if next(requests) < pauses else by_the_script(asked)
    )

    async def refused():
        limits = {"max_calls": 1, "max_concurrent_calls": 1}
        async with Verifier("compatible:judge", base_url=server.url, profile="single-v1", **limits) as v:
            calls = (v.review("Problem.", f"Proof {n}.") for n in range(waiters))
            ending = asyncio.gather(*calls, return_exceptions=True)
            await asyncio.to_thread(wait_until, lambda: server.in_flight)
            gc.collect()
            began = time.thread_time()
            release()
            assert sum(isinstance(one, BudgetExhausted) for one in await ending) == waiters - 1
            return time.thread_time() - began

    return asyncio.run(refused())
