"""The asynchronous client."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from functools import partial
from typing import Any, Self, Unpack

import anyio
from anyio.streams.memory import MemoryObjectSendStream

from committee.calls.errors import InputError, RunStopped
from committee.calls.usage import Usage
from committee.review.verdict import Verdict
from committee.scheduling.scheduler import Caller
from verifier.api.options import (
    CompareArguments,
    GradeArguments,
    LoopArguments,
    Models,
    Options,
    ScoreArguments,
    SelectArguments,
    TrackArguments,
    check_names,
)
from verifier.api.plan import host_settings, open_session, run_directory
from verifier.api.rows import Results, Rows, checked_rows, single_row
from verifier.api.tasks import Tasks
from verifier.api.tracker import AnyStep, Tracker
from verifier.batch.rows import Row, RowResult
from verifier.batch.session import Session
from verifier.scoring.results import Comparison, Mark, Progress, Selection
from verifier.steps.results import StepReview, VerifiedResult
from verifier.steps.turns import Reasoner, Solution, Supervisor
from verifier.tasks.task import Task
from verifier.tasks.values import decoded

Evidence = str | Sequence[AnyStep] | Mapping[str, Any]


class Verifier:
    """Judges under one cap and one budget. It starts on first use, and belongs to one event loop."""

    def __init__(self, model: Models | None = None, **options: Unpack[Options]) -> None:
        check_names(options, Options.__annotations__)
        given = {**options, "model": model} if model else options
        host, limits = host_settings(given, os.environ)
        self._tasks = Tasks(given, host)
        self._open = partial(
            open_session, self._tasks.all_judges(), self._tasks.models, limits, run_directory(given)
        )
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
        examiners = {"reference_solution": reference_solution, "grading_guidelines": grading_guidelines}
        task = self._tasks.named("review")
        verdict: Verdict = await self._judged(
            task, single_row(task, {"id": id, "problem": problem, "proof": proof, **examiners})
        )
        return verdict

    async def grade(self, problem: str | None, answer: Evidence, **arguments: Unpack[GradeArguments]) -> Mark:
        """Mark an answer or a run against `criteria`, on a `scale`. It needs no logprobs."""
        mark: Mark = await self._scored("grade", GradeArguments, arguments, problem=problem, answer=answer)
        return mark

    async def compare(
        self, problem: str | None, a: Evidence, b: Evidence, **arguments: Unpack[CompareArguments]
    ) -> Comparison:
        """Score two candidates side by side, each from 0 to 1."""
        pair: Comparison = await self._scored(
            "compare", CompareArguments, arguments, problem=problem, candidates=[a, b]
        )
        return pair

    async def select(
        self, problem: str | None, candidates: Sequence[Evidence], **arguments: Unpack[SelectArguments]
    ) -> Selection:
        """Find the best candidate by a pivot tournament. On an exact tie, `index` is None."""
        # A copy, since the caller's list may change before there is a winner.
        given = list(candidates) if isinstance(candidates, list | tuple) else decoded(candidates)
        found: Selection = await self._scored(
            "select", SelectArguments, arguments, problem=problem, candidates=given
        )
        return found if found.index is None else found.model_copy(update={"best": given[found.index]})

    async def track(
        self, problem: str | None, steps: Sequence[AnyStep], **arguments: Unpack[TrackArguments]
    ) -> Progress:
        """Score a finished run at checkpoints, in one call that sees all of it."""
        curve: Progress = await self._scored("track", TrackArguments, arguments, problem=problem, steps=steps)
        return curve

    def tracker(self, problem: str, **arguments: Unpack[ScoreArguments]) -> Tracker:
        """Score a run as it goes. No call sees a later step."""
        task, fields = self._task_for("tracker", ScoreArguments, arguments)
        return Tracker(task, {**fields, "problem": problem}, self._read, self._judged)

    async def review_step(
        self,
        problem: str,
        *,
        plan: str | Sequence[str],
        step: int,
        report: str,
        results: Sequence[str | VerifiedResult] = (),
        failures: Sequence[str] = (),
        id: str | int | None = None,
    ) -> StepReview:
        """Review a report on one step of a plan, counted from 1. `results` are those established so far."""
        task, known = self._tasks.named("step"), {"results": results, "failures": failures}
        row = single_row(
            task, {"id": id, "problem": problem, "plan": plan, "step": step, "report": report, **known}
        )
        review: StepReview = await self._judged(task, row)
        return review

    async def solve(
        self,
        problem: str,
        *,
        plan: str | Sequence[str],
        reasoner: Reasoner,
        supervisor: Supervisor | None = None,
        id: str | int | None = None,
        **limits: Unpack[LoopArguments],
    ) -> Solution:
        """Take a reasoner through a plan, reviewing each step. With a journal and an `id`, it resumes."""
        check_names(limits, LoopArguments.__annotations__)
        task = self._tasks.solving(reasoner, supervisor)
        row = single_row(task, {"id": id, "problem": problem, "plan": plan, "limits": limits})
        solution: Solution = await self._judged(task, row)
        return solution

    @asynccontextmanager
    async def batch(
        self, rows: Rows, *, task: str = "review"
    ) -> AsyncIterator[AsyncIterator[RowResult[Any]]]:
        """Judge mappings, or the rows of a file, and give one result for each as it finishes.

        Leaving the block cancels what is unfinished. A list or a file is checked whole before the first
        call. An iterator is read as slots need it, and a bad row in it is raised after the rows before it.
        """
        named = self._tasks.named(task)
        failures: list[Exception] = []
        send, receive = anyio.create_memory_object_stream[RowResult[Any]]()
        raised: Exception | None = None
        with send, receive, ExitStack() as stack:
            checked = checked_rows(named, rows, failures, stack)
            await self._started()
            async with anyio.create_task_group() as group:
                group.start_soon(self._judge_all, named, checked, send, failures)
                try:
                    yield Results(receive, failures)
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
                    self._session = await self._open(stack)
                    stack.push_async_exit(self._tasks.runner)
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

    def _task_for(
        self, name: str, known: type, arguments: Mapping[str, Any]
    ) -> tuple[Task[Any], dict[str, Any]]:
        """The task, and the arguments that are fields of its row."""
        check_names(arguments, known.__annotations__)
        fields = {key: value for key, value in arguments.items() if value is not None}
        of_task = {key: fields.pop(key) for key in ("mode", "overflow", "secrets") if key in fields}
        return self._tasks.named(name, **of_task), fields

    async def _scored(self, name: str, known: type, arguments: Mapping[str, Any], **evidence: object) -> Any:
        task, fields = self._task_for(name, known, arguments)
        return await self._judged(task, await self._read(task, fields | evidence))

    async def _read(self, task: Task[Any], record: Mapping[str, Any]) -> Row:
        if self._tasks.may_fetch:  # which blocks
            return await anyio.to_thread.run_sync(single_row, task, record, abandon_on_cancel=True)
        return single_row(task, record)

    async def _judged(self, task: Task[Any], row: Row) -> Any:
        async with self._working(own_lane=False) as (session, caller):
            judged = await session.evaluate(task, row, caller)
        if judged.error:
            raise judged.error
        return judged.result

    async def _judge_all(
        self,
        task: Task[Any],
        rows: Iterable[Row] | AsyncIterator[Row],
        send: MemoryObjectSendStream[RowResult[Any]],
        failures: list[Exception],
    ) -> None:
        with send:
            try:
                async with self._working(own_lane=True) as (session, caller):
                    await session.evaluate_all(task, rows, caller, send.send)
            except RunStopped as stop:
                failures.append(stop)


def closed_error() -> RunStopped:
    return RunStopped("closed", "This Verifier has been closed. Make a new one.")
