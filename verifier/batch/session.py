"""Models, scheduler and journal, opened together, and the rows that are judged on them."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import anyio

from committee.calls.call import Judge, Record
from committee.calls.errors import CallFailed, InputError, RunStopped, VerifierError
from committee.calls.model import Model
from committee.calls.money import Charge
from committee.calls.text import canonical_json
from committee.calls.usage import Tab
from committee.journal.batches import take_over
from committee.journal.interface import NoJournal, RowRecord, Status
from committee.journal.sqlite import SqliteJournal
from committee.journal.writer import Writer
from committee.providers.models import ModelSettings, open_models
from committee.scheduling.limits import Account
from committee.scheduling.live import Engine, LiveRun
from committee.scheduling.scheduler import Caller, Scheduler
from verifier.batch.basis import Basis
from verifier.batch.rows import Row, RowResult
from verifier.tasks.task import Task

R = TypeVar("R", bound=Record)

# Enough open rows to keep every slot busy while some of them back off. Memory follows this.
_OPEN_ROWS_A_SLOT = 4


@dataclass(frozen=True, slots=True)
class Limits:
    cap: int
    budget: Mapping[str, int]  # `max_calls` and `max_nanos`, where they are given


class Session:
    def __init__(self, engine: Engine, journal: SqliteJournal | None) -> None:
        self.engine = engine
        self.journal = journal
        self.most_open_rows = _OPEN_ROWS_A_SLOT * engine.scheduler.cap
        self._open_rows: set[anyio.Event] = set()
        self._busy_ids: dict[str, anyio.Event] = {}

    @cached_property
    def basis(self) -> Basis:
        return Basis(self.engine.models)

    @classmethod
    async def open(
        cls,
        judges: Sequence[Judge],
        settings: ModelSettings,
        limits: Limits,
        directory: Path | None,
        stack: AsyncExitStack,
        *,
        is_distributed: bool = False,
    ) -> "Session":
        models = await open_models(judges, settings, stack)
        check_prices(limits.budget, [name for name, model in models.items() if not model.dearest])
        if directory is None:
            return cls(Engine(_scheduler(limits.cap, limits.budget, Charge()), NoJournal(), models), None)
        journal = SqliteJournal(directory)
        stack.push_async_callback(journal.aclose)
        await journal.run(lambda writer: _check_engine(writer, directory, is_distributed))
        await journal.run(lambda writer: take_over(writer, can_collect=settings.collects_batches))
        budget = await journal.run(lambda writer: _budget_in_force(writer, limits.budget, models, settings))
        await journal.run(lambda writer: writer.mark_outputs(are_stale=True))
        spent = await journal.run(lambda writer: writer.spent())
        return cls(Engine(_scheduler(limits.cap, budget, spent.charged), journal, models, spent), journal)

    async def evaluate(self, task: Task[R], row: Row, caller: Caller, tab: Tab | None = None) -> RowResult[R]:
        """Judge one row. A failure comes back as the row's status, and never as a result."""
        most_calls = 0 if row.error else task.most_calls_for(row.fields)
        run = LiveRun(self.engine, caller, row.id, most_calls=most_calls, tab=tab)
        result: R | None = None
        error: VerifierError | None = None
        async with self._sole_use_of(row.id):
            try:
                result = await run.execute(lambda: self._judge(task, row, run))
            except (CallFailed, RunStopped) as failure:
                error = failure
            record = row_record(task, row, result, error, run.used)
            status = record.status
            try:
                await self.engine.journal.record(self.basis.stamped(record) if self.journal else record)
            except RunStopped as stop:
                self.engine.scheduler.stop(caller, stop)
                status, result, error = "pending", None, stop
        # A traceback would keep the row's prompts alive for as long as its result is.
        error = error and type(error)(error.code, error.message)
        return RowResult(row.index, row.id, status, result, error, run.usage, row.extra)

    async def evaluate_all(
        self,
        task: Task[R],
        rows: Iterable[Row] | AsyncIterator[Row],
        caller: Caller,
        deliver: Callable[[RowResult[R]], Awaitable[None]],
    ) -> None:
        """Rows are taken only as earlier ones are delivered, so the input may be of any length."""
        remaining = rows if isinstance(rows, AsyncIterator) else iter(rows)
        reading = anyio.Lock()

        async def next_row() -> Row | None:
            if not isinstance(remaining, AsyncIterator):
                return next(remaining, None)
            async with reading:
                return await anext(remaining, None)

        async def work(more_workers: int) -> None:
            while row := await next_row():
                if more_workers:
                    group.start_soon(work, more_workers - 1)
                    more_workers = 0
                await deliver(await self.evaluate(task, row, caller))

        async with anyio.create_task_group() as group:
            group.start_soon(work, self.most_open_rows - 1)

    async def idle(self) -> None:
        """Wait for the rows that are being judged now."""
        for done in list(self._open_rows):
            await done.wait()

    async def _judge(self, task: Task[R], row: Row, run: LiveRun) -> R:
        if row.error:
            raise CallFailed(row.error.code, row.error.message)
        return await task.protocol(run, row.fields, self.engine.models)

    @asynccontextmanager
    async def _sole_use_of(self, row_id: str) -> AsyncIterator[None]:
        """A second call with the same id waits for the first, and so finds its answers in the journal."""
        while self.journal and (busy := self._busy_ids.get(row_id)):
            await busy.wait()
        done = self._busy_ids[row_id] = anyio.Event()
        self._open_rows.add(done)
        try:
            yield
        finally:
            self._busy_ids.pop(row_id, None)
            self._open_rows.remove(done)
            done.set()


