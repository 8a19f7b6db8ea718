"""The `Run` that calls judges: reuse, reserve, send, commit, and only then act."""

import json
import logging
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import anyio

from committee.calls.allowance import Allowance
from committee.calls.call import Call
from committee.calls.errors import CallFailed, InvalidReply, ModelDown, RunStopped
from committee.calls.model import Bookmark, Fault, Model, Remedy, Reply, Request, token_bound
from committee.calls.money import FREE, Charge
from committee.calls.text import canonical_json, digest, packaged_prompt
from committee.calls.usage import Outcome, Tab, Tally, Usage
from committee.journal.interface import Attempt, History, Journal, Peers
from committee.scheduling.attempt import ABANDONED, NEVER_SENT, Answer, Meter, judge_response, send
from committee.scheduling.branches import all_branches, frontier, is_dispensable
from committee.scheduling.circuit import EVIDENCE_OF_OUTAGE, FAILED_ALONE, UNAVAILABLE, Circuit, Stamp
from committee.scheduling.dispatcher import State, Ticket
from committee.scheduling.limits import Account
from committee.scheduling.retries import Attempts, Health, doubled_pause
from committee.scheduling.scheduler import Caller, Scheduler
from committee.scheduling.warming import CacheWrite, CacheWrites, is_worth_waiting_for

T = TypeVar("T")
_Result = Answer | InvalidReply | Fault | None  # None if nothing was sent
log = logging.getLogger(__name__)

_DISCARD_SECONDS = 10
_TOO_LONG = ("context_length_exceeded", "prompt_cut", "provider_request_too_large")
_is_in_a_row: ContextVar[bool] = ContextVar("is_in_a_row", default=False)  # as a user's reasoner is


@dataclass(slots=True)
class Engine:
    """What all rows share."""

    scheduler: Scheduler
    journal: Journal
    models: Mapping[str, Model]
    spent: Tally = field(default_factory=Tally)
    health: defaultdict[str, Health] = field(default_factory=lambda: defaultdict(Health))
    peers: Peers | None = None
    cache_writes: CacheWrites = field(default_factory=CacheWrites)


@dataclass(slots=True)
class _Pending:
    """A call that has no answer yet, and how its attempts have gone."""

    name: str
    key: str
    call: Call[Any]
    model: Model
    circuit: Circuit
    attempts: Attempts
    first_failure: Stamp | None = None  # of those that an outage would explain
    in_doubt: list[int] = field(default_factory=list)  # when each used an attempt that may be given back
    cache_write: CacheWrite | None = None  # which calls of other rows wait for
    is_unusable: bool = False

    def give_back_attempts(self) -> None:
        kept = [sent for sent in self.in_doubt if not self.circuit.excuses(sent)]
        self.attempts.used -= len(self.in_doubt) - len(kept)
        self.in_doubt = kept
        if self.first_failure and self.circuit.explains(self.first_failure):
            self.first_failure = None


