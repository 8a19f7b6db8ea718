"""The asynchronous client."""

import asyncio
import itertools
import os
import uuid
from collections.abc import AsyncIterable, AsyncIterator, Collection, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, Self, Unpack

import anyio
from anyio.streams.memory import MemoryObjectSendStream

from committee.calls.errors import InputError, RunStopped
from committee.calls.usage import Usage
from committee.providers.function import JudgeFunction
from committee.review.verdict import Verdict
from committee.scheduling.scheduler import Caller
from verifier.api.options import Options
from verifier.api.plan import make_plan
from verifier.batch.reading.columns import RowMaker
from verifier.batch.reading.staging import InputOptions, staged_rows
from verifier.batch.rows import Row, RowResult
from verifier.batch.session import Session

Rows = Iterable[Mapping[str, Any]] | AsyncIterable[Mapping[str, Any]] | str | Path


class Verifier:
    """Judges under one cap and one budget. It starts on first use, and belongs to one event loop."""

    def __init__(self, model: str | JudgeFunction | None = None, **options: Unpack[Options]) -> None:
        self._plan = make_plan({**options, "model": model} if model else options, os.environ)
        self._resources = AsyncExitStack()
        self._session: Session | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._opening_or_closing = asyncio.Lock()
        self._closed = False
        self._at_work: set[Caller] = set()

    async def __aenter__(self) -> Self:
        await self._started()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    @property
    def usage(self) -> Usage:
        """All that counts against the budget: with a journal, earlier starts too."""
        return self._session.engine.spent.usage() if self._session else Usage()

    async def review(
        self,
        problem: str,
        proof: str,
        *,
        reference_solution: str | None = None,
        grading_guidelines: str | None = None,
        id: str | int | None = None,
    ) -> Verdict:
        """Put a proof before the committee. Raises a `VerifierError` if there is no verdict.

        With a journal, the same `id` and content reuse stored answers. Without `id` it is a fresh sample.
        """
        record = {
            "id": uuid.uuid4().hex if id is None else id,
            "problem": problem,
            "proof": proof,
            "reference_solution": reference_solution,
            "grading_guidelines": grading_guidelines,
        }
        row = RowMaker(self._plan.task, {}).make(record, "review(), row", 0)
        async with self._working(own_lane=False) as (session, caller):
            judged = await session.evaluate(self._plan.task, row, caller)
        if judged.error:
            raise judged.error
        assert judged.result
        return judged.result

    @asynccontextmanager
    async def batch(
        self, rows: Rows, *, task: str = "review"
    ) -> AsyncIterator[AsyncIterator[RowResult[Verdict]]]:
        """Judge mappings, or the rows of a file, and give one result for each as it finishes.

        Leaving the block cancels what is unfinished. A list or a file is checked whole before the first
        call. An iterator is read as slots need it, and a bad row in it is raised after the rows before it.
        """
        if task != self._plan.task.name:
            advice = "Use 'review'. For a challenge, use `verifier.phases` or the batch command."
            raise InputError("unknown_task", f"A Verifier has no task {task!r}. {advice}")
        failures: list[Exception] = []
        send, receive = anyio.create_memory_object_stream[RowResult[Verdict]]()
        raised: Exception | None = None
        with send, receive, ExitStack() as stack:
            checked = self._checked(rows, failures, stack)
            await self._started()
            async with anyio.create_task_group() as group:
                group.start_soon(self._judge_all, checked, send, failures)
                try:
                    yield _Results(receive, failures)
                except Exception as error:
                    raised = error  # raised below, where the task group cannot wrap it
                group.cancel_scope.cancel()
        if raised:
            raise raised

    async def aclose(self) -> None:
        """Send nothing more, keep the replies still on their way, and let go of everything."""
        self._closed = True
        try:
            if self._session:
                for caller in self._at_work:
                    self._session.engine.scheduler.stop(caller, closed_error())
                await self._session.idle()
        finally:
            with anyio.CancelScope(shield=True):
                async with self._opening_or_closing:
                    await self._resources.aclose()

    async def _started(self) -> Session:
        loop = asyncio.get_running_loop()
        self._loop = self._loop or loop
        if loop is not self._loop:
            message = (
                "This Verifier belongs to another event loop. Make one for each loop, or use SyncVerifier."
            )
            raise InputError("wrong_event_loop", message)
        if self._session is None:
            async with self._opening_or_closing, AsyncExitStack() as stack:
                if self._session is None and not self._closed:
                    self._session = await self._plan.open(stack)
                    self._resources = stack.pop_all()
        if self._closed or self._session is None:
            raise closed_error()
        return self._session

    @asynccontextmanager
    async def _working(self, *, own_lane: bool) -> AsyncIterator[tuple[Session, Caller]]:
        session = await self._started()
        caller = session.engine.scheduler.caller(own_lane=own_lane)
        self._at_work.add(caller)
        try:
            yield session, caller
        finally:
            self._at_work.remove(caller)

    def _checked(
        self, rows: Rows, failures: list[Exception], stack: ExitStack
    ) -> Iterable[Row] | AsyncIterator[Row]:
        task = self._plan.task
        if isinstance(rows, str | Path):
            return stack.enter_context(staged_rows(task, InputOptions(Path(rows))))
        maker = RowMaker(task, {})
        if isinstance(rows, AsyncIterable):
            return _Arriving(maker, aiter(rows), failures)
        made = (_made(maker, record, index) for index, record in enumerate(rows))
        return list(made) if isinstance(rows, Collection) else _until_failure(made, failures)

    async def _judge_all(
        self,
        rows: Iterable[Row] | AsyncIterator[Row],
        send: MemoryObjectSendStream[RowResult[Verdict]],
        failures: list[Exception],
    ) -> None:
        with send:
            try:
                async with self._working(own_lane=True) as (session, caller):
                    await session.evaluate_all(self._plan.task, rows, caller, send.send)
            except RunStopped as stop:
                failures.append(stop)


class _Results:
    """A class and not a generator, so that breaking out of the loop leaves nothing to finalize."""

    def __init__(self, results: AsyncIterator[RowResult[Verdict]], failures: list[Exception]) -> None:
        self._results, self._failures = results, failures

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> RowResult[Verdict]:
        if result := await anext(self._results, None):
            return result
        raise self._failures[0] if self._failures else StopAsyncIteration


class _Arriving:
    """Rows from an async source. As in `_until_failure`, a bad one ends them and cancels nothing."""

    def __init__(self, maker: RowMaker, records: AsyncIterator[object], failures: list[Exception]) -> None:
        self._maker, self._records, self._failures = maker, records, failures
        self._indexes = itertools.count()
        self._ended = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Row:
        try:
            if not self._ended:
                return _made(self._maker, await anext(self._records), next(self._indexes))
        except StopAsyncIteration:
            pass
        except Exception as error:
            self._failures.append(error)
        self._ended = True
        raise StopAsyncIteration


def _made(maker: RowMaker, record: object, index: int) -> Row:
    if not isinstance(record, Mapping) or not all(isinstance(key, str) for key in record):
        raise InputError(
            "invalid_row", f"row {index}: this is a {type(record).__name__}. Give a dict of fields."
        )
    return maker.make(record, "row", index)


def _until_failure(rows: Iterator[Row], failures: list[Exception]) -> Iterator[Row]:
    """Rows that are being judged are paid for, so a bad one after them must not cancel them."""
    try:
        yield from rows
    except Exception as error:
        failures.append(error)


def closed_error() -> RunStopped:
    return RunStopped("closed", "This Verifier has been closed. Make a new one.")
