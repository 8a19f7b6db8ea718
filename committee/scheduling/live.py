"""The `Run` that calls judges: reuse, reserve, send, commit, and only then act."""

import json
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import anyio

from committee.calls.allowance import Allowance
from committee.calls.call import Call
from committee.calls.errors import CallFailed, InvalidReply, RunStopped
from committee.calls.model import Bookmark, Fault, Model, Remedy, Reply, Request, token_bound
from committee.calls.money import FREE, Charge
from committee.calls.text import canonical_json, digest, packaged_prompt
from committee.calls.usage import Outcome, Tab, Tally, Usage
from committee.journal.interface import Attempt, History, Journal
from committee.scheduling.attempt import ABANDONED, NEVER_SENT, Answer, Meter, judge_response, send
from committee.scheduling.branches import all_branches, frontier
from committee.scheduling.dispatcher import Ticket
from committee.scheduling.limits import Account
from committee.scheduling.retries import RATE_LIMIT_PATIENCE, Attempts, Health
from committee.scheduling.scheduler import Caller, Scheduler

T = TypeVar("T")
log = logging.getLogger(__name__)

_DISCARD_SECONDS = 10


@dataclass(slots=True)
class Engine:
    """What all rows share."""

    scheduler: Scheduler
    journal: Journal
    models: Mapping[str, Model]
    spent: Tally = field(default_factory=Tally)
    health: defaultdict[str, Health] = field(default_factory=lambda: defaultdict(Health))


