"""A session whose rows are judged by workers. This process hands them in and copies what comes of them."""

import json
import logging
import math
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import anyio
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowFailureError, WorkflowHandle
from temporalio.service import RPCError

from committee.calls.call import Judge
from committee.calls.errors import CallFailed, InputError, RunStopped
from committee.calls.text import canonical_json
from committee.journal.interface import RowRecord
from committee.journal.postgres.database import Database, open_database
from committee.journal.writer import Writer
from committee.providers.models import ModelSettings
from committee.scheduling.limits import Account
from committee.scheduling.scheduler import Caller
from verifier.batch.rows import Row, RowResult, one_by_one
from verifier.batch.session import Limits, Session
from verifier.tasks.revision import revision
from verifier.tasks.task import Task
from verifier.temporal.cluster import Cluster, Terms, connect, digests_of, salt_digest, stop_order
from verifier.temporal.copying import Copier
from verifier.temporal.workflow import JUDGE_QUEUE, MOST_ROWS_AT_ONCE, SANDBOX_QUEUE, Rows, Stripe

log = logging.getLogger(__name__)

_ROWS_A_STATEMENT = 500
_POLL_SECONDS = 0.1
_LAST_RECORDS_SECONDS = 2
_ROLL_CALL_SECONDS = 5
_FEWEST_STRIPES = 4
_SUPERSEDED = json.dumps(["superseded", "This run was started again."])
_ABANDONED = RunStopped("interrupted", "The run was interrupted.")

Deliver = Callable[[RowResult[Any]], Awaitable[None]]


async def open_distributed(
    cluster: Cluster,
    judges: Iterable[Judge],
    settings: ModelSettings,
    limits: Limits,
    directory: Path | None,
    stack: AsyncExitStack,
) -> Session:
    """It needs no key. Temporal and the database are reached before the directory is touched."""
    judges = list(judges)
    if own := [one.model for one in judges if one.model.lower().startswith(("local:", "command:"))]:
        message = (
            f"{own[0]} runs only in this process. Serve it over HTTP for the workers, or drop --temporal."
        )
        raise InputError("invalid_option", message)
    client = await connect(cluster.temporal)
    database = await stack.enter_async_context(open_database(cluster.database))
    here = await Session.open(
        judges, replace(settings, needs_keys=False), limits, directory, stack, is_distributed=True
    )
    session = DistributedSession(here, settings, client, database, cluster.lease_seconds)
    await session.take_over()
    return session


