"""What workers tell each other of a model, since each may hold too few rows to see what is wrong with it."""

import json
from collections import Counter

import anyio

from committee.journal.interface import PeerNews
from committee.journal.postgres.database import Database

_POLL_SECONDS = 0.1


class PostgresPeers:
    """As one worker sees the others, for one order."""

    def __init__(self, database: Database, worker: str, run: str, start: str, order: str) -> None:
        self._database, self._worker, self._order = database, worker, order
        self._start = (run, start)
        self._newest_replies = Counter[str]()  # that have been passed on, by model

    async def report_failure(self, model: str, row_id: str, name: str, weight: int) -> None:
        (run, start), call = self._start, (self._order, row := json.dumps(row_id), json.dumps(name))
        statement = """INSERT INTO llmv.failed_calls AS old SELECT %s, %s, %s, %s, %s, max(number), %s
                       FROM llmv.attempts WHERE run = %s AND row_id = %s
                       ON CONFLICT (order_id, row_id, name)
                       DO UPDATE SET weight = greatest(old.weight, excluded.weight)"""
        await self._database.run(statement, *call, start, model, weight, run, row)

    async def news(self, model: str, row_id: str, name: str, *, wait_for_evidence: int) -> PeerNews:
        statement = """
            SELECT (SELECT coalesce(max(weight), 0) FROM llmv.evidence_of_outage(%s, %s) WHERE model = %s),
                (SELECT coalesce(max(newest), 0) FROM llmv.models WHERE (run, start, name) = (%s, %s, %s)),
                since
            FROM llmv.failed_calls WHERE (order_id, row_id, name) = (%s, %s, %s)"""
        values = (*(*self._start, model) * 2, self._order, json.dumps(row_id), json.dumps(name))
        awaited = await self._calls_in_flight() if wait_for_evidence else set()
        while True:
            ((evidence, newest, since),) = await self._database.run(statement, *values)
            if not awaited or newest > since or evidence >= wait_for_evidence:
                break
            await anyio.sleep(_POLL_SECONDS)
            awaited &= await self._calls_in_flight()
        is_news = newest > max(since, self._newest_replies[model])
        self._newest_replies[model] = newest
        return PeerNews(evidence, has_replied_since=is_news)

    async def report_unusable(self, model: str, row_id: str, name: str) -> list[int] | None:
        statement = "INSERT INTO llmv.unusable_calls VALUES (%s, %s, %s, %s) ON CONFLICT DO NOTHING"
        await self._database.run(statement, self._order, model, json.dumps(row_id), json.dumps(name))
        if (await self.models_that_replied()).get(model):
            return None
        statement = (
            "SELECT count(*) FROM llmv.unusable_calls WHERE (order_id, model) = (%s, %s) GROUP BY row_id"
        )
        return [count for (count,) in await self._database.run(statement, self._order, model)]

    async def models_that_replied(self) -> dict[str, bool]:
        """For each, whether any reply was usable."""
        statement = "SELECT name, is_usable FROM llmv.models WHERE (run, start) = (%s, %s)"
        return dict(await self._database.run(statement, *self._start))

    async def wait_for_calls_in_flight(self) -> None:
        awaited = await self._calls_in_flight()
        while awaited:
            await anyio.sleep(_POLL_SECONDS)
            awaited &= await self._calls_in_flight()

    async def _calls_in_flight(self) -> set[int]:
        statement = """SELECT number FROM llmv.attempts
                       WHERE run = %s AND is_open AND worker != %s AND llmv.is_alive(worker)"""
        return {number for (number,) in await self._database.run(statement, self._start[0], self._worker)}