def row_record(
    task: Task[Any], row: Row, result: Record | None, error: VerifierError | None, used: Mapping[str, str]
) -> RowRecord:
    failure = row.error or (error if isinstance(error, CallFailed) else None)
    status: Status = "ok" if result else "error" if failure else "pending"
    return RowRecord(
        id=row.id,
        setup=task.setup,
        input=canonical_json(row.fields),
        status=status,
        result=result.model_dump_json() if result else None,
        error_code=failure.code if failure else None,
        error_message=failure.message if failure else None,
        used=used,
    )


def check_prices(budget: Mapping[str, int], unpriced: Iterable[str]) -> None:
    if "max_nanos" in budget and (name := next(iter(unpriced), None)):
        raise InputError(
            "price_unknown",
            f"--max-cost cannot be kept, because {name} has no known price. Give it in USD per million "
            f"tokens, as --price {name}=IN,OUT, or limit the run with --max-calls.",
        )


def _check_engine(writer: Writer, directory: Path, is_distributed: bool) -> None:
    """Two journals of one run could each spend the whole budget, and pay for the same answers."""
    was_distributed = writer.remote_run() is not None
    if was_distributed != is_distributed and (was_distributed or writer.has_attempts()):
        began = f"{directory} was begun {'with' if was_distributed else 'without'} --temporal."
        raise InputError(
            "engine_changed", f"{began} Go on in the same way, or in a new --out with --reuse {directory}."
        )


def _budget_in_force(
    writer: Writer, given: Mapping[str, int], models: Mapping[str, Model], settings: ModelSettings
) -> dict[str, int]:
    """A limit stays until a new value is given, and covers all that was ever spent here."""
    for name in writer.unpriced_models():
        if price := (models[name].dearest if name in models else settings.price_of(name)):
            writer.price_late(name, price)
    budget = writer.limits() | dict(given)
    check_prices(budget, [*(name for name in models if not models[name].dearest), *writer.unpriced_models()])
    writer.set_limits(given)
    return budget


def _scheduler(cap: int, budget: Mapping[str, int], charged: Charge) -> Scheduler:
    return Scheduler(
        cap, Account(cap, budget.get("max_calls", math.inf), budget.get("max_nanos", math.inf), charged)
    )
