"""How long one `compare` takes on a service that is idle, and on one whose cap a batch is filling."""

import json
import time
from statistics import median

from tests.benchmarks.workload import MARK, PROFILE, latency, write_rows
from tests.support.command import wait_until
from tests.support.fake_server import by_the_script, slowly
from tests.support.scoring import ONE, by_worth
from tests.support.service import Service
from verifier import SyncVerifier

CAP = 64


def side_by_side(server, folder, rows, repeats):
    """The median seconds of each. Both have the same latencies, and the batch is the same client's."""
    write_rows(folder / "rows.jsonl", rows)
    batch = [json.loads(line) for line in (folder / "rows.jsonl").read_text().splitlines()]
    reviewing = slowly(latency, by_the_script)
    comparing = slowly(lambda asked: latency(asked, "referee"), by_worth)
    server.respond = lambda asked: (reviewing if asked.system else comparing)(asked)
    judges = ("--model", "compatible:judge", "--base-url", server.url, "--profile", PROFILE)

    with (
        Service(folder, *judges, "--max-concurrent-calls", CAP) as service,
        SyncVerifier.connect(service.url) as v,
    ):

        def seconds(number):
            began = time.perf_counter()
            v.compare(MARK.format(number), "worth 0.2", "worth 0.9", criteria=ONE, n_evaluations=1)
            return time.perf_counter() - began

        idle = median(map(seconds, range(repeats)))
        job = service.submit(batch).json()["id"]
        wait_until(lambda: server.in_flight == CAP)
        busy = median(map(seconds, range(repeats)))
        assert service.job(job)["counts"]["pending"] > CAP, "the batch ended too soon; give it more rows"
    return idle, busy