class DistributedSession(Session):
    """Its results are in the journal. What it delivers says only how each row ended."""

    def __init__(
        self, here: Session, settings: ModelSettings, client: Client, database: Database, lease_seconds: float
    ) -> None:
        super().__init__(here.engine, here.journal)
        assert here.journal, "workers need a run directory to report to"
        self._journal, self._settings, self._client, self._database = here.journal, settings, client, database
        self._lease_seconds, self._rows_at_once = lease_seconds, self.most_open_rows
        self.most_open_rows = 2**62  # they wait in the database, and not in memory
        self._copying = anyio.Lock()

    async def take_over(self) -> None:
        """What an earlier start left at work is stopped, since this one may be for other rows or judges."""
        known = await self._journal.run(lambda writer: writer.remote_run())
        self._run = known or uuid.uuid4().hex
        if not known:
            await self._database.run("INSERT INTO llmv.runs VALUES (%s) ON CONFLICT DO NOTHING", self._run)
            await self._journal.run(lambda writer: writer.set_remote_run(self._run))
        elif not await self._database.run("SELECT FROM llmv.runs WHERE id = %s", self._run):
            message = (
                "This run is not in that database. Name the one that it began in, or go on with --reuse."
            )
            raise InputError("run_unknown", message)
        await self._database.run(
            "UPDATE llmv.orders SET stop = %s WHERE run = %s AND stop IS NULL", _SUPERSEDED, self._run
        )
        self._copier = Copier(self._database, self._journal, self._run)
        await self._copier.pull()
        self.engine.spent = await self._journal.run(lambda writer: writer.spent())

    async def evaluate_all(
        self, task: Task[Any], rows: Iterable[Row] | AsyncIterator[Row], caller: Caller, deliver: Deliver
    ) -> None:
        order = await self._new_order(task, caller)
        self._copier.tallies[order] = (self.engine.spent, *caller.tallies)
        workflows: list[WorkflowHandle[Any, None]] = []
        try:
            count = await self._hand_in(order, rows if isinstance(rows, AsyncIterator) else one_by_one(rows))
            async with anyio.create_task_group() as group:
                for stripe in () if caller.stopped else self._stripes(order, count):
                    group.start_soon(self._see_through, stripe, caller, workflows)
                group.start_soon(self._warn_of_missing_worker, "judge", JUDGE_QUEUE, order)
                group.start_soon(self._warn_of_missing_worker, "sandbox", SANDBOX_QUEUE, order)
                await self._follow(order, task, count, caller, deliver)
                group.cancel_scope.cancel()
        except BaseException:
            with anyio.move_on_after(_LAST_RECORDS_SECONDS, shield=True):
                await stop_order(self._database, order, _ABANDONED)
            raise
        finally:
            del self._copier.tallies[order]
        with anyio.move_on_after(_LAST_RECORDS_SECONDS):
            for workflow in workflows if caller.stopped else ():
                with suppress(RPCError):  # it has ended by itself
                    await workflow.terminate()

    async def _new_order(self, task: Task[Any], caller: Caller) -> str:
        for account in caller.accounts:
            await self._open_account(account)
        settings, order = self._settings, uuid.uuid4().hex
        terms = Terms(
            revision(),
            task.setup.text,
            self.engine.scheduler.cap,
            settings.prices,
            settings.context_tokens,
            digests_of(self.engine.models),
            salt_digest(settings.host.environ),
        )
        statement = "INSERT INTO llmv.orders VALUES (%s, %s, %s, %s) ON CONFLICT DO NOTHING"
        await self._database.run(
            statement, order, self._run, [one.name for one in caller.accounts], terms.as_json()
        )
        return order

    async def _open_account(self, account: Account) -> None:
        """The directory knows of more only where calls were given a price after they were made."""
        statement = """
            INSERT INTO llmv.accounts AS old VALUES (%s, %s, %s, %s, %s, 0, %s, %s)
            ON CONFLICT (run, name) DO UPDATE
            SET cap = excluded.cap, max_calls = excluded.max_calls, max_nanos = excluded.max_nanos,
                nanos = greatest(old.nanos, CASE WHEN old.max_nanos IS NULL THEN excluded.nanos END)"""
        limits = [
            None if it == math.inf else int(it) for it in (account.cap, account.max_calls, account.max_nanos)
        ]
        await self._database.run(
            statement, self._run, account.name, *limits, account.charged.nanos, account.advice
        )

    async def _hand_in(self, order: str, rows: AsyncIterator[Row]) -> int:
        statement = """INSERT INTO llmv.tickets (order_id, position, place, row_id, input)
                       SELECT %s, * FROM unnest(%s::bigint[], %s::bigint[], %s::text[], %s::text[])
                       ON CONFLICT DO NOTHING"""
        count = 0
        while some := await _some_of(rows):
            await self._copier.push_reused([row.id for row in some])
            given = (
                [row.index for row in some],
                [json.dumps(row.id) for row in some],
                [canonical_json(row.fields) for row in some],
            )
            await self._database.run(statement, order, [*range(count, count := count + len(some))], *given)
        return count

    def _stripes(self, order: str, count: int) -> list[Stripe]:
        stripes = min(count, max(_FEWEST_STRIPES, math.ceil(self._rows_at_once / MOST_ROWS_AT_ONCE)))
        at_once = math.ceil(self._rows_at_once / max(1, stripes))
        return [
            Stripe(order, first, count, stripes, at_once, self._lease_seconds) for first in range(stripes)
        ]

    async def _see_through(
        self, stripe: Stripe, caller: Caller, workflows: list[WorkflowHandle[Any, None]]
    ) -> None:
        """The database says when the rows are done. This notices a workflow that will never get there."""
        try:
            name = f"llmv-{stripe.order}-{stripe.first}"
            workflows.append(
                handle := await self._client.start_workflow(Rows.run, stripe, id=name, task_queue=JUDGE_QUEUE)
            )
            await handle.result()
        except (RPCError, WorkflowFailureError) as error:
            message = (
                f"Temporal could not see the rows through ({error.__cause__ or error}). Run again to go on."
            )
            self.engine.scheduler.stop(caller, RunStopped("temporal_failed", message))

    async def _warn_of_missing_worker(self, role: str, queue: str, order: str) -> None:
        request = DescribeTaskQueueRequest(
            namespace=self._client.namespace,
            task_queue=TaskQueue(name=queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
        )
        has_jobs = "SELECT FROM llmv.jobs WHERE run = %s AND order_id = %s LIMIT 1"
        while True:
            await anyio.sleep(_ROLL_CALL_SECONDS)
            if role == "judge" or await self._database.run(has_jobs, self._run, order):
                with suppress(RPCError):
                    if not (await self._client.workflow_service.describe_task_queue(request)).pollers:
                        break
        log.warning("Waiting for a worker. Start one with `llm-verifier worker --role %s`.", role)

    async def _follow(self, order: str, task: Task[Any], left: int, caller: Caller, deliver: Deliver) -> None:
        """After a stop it waits for the calls in flight, and a moment more for the rows they complete."""
        statement = """
            SELECT stop, (SELECT count(*) FROM llmv.attempts
                          WHERE run = orders.run AND order_id = orders.id
                              AND is_open AND llmv.is_alive(worker))
            FROM llmv.orders WHERE id = %s"""
        deadline = math.inf
        while left and anyio.current_time() < deadline:
            await anyio.sleep(_POLL_SECONDS)
            if caller.stopped:
                await stop_order(self._database, order, caller.stopped)
            ((stop, in_flight),) = await self._database.run(statement, order)
            if stop:
                self.engine.scheduler.stop(caller, RunStopped(*json.loads(stop)))
            if stop and not in_flight:
                deadline = min(deadline, anyio.current_time() + _LAST_RECORDS_SECONDS)
            while ended := await self._collect(order, task, deliver):
                left -= ended

    async def _collect(self, order: str, task: Task[Any], deliver: Deliver) -> int:
        """A row is written here only after the attempts and facts behind it."""
        statement = """SELECT position, place, row_id, input, record FROM llmv.tickets
                       WHERE order_id = %s AND record IS NOT NULL AND NOT is_copied LIMIT %s"""
        ended = await self._database.run(statement, order, _ROWS_A_STATEMENT)
        async with self._copying:
            await self._copier.pull()
        if not ended:
            return 0
        records = [
            RowRecord(json.loads(name), task.setup, fields, *json.loads(how))
            for *_, name, fields, how in ended
        ]
        spent = await self._journal.run(partial(_record, records))
        statement = "UPDATE llmv.tickets SET is_copied = true WHERE order_id = %s AND position = ANY (%s)"
        await self._database.run(statement, order, [position for position, *_ in ended])
        for (_, place, *_), row, usage in zip(ended, records, spent, strict=True):
            error = CallFailed(row.error_code, row.error_message or "") if row.error_code else None
            await deliver(RowResult(place, row.id, row.status, None, error, usage, {}))
        return len(ended)


def _record(rows: list[RowRecord], writer: Writer) -> list[Any]:
    for row in rows:
        writer.record(row)
    return [writer.spent(row.id).usage() for row in rows]


async def _some_of(rows: AsyncIterator[Row]) -> list[Row]:
    some: list[Row] = []
    while len(some) < _ROWS_A_STATEMENT and (row := await anext(rows, None)):
        some.append(row)
    return some
