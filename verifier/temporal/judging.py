"""One try at a row on a judge worker: the ordinary protocol and scheduler, on the shared journal."""

import json
import logging
from collections import defaultdict
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

import anyio

from committee.calls.call import Block
from committee.calls.errors import InputError, RunStopped
from committee.calls.model import Model
from committee.journal.postgres.database import Database
from committee.journal.postgres.journal import PostgresJournal, RowIsTaken, Ticket
from committee.journal.postgres.leases import Lease
from committee.providers.models import ModelSettings, open_models
from committee.review.escalation import salt_in
from committee.scheduling.limits import Account
from committee.scheduling.live import Engine
from committee.scheduling.retries import Health
from committee.scheduling.scheduler import Caller, Scheduler
from verifier.api.tasks import task_of_setup
from verifier.batch.rows import Row
from verifier.batch.session import Session
from verifier.tasks.task import Task
from verifier.temporal.cluster import Terms, stop_order
from verifier.temporal.runs import RunNeeded, Runs
from verifier.temporal.workflow import Tried

log = logging.getLogger(__name__)

_LEAVING = RowIsTaken("worker_leaving", "This worker is shutting down.")


class Judging:
    """`host` has this worker's addresses and keys. Models stay open for as long as `stack`."""

    def __init__(self, database: Database, lease: Lease, host: ModelSettings, stack: AsyncExitStack) -> None:
        self._database, self._lease, self._host, self._stack = database, lease, host, stack
        self._models: dict[object, dict[str, Model]] = {}
        self._opening = anyio.Lock()
        self._schedulers: WeakValueDictionary[object, Scheduler] = WeakValueDictionary()
        self._health = defaultdict[str, Health](Health)
        self._at_work: dict[Caller, Scheduler] = {}
        self._is_leaving = False

    def leave(self) -> None:
        """Send nothing more. Each row keeps its replies in flight, and then goes to another worker."""
        self._is_leaving = True
        for caller, scheduler in self._at_work.items():
            scheduler.stop(caller, _LEAVING)

    async def judge(self, order: str, position: int) -> Tried:
        """Raises `RowIsTaken` if the row is to be tried again, here or elsewhere."""
        statement = """SELECT run, accounts, terms, row_id, input, stop, record
                       FROM llmv.orders JOIN llmv.tickets ON order_id = id WHERE id = %s AND position = %s"""
        found = await self._database.run(statement, order, position)
        if not found or found[0][-2] or found[0][-1]:
            return Tried(is_stopped=not found or bool(found[0][-2]))
        run, accounts, terms, row_id, fields, *_ = found[0]
        ticket = Ticket(run, order, position, tuple(accounts), json.loads(row_id))
        try:
            async with self._lease.row(ticket) as journal:
                return await self._try(Terms.from_json(terms), ticket, journal, json.loads(fields))
        except RowIsTaken:
            raise
        except (InputError, RunStopped) as reason:
            await stop_order(self._database, order, reason)
        except Exception:
            log.exception("Row %s met a fault.", ticket.row_id)
            await stop_order(
                self._database, order, RunStopped("internal_error", "A worker met a fault, and logged it.")
            )
        return Tried(is_stopped=True)

    async def _try(
        self, terms: Terms, ticket: Ticket, journal: PostgresJournal, fields: dict[str, object]
    ) -> Tried:
        runs = Runs(self._database, ticket, journal.fence)
        task = task_of_setup(Block(terms.setup), runs.execute, salt_in(self._host.host.environ))
        models = await self._models_of(task, terms)
        terms.check_agrees(models, self._host.host.environ)
        most_calls = task.most_calls_for(fields)
        await journal.admit(most_calls, lambda: not self._is_leaving)
        # The budget is the database's to keep. This one orders the calls, and heeds their endpoints.
        key = (ticket.run, ticket.accounts, terms.cap)
        scheduler = self._schedulers.setdefault(key, Scheduler(terms.cap, Account(terms.cap)))
        caller = scheduler.caller(own_lane=False)
        if self._is_leaving:
            raise RowIsTaken
        self._at_work[caller] = scheduler
        try:
            session = Session(Engine(scheduler, journal, models, health=self._health), None)
            judged = await session.evaluate(task, Row(ticket.position, ticket.row_id, fields), caller)
        except RunNeeded:
            await journal.set_aside()
            return Tried(jobs=runs.needed)
        finally:
            del self._at_work[caller]
        if judged.status == "pending" and judged.error:
            raise judged.error
        return Tried()

    async def _models_of(self, task: Task[Any], terms: Terms) -> dict[str, Model]:
        key = (
            frozenset(task.judges),
            frozenset(terms.prices.items()),
            terms.context_tokens,
            terms.keep_answers,
            terms.flex,
        )
        async with self._opening:
            if key not in self._models:
                settings = replace(
                    self._host,
                    prices=terms.prices,
                    context_tokens=terms.context_tokens,
                    keep_answers=terms.keep_answers,
                    flex=terms.flex,
                    resumes=True,  # the command has checked the settings, unless it resumes
                )
                self._models[key] = await open_models(task.judges, settings, self._stack)
        return self._models[key]