class LiveRun:
    """One row's calls. `used` ends up naming the stored reply behind each of them."""

    def __init__(
        self,
        engine: Engine,
        caller: Caller,
        row_id: str,
        *,
        calls: int,
        task: str = "",
        tab: Tab | None = None,
    ) -> None:
        """The budget plans with `calls`, until other rows of `task` have shown how many are made."""
        self._engine = engine
        self._caller = caller
        self._row = engine.scheduler.open_row(task, calls)
        self._row.is_nested = _is_in_a_row.get()
        self._history = History(row_id)
        self._tab = tab or Tab()
        self._names: set[str] = set()
        self._answers: dict[str, tuple[str, Any]] = {}  # by name: the key and the value
        self._skipped: list[Circuit] = []
        self._patience = 0  # of dispensable calls, as the scheduler counts it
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
        outer, nested, is_finished = frontier.set(()), _is_in_a_row.set(True), False
        try:
            self._history = await self._engine.journal.history(self._history.row_id)
            while True:
                try:
                    result, is_finished = await protocol(), True
                    break
                except ModelDown:
                    self._start_over()
            for circuit in self._skipped:
                self._caller.skipped[circuit.name] += 1
            return result
        finally:
            frontier.reset(outer)
            _is_in_a_row.reset(nested)
            self._engine.scheduler.close_row(self._caller, self._row, is_finished=is_finished)

    async def ask(self, name: str, call: Call[T]) -> T:
        self._take(name)
        model = self._engine.models[call.judge.model]
        try:
            if name not in self._answers:
                key = self._history.key_of(name, call, model)
                self._answers[name] = key, await self._answer(name, key, call, model)
        except CallFailed as failure:
            self._history.failures[name] = (failure.code, failure.message)
            raise
        except RunStopped as stop:
            if not isinstance(stop, ModelDown) and self._caller.refusal(self._row.number) is None:
                self._engine.scheduler.stop(self._caller, stop)
            raise
        value: T
        self.used[name], value = self._answers[name]
        frontier.set((name,))
        return value

    async def once(self, name: str, inputs: object, fetch: Callable[[], Awaitable[Any]]) -> Any:
        self._take(name)
        key = digest(inputs)
        if (stored := self._history.facts.get((name, key))) is None:
            stored = self._history.facts[name, key] = canonical_json(await self._fetched(fetch))
            await self._engine.journal.remember(self._history.row_id, name, key, stored)
        self.used[name] = key
        frontier.set((name,))
        return json.loads(stored)  # also the first time, so that a resume sees the very same value

    async def all(self, branches: Iterable[Awaitable[T]]) -> list[T]:
        return await all_branches(branches)

    def _start_over(self) -> None:
        """The row needs a call that it skipped. It waits for one of those models, or is left pending."""
        caller = self._caller
        awaited = [circuit for circuit in self._skipped if not caller.reason_to_give_up(circuit)]
        if not awaited and (reason := caller.reason_to_give_up(self._skipped[0])):
            caller.left_pending = reason
            raise RunStopped(reason.code, reason.message) from None
        self._patience = self._engine.scheduler.recoveries + all(circuit.is_down for circuit in awaited)
        self._names, self._skipped, self.used = set(), [], {}
        frontier.set(())

    async def _fetched(self, fetch: Callable[[], Awaitable[T]]) -> T:
        """Unlike a call, a fetch is not paid for, so a stop does not wait for it."""
        scheduler, caller = self._engine.scheduler, self._caller
        if not caller.stopped:
            try:
                with scheduler.until_stopped(caller):
                    return await fetch()
            except RunStopped as stop:
                scheduler.stop(caller, stop)
        raise caller.refusal(self._row.number) or AssertionError("only a stop ends a fetch early")

    def _take(self, name: str) -> None:
        assert name not in self._names, f"a protocol used the name {name!r} twice in one row"
        self._names.add(name)

    async def _answer(self, name: str, key: str, call: Call[T], model: Model) -> T:
        try:
            value = self._history.answer(name, key, call)
            self._tab.reused += 1
            self._row.calls_made += 1
        except LookupError:
            value = await self._obtain(name, key, call, model)
            self._tab.obtained += 1
        return value

    async def _obtain(self, name: str, key: str, call: Call[T], model: Model) -> T:
        if name in self._history.failures:
            raise CallFailed(*self._history.failures[name])
        circuit = self._engine.scheduler.circuit(model)
        pending = _Pending(name, key, call, model, circuit, Attempts(name, call.judge.max_attempts))
        if (_failed_alone(name), key) in self._history.facts:
            pending.first_failure = FAILED_ALONE
        if not is_worth_waiting_for(model, call.prompt):
            return await self._until_answered(pending, call)
        caller, row = self._caller, self._row.number
        with self._engine.cache_writes.join(caller.lane, row, model, call.prompt) as (write, is_own):
            if is_own:
                pending.cache_write = write
            elif write.row <= row:
                with self._engine.scheduler.until_stopped(caller):
                    await write.wait(lambda: circuit.is_down or bool(caller.refusal(row)))
            return await self._until_answered(pending, call)

    async def _until_answered(self, pending: _Pending, call: Call[T]) -> T:
        model, circuit = pending.model, pending.circuit
        broken_rule = self._history.broken_rules.get((pending.name, pending.key))
        while True:
            prompt = call.prompt
            if broken_rule:
                prompt = prompt.followed_by(packaged_prompt(__package__, "reask.md", rule=broken_rule))
            attempt = self._bookmarked_attempt if call.judge.long_running else self._attempt
            result = await attempt(pending, model.request(call, prompt))
            if isinstance(result, Answer):
                value: T = result.value
                return value
            if pending.is_unusable and (peers := self._engine.peers) and not circuit.has_been_usable:
                by_row = await peers.report_unusable(circuit.name, self._history.row_id, pending.name)
                self._engine.scheduler.heed_unusable(self._caller, circuit, by_row)
            if isinstance(result, InvalidReply):
                pending.attempts.use(result.code, result.message)
                broken_rule = result.message
            elif result and call.if_refused and result.code in call.if_refused:
                return call.if_refused[result.code]
            elif result and circuit.may_be_outage(result):
                await self._outlast(pending, result)
            elif result:
                await self._retry(pending, result)

    async def _outlast(self, pending: _Pending, fault: Fault) -> None:
        """An outage uses no attempt. The call then waits in the queue, which the circuit holds back."""
        circuit, first = pending.circuit, pending.first_failure
        assert first
        sent, watch = circuit.sent, partial(self._engine.scheduler.watch, self._caller, circuit)
        if self._engine.peers and await self._peers_excuse(self._engine.peers, pending, fault, sent):
            return
        if circuit.is_down:
            return
        is_own_fault = pending.attempts.used > 0 and circuit.has_answered_after(first.number)
        if pending.attempts.is_last and not is_own_fault:  # the calls in flight will tell
            await watch(
                lambda: circuit.excuses(sent) or circuit.has_answered_after(sent) or not circuit.in_flight
            )
            if circuit.excuses(sent) or self._caller.stopped:
                return
        if pending.attempts.is_last and circuit.has_answered_since(first):
            # Or a resume with only such rows left would take them for an outage.
            await self._engine.journal.remember(
                self._history.row_id, _failed_alone(pending.name), pending.key, "true"
            )
        if not is_own_fault:
            pending.in_doubt.append(sent)
        await self._retry(pending, fault)
        if pending.attempts.is_last and fault.status in UNAVAILABLE:
            # A row that is alone has no other to show an outage, so its last attempt outwaits a short one.
            with anyio.move_on_after(doubled_pause(10)):
                await watch(lambda: circuit.excuses(sent) or circuit.has_answered_since(first))

    async def _peers_excuse(self, peers: Peers, pending: _Pending, fault: Fault, sent: int) -> bool:
        """Whether the failure is to use no attempt, going by those of all workers."""
        scheduler, circuit = self._engine.scheduler, pending.circuit
        was_down, is_evidence = circuit.is_down, self._row.number in circuit.failing_rows
        wanted = EVIDENCE_OF_OUTAGE if is_evidence and pending.attempts.is_last and not was_down else 0
        with scheduler.until_stopped(self._caller):
            news = await peers.news(
                circuit.name, self._history.row_id, pending.name, wait_for_evidence=wanted
            )
            scheduler.heed_peers(circuit, fault, news)
        return was_down or circuit.excuses(sent) or bool(self._caller.stopped)

    async def _retry(self, pending: _Pending, fault: Fault) -> None:
        health = self._engine.health[pending.model.endpoint]
        pause = pending.attempts.pause_after(fault, health, anyio.current_time())
        if health.is_news(fault.code):
            log.info("Trying again. %s", fault.message)
        await self._back_off(pause, pending.call.allowance if fault.remedy is Remedy.RETRY else None)

    async def _back_off(self, seconds: float, charged: Allowance | None) -> None:
        if charged:
            charged.hold_clock(anyio.current_time())
        try:
            await self._engine.scheduler.back_off(self._caller, seconds)
        finally:
            if charged:
                charged.release_clock(anyio.current_time())

    async def _bookmarked_attempt(self, pending: _Pending, request: Request) -> _Result:
        """A stop leaves the provider at work, and the next start collects the reply."""
        fact = (f"{pending.name} in the background", digest([pending.key, request.prompt.user[-1].digest]))

        async def save(reply_id: str | None) -> None:
            self._history.facts[fact] = canonical_json(reply_id)
            await self._engine.journal.remember(self._history.row_id, *fact, canonical_json(reply_id))

        bookmark = Bookmark(json.loads(self._history.facts.get(fact, "null")), save)
        result = await self._attempt(pending, replace(request, bookmark=bookmark))
        if bookmark.discard and not (isinstance(result, Fault) and result.remedy is Remedy.STOP_RUN):
            await save(None)
            with anyio.move_on_after(_DISCARD_SECONDS):
                await bookmark.discard()
        return result

    def _accounts(self, allowance: Allowance | None) -> tuple[Account, ...]:
        if not allowance or not allowance.cap:
            return self._caller.accounts
        return (*self._caller.accounts, self._caps.setdefault(allowance, Account(allowance.cap)))

    async def _slot(self, pending: _Pending, reserved: int | None) -> Ticket:
        caller, circuit = self._caller, pending.circuit
        ticket = Ticket(
            caller.lane, self._row, circuit, self._accounts(pending.call.allowance),
            Charge(1, reserved or 0), has_failed=pending.first_failure is not None,
        )  # fmt: skip
        may_skip = is_dispensable.get()
        while not await self._engine.scheduler.acquire(
            caller, ticket, self._patience if may_skip else math.inf
        ):
            reason = caller.reason_to_give_up(circuit)
            if may_skip and (why := reason or circuit.last_fault):
                self._skipped.append(circuit)
                raise ModelDown(why.code, why.message)
            if reason:
                caller.left_pending = reason
                raise RunStopped(reason.code, reason.message)
            ticket = replace(ticket, state=State.WAITING)  # the model came back in that very moment
        return ticket

    async def _attempt(self, pending: _Pending, request: Request) -> _Result:
        """Reserve, send and settle in one slot.

        The slot goes on as the outcome is queued. The next call sends nothing until its own reservation is
        committed, and that is behind this outcome, so one commit serves both.
        """
        scheduler, journal, caller = self._engine.scheduler, self._engine.journal, self._caller
        name, call, model, circuit = pending.name, pending.call, pending.model, pending.circuit
        bound = token_bound(request)
        reserved = model.dearest.worst(bound) if model.dearest else None
        ticket = await self._slot(pending, reserved)
        attempt = Attempt(
            self._history.row_id, name, pending.key, model.name, request, bound, reserved, frontier.get(),
            time.time(),
        )  # fmt: skip
        # `outcome` always says what is true if this is cancelled at the next await.
        outcome, meter = NEVER_SENT, None
        result: _Result = None
        try:
            # Among workers this waits for a slot, which the meter must not count.
            await journal.reserve(attempt)
            meter = Meter(call.allowance, attempt) if call.allowance else None
            if caller.stopped:
                raise type(caller.stopped)(caller.stopped.code, caller.stopped.message)
            if ticket.is_probe or not (circuit.is_down or circuit.is_on_hold):
                outcome, sent = ABANDONED, circuit.stamp(anyio.current_time())
                if pending.cache_write:
                    pending.cache_write.sent_at = anyio.current_time()
                response = await send(model, request, meter)
                result, outcome = judge_response(response, call, model)
                self._heed(pending, ticket, sent, response, result)
                if (
                    (peers := self._engine.peers)
                    and isinstance(result, Fault)
                    and circuit.may_be_outage(result)
                ):
                    # While the attempt is still open, so that a worker that waits for it finds the report.
                    weight = circuit.failing_rows.get(self._row.number, 0)
                    await peers.report_failure(circuit.name, attempt.row_id, name, weight)
        except RunStopped as stop:
            scheduler.stop(caller, stop)  # before the slot goes to another call
            raise
        finally:
            fault = result if isinstance(result, Fault) else None
            if meter:
                outcome = meter.end(
                    outcome, is_outage=bool(circuit.is_down and fault and circuit.may_be_outage(fault))
                )
            for tally in (self._tab.spent, self._history.spent, self._engine.spent, *caller.tallies):
                tally.count(outcome, reserved)
            scheduler.settle(
                caller, ticket, _charge(outcome, ticket), is_confirmed=outcome.cost is not None,
                is_answer=isinstance(result, Answer), pushed_back=bool(fault and fault.overloaded),
            )  # fmt: skip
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

    def _heed(
        self, pending: _Pending, ticket: Ticket, sent: Stamp, response: Reply | Fault, result: _Result
    ) -> None:
        """Act on what a response says about the model, before its slot goes to another call."""
        engine = self._engine
        if pending.first_failure:
            pending.give_back_attempts()
        if isinstance(response, Fault) and pending.circuit.may_be_outage(response):
            pending.first_failure = pending.first_failure or sent
        elif isinstance(result, InvalidReply | Fault) and self._is_unusable(pending, result):
            engine.scheduler.note_unusable(ticket, result)
            pending.is_unusable = True
        engine.scheduler.heed(ticket, response, sent, pending.first_failure or sent)
        if isinstance(response, Reply) or response.remedy is not Remedy.WAIT:
            engine.health[pending.model.endpoint].answered()
        if isinstance(response, Fault) and response.remedy is Remedy.STOP_RUN:
            engine.scheduler.stop(self._caller, RunStopped(response.code, response.message))

    def _is_unusable(self, pending: _Pending, result: InvalidReply | Fault) -> bool:
        """Whether the call ends here, in a way that speaks against the model and not against the row.

        One that ended so in an earlier start does not, or hard rows at the top would stop every resume.
        """
        question, history = (pending.name, pending.key), self._history
        if question in history.broken_rules or history.faults.get(question) == result.code:
            return False
        if isinstance(result, InvalidReply) or result.remedy is Remedy.RETRY:
            return pending.attempts.is_last
        has_a_way_round = result.code in (pending.call.if_refused or ())
        return result.remedy is Remedy.FAIL_CALL and not has_a_way_round and result.code not in _TOO_LONG


def _failed_alone(name: str) -> str:
    return f"{name} failed alone"


def _charge(outcome: Outcome, ticket: Ticket) -> Charge:
    if outcome.ending == "unbilled":
        return FREE
    return ticket.reservation if outcome.cost is None else Charge(1, outcome.cost)
