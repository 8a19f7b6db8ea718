"""The workers of one job, on a real Temporal server and a real PostgreSQL. They outlive its starts."""

import itertools
import os
from contextlib import ExitStack, contextmanager

from tests.support.cluster import Postgres, Temporal
from tests.support.command import wait_until

LEASE_SECONDS = 3
_JUDGES = 2


@contextmanager
def open_workers(postgres, folder, endpoints, judge, sandbox):
    """`judge` and `sandbox` make a process from its words and its log. `postgres` may be None."""
    with ExitStack() as stack:
        postgres, temporal = postgres or stack.enter_context(Postgres()), stack.enter_context(Temporal())
        workers = Workers(postgres, temporal, folder, endpoints, judge, sandbox)
        stack.callback(workers.kill_all)
        yield workers


class Workers:
    def __init__(self, postgres, temporal, folder, endpoints, judge, sandbox):
        self._folder, self._endpoints, self._makers = folder, endpoints, {"judge": judge, "sandbox": sandbox}
        database = postgres.new_database()
        self._flags = {
            role: ["--temporal", temporal.address, "--database", postgres.url(database, user)]
            for role, user in (("judge", "owner"), ("sandbox", "llmv_sandbox"))
        }
        self._at_work, self._all, self._read = {"judge": [], "sandbox": []}, [], {}
        self._numbers = itertools.count()

    def ready(self):
        """Replaces those that have gone, and returns the flags that hand rows to them."""
        self._fill("judge", _JUDGES, self._endpoints)
        self._fill("sandbox", 1 if self._makers["sandbox"] else 0, [])
        return self._flags["judge"]

    def signal(self, number):
        """To the oldest judge worker."""
        os.kill(self._at_work["judge"].pop(0).pid, number)

    def new_output(self):
        texts = {log: log.read_text() for log in self._read}
        new = [
            f"{log.name}: {text[self._read[log] :]}" for log, text in texts.items() if text[self._read[log] :]
        ]
        self._read = {log: len(text) for log, text in texts.items()}
        return "".join(new)

    def kill_all(self):
        for process in self._all:
            process.kill()
            process.join()

    def _fill(self, role, count, flags):
        logs = [
            self._folder / f"{role}-{next(self._numbers)}" for _ in range(count - len(self._at_work[role]))
        ]
        for log in logs:
            process = self._makers[role](["worker", "--role", role, *self._flags[role], *flags], log=log)
            process.start()
            self._at_work[role].append(process)
            self._all.append(process)
            self._read[log] = 0
        wait_until(lambda: all("worker is ready" in log.read_text() for log in logs))