class LiveRun:
    """One row's calls. `used` ends up naming the stored reply behind each of them."""

    def __init__(
        self, engine: Engine, caller: Caller, row_id: str, *, most_calls: int, tab: Tab | None = None
    ) -> None:
        self._engine = engine
        self._caller = caller
        self._row = engine.scheduler.open_row()
        self._history = History(row_id)
        self._calls_to_come = most_calls
        self._tab = tab or Tab()
        self._tab.most_calls = most_calls
        self._names: set[str] = set()
        self._caps: dict[Allowance, Account] = {}
        self.used: dict[str, str] = {}

    @property
    def usage(self) -> Usage:
        """All that the row has ever cost."""
        return self._history.spent.usage()

    @property
    def history(self) -> History:
        return self._history

    def count_reused(self, used: Mapping[str, str]) -> None:
        """For a result that was derived from the history without this run."""
        self._tab.reused += len(used.items() & self._history.replies.keys())

    async def execute(self, protocol: Callable[[], Awaitable[T]]) -> T:
        """Run the row's protocol, which is to make its calls through this object."""
        outer = frontier.set(())
        try:
            self._history = await self._engine.journal.history(self._history.row_id)
            return await protocol()
        finally:
            frontier.reset(outer)
            self._engine.scheduler.close_row(self._caller, self._row)

    async def ask(self, name: str, call: Call[T]) -> T:
        self._take(name)
        self._calls_to_come = max(0, self._calls_to_come - 1)
        model = self._engine.models[call.judge.model]
        try:
            key = self._history.key_of(name, call, model)
            value = await self._answer(name, key, call, model)
        except CallFailed as failure:
            self._history.failures[name] = (failure.code, failure.message)
            raise
        except RunStopped as stop:
            if self._caller.refusal(self._row) is None:
                self._engine.scheduler.stop(self._caller, stop)
            raise
        self.used[name] = key
        frontier.set((name,))
        return value

    async def once(self, name: str, inputs: object, fetch: Callable[[], Awaitable[Any]]) -> Any:
        self._take(name)
        key = digest(inputs)
        if (stored := self._history.facts.get((name, key))) is None:
            stored = canonical_json(await self._fetched(fetch))
            await self._engine.journal.remember(self._history.row_id, name, key, stored)
        self.used[name] = key
        frontier.set((name,))
        return json.loads(stored)  # also the first time, so that a resume sees the very same value

    async def all(self, branches: Iterable[Awaitable[T]]) -> list[T]:
        return await all_branches(branches)

    async def _fetched(self, fetch: Callable[[], Awaitable[T]]) -> T:
        """Unlike a call, a fetch is not paid for, so a stop does not wait for it."""
        scheduler, caller = self._engine.scheduler, self._caller
        if not caller.stopped:
            try:
                with scheduler.until_stopped(caller):
                    return await fetch()
            except RunStopped as stop:
                scheduler.stop(caller, stop)
        raise caller.refusal(self._row) or AssertionError("only a stop ends a fetch early")

    def _take(self, name: str) -> None:
        assert name not in self._names, f"a protocol used the name {name!r} twice in one row"
        self._names.add(name)

    async def _answer(self, name: str, key: str, call: Call[T], model: Model) -> T:
        try:
            value = self._history.answer(name, key, call)
            self._tab.reused += 1
        except LookupError:
            value = await self._obtain(name, key, call, model)
            self._tab.obtained += 1
        return value

    async def _obtain(self, name: str, key: str, call: Call[T], model: Model) -> T:
        if name in self._history.failures:
            raise CallFailed(*self._history.failures[name])
        attempts = Attempts(name, call.judge.max_attempts)
        broken_rule = self._history.broken_rules.get((name, key))
        while True:
            prompt = call.prompt
            if broken_rule:
                prompt = prompt.followed_by(packaged_prompt(__package__, "reask.md", rule=broken_rule))
            request = model.request(call, prompt)
            attempt = self._bookmarked_attempt if call.judge.long_running else self._attempt
            result = await attempt(name, key, call, model, request)
            if isinstance(result, Answer):
                value: T = result.value
                return value
            if isinstance(result, InvalidReply):
                attempts.use(result.code, result.message)
                broken_rule = result.message
            elif call.if_refused and result.code in call.if_refused:
                return call.if_refused[result.code]
            else:
                health = self._engine.health[model.endpoint]
                pause = attempts.pause_after(result, health, anyio.current_time())
                if health.is_news(result.code):
                    log.info("Trying again. %s", result.message)
                await self._back_off(pause, call.allowance if result.billed else None)

    async def _back_off(self, seconds: float, charged: Allowance | None) -> None:
        if charged:
            charged.hold_clock(anyio.current_time())
        try:
            await self._engine.scheduler.back_off(self._caller, seconds)
        finally:
            if charged:
                charged.release_clock(anyio.current_time())

    async def _bookmarked_attempt(
        self, name: str, key: str, call: Call[T], model: Model, request: Request
    ) -> Answer | InvalidReply | Fault:
        """A stop leaves the provider at work, and the next start collects the reply."""
        fact = (f"{name} in the background", digest([key, request.prompt.user[-1].digest]))

        async def save(reply_id: str | None) -> None:
            self._history.facts[fact] = canonical_json(reply_id)
            await self._engine.journal.remember(self._history.row_id, *fact, canonical_json(reply_id))

        bookmark = Bookmark(json.loads(self._history.facts.get(fact, "null")), save)
        result = await self._attempt(name, key, call, model, replace(request, bookmark=bookmark))
        if bookmark.discard and not (isinstance(result, Fault) and result.remedy is Remedy.STOP_RUN):
            await save(None)
            with anyio.move_on_after(_DISCARD_SECONDS):
                await bookmark.discard()
        return result

    def _accounts(self, allowance: Allowance | None) -> tuple[Account, ...]:
        if not allowance or not allowance.cap:
            return self._caller.accounts
        return (*self._caller.accounts, self._caps.setdefault(allowance, Account(allowance.cap)))

    async def _attempt(
        self, name: str, key: str, call: Call[T], model: Model, request: Request
    ) -> Answer | InvalidReply | Fault:
        """Reserve, send and settle in one slot.

        The slot goes on as the outcome is queued. The next call sends nothing until its own reservation is
        committed, and that is behind this outcome, so one commit serves both.
        """
        scheduler, journal, caller = self._engine.scheduler, self._engine.journal, self._caller
        bound = token_bound(request)
        reserved = model.dearest.worst(bound) if model.dearest else None
        ticket = Ticket(
            caller.lane, self._row, scheduler.endpoint(model), self._accounts(call.allowance),
            Charge(1, reserved or 0), self._calls_to_come,
        )  # fmt: skip
        await scheduler.acquire(caller, ticket)
        attempt = Attempt(
            self._history.row_id, name, key, model.name, request, bound, reserved, frontier.get(), time.time()
        )
        # `outcome` always says what is true if this is cancelled at the next await.
        outcome, overloaded, meter = NEVER_SENT, False, None
        try:
            # Among workers this waits for a slot, which the meter must not count.
            await journal.reserve(attempt)
            meter = Meter(call.allowance, attempt) if call.allowance else None
            if caller.stopped:
                raise type(caller.stopped)(caller.stopped.code, caller.stopped.message)
            outcome = ABANDONED
            response = await send(model, request, meter)
            result, outcome = judge_response(response, call, model)
            overloaded = self._heed(response, model, ticket)
        except RunStopped as stop:
            scheduler.stop(caller, stop)  # before the slot goes to another call
            raise
        finally:
            outcome = meter.end(outcome) if meter else outcome
            for tally in (self._tab.spent, self._history.spent, self._engine.spent, *caller.tallies):
                tally.count(outcome, reserved)
            scheduler.settle(ticket, _charge(outcome, ticket), pushed_back=overloaded)
            committed = journal.settle(attempt, outcome, time.time())
        try:
            await committed
        except RunStopped as stop:
            scheduler.stop(caller, stop)
            raise
        if log.isEnabledFor(logging.DEBUG):
            context = {"row": attempt.row_id, "call": name, "code": outcome.code, "reason": outcome.message}
            log.debug(outcome.ending, extra=context)
        return result

    def _heed(self, response: Reply | Fault, model: Model, ticket: Ticket) -> bool:
        """Act at once on what a response says about the endpoint. Returns whether it is overloaded."""
        engine = self._engine
        if isinstance(response, Reply) or response.remedy not in (Remedy.WAIT, Remedy.RECONNECT):
            engine.health[model.endpoint].answered()
        if isinstance(response, Reply):
            return False
        if response.remedy is Remedy.STOP_RUN:
            engine.scheduler.stop(self._caller, RunStopped(response.code, response.message))
        elif response.retry_after:
            engine.scheduler.pause(ticket.endpoint, min(response.retry_after, RATE_LIMIT_PATIENCE))
        return response.overloaded


def _charge(outcome: Outcome, ticket: Ticket) -> Charge:
    if outcome.ending == "unbilled":
        return FREE
    return ticket.reservation if outcome.cost is None else Charge(1, outcome.cost)
