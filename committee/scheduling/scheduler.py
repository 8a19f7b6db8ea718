"""The dispatcher's driver: it turns decisions into wake-ups, and owns the clock.

It runs no task of its own, so it needs no starting and works from any task.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import anyio

from committee.calls.errors import BudgetExhausted, RunStopped
from committee.calls.model import Model
from committee.calls.money import FREE, NANO, Charge
from committee.calls.usage import Tally
from committee.scheduling.dispatcher import Dispatcher, State, Ticket
from committee.scheduling.limits import Account, Endpoint


@dataclass(eq=False, slots=True)
class Caller:
    """Work that stops as one: a batch, or a single review."""

    lane: int
    accounts: tuple[Account, ...]
    stopped: RunStopped | None = None
    on_stop: Callable[[], None] = lambda: None
    tallies: tuple[Tally, ...] = ()  # its attempts are counted in these too
    # Rows from this one on get no more budget. Older rows may still finish.
    first_unfunded_row: float = math.inf
    exhausted: BudgetExhausted | None = None
    sleepers: set[anyio.CancelScope] = field(default_factory=set)

    def refusal(self, row: int) -> RunStopped | None:
        reason = self.stopped or (self.exhausted if row >= self.first_unfunded_row else None)
        # A copy, because an exception that is raised for many rows would keep all their frames.
        return reason and type(reason)(reason.code, reason.message)


@dataclass(slots=True)
class _Waiter:
    caller: Caller
    wake: anyio.Event


class Scheduler:
    def __init__(self, cap: int, host: Account) -> None:
        self.cap = cap
        self.host = host
        self._dispatcher = Dispatcher()
        self._endpoints: dict[str, Endpoint] = {}
        self._resume_at: dict[Endpoint, float] = {}
        self._waiters: dict[Ticket, _Waiter] = {}
        self._numbers = itertools.count(1)
        self._backing_off = 0
        self._interruptible = 0

    def caller(self, *, own_lane: bool, account: Account | None = None) -> Caller:
        """Callers without a lane of their own share one, in order of arrival."""
        accounts = (self.host, account) if account else (self.host,)
        return Caller(next(self._numbers) if own_lane else 0, accounts)

    def open_row(self) -> int:
        return next(self._numbers)

    def close_row(self, caller: Caller, row: int) -> None:
        for account in caller.accounts:
            account.release(row)
        self._decide()

    def endpoint(self, model: Model) -> Endpoint:
        if model.endpoint not in self._endpoints:
            ceiling = min(self.cap, model.slots or self.cap)
            self._endpoints[model.endpoint] = Endpoint(model.endpoint, ceiling)
        return self._endpoints[model.endpoint]

    async def acquire(self, caller: Caller, ticket: Ticket) -> None:
        """Wait for a slot and the reservation, which the caller must then `settle`."""
        if refusal := caller.refusal(ticket.row):
            raise refusal
        waiter = self._waiters[ticket] = _Waiter(caller, anyio.Event())
        self._dispatcher.submit(ticket)
        try:
            self._decide()
            while ticket.state is State.WAITING:
                if waiter.wake.is_set():
                    waiter.wake = anyio.Event()
                await self._wait(ticket.endpoint, waiter)
            if refusal := caller.refusal(ticket.row) if ticket.state is not State.GRANTED else None:
                raise refusal
        except BaseException:
            if ticket.state is State.GRANTED:
                self._dispatcher.settle(ticket, FREE)
            elif ticket.state is State.WAITING:
                self._dispatcher.withdraw(ticket)
            self._decide()
            raise
        finally:
            del self._waiters[ticket]

    def settle(self, ticket: Ticket, charge: Charge, *, pushed_back: bool = False) -> None:
        self._dispatcher.settle(ticket, charge)
        if pushed_back:
            ticket.endpoint.pushed_back()
        elif charge.calls:
            ticket.endpoint.accepted()
        self._decide()

    def pause(self, endpoint: Endpoint, seconds: float) -> None:
        """Send nothing to `endpoint` for a while. Its waiting calls keep the time."""
        until = anyio.current_time() + seconds
        self._resume_at[endpoint] = max(until, self._resume_at.get(endpoint, until))
        if not endpoint.paused:
            endpoint.paused = True
            for ticket, waiter in self._waiters.items():
                if ticket.endpoint is endpoint:
                    waiter.wake.set()

    async def back_off(self, caller: Caller, seconds: float) -> None:
        """Sleep without a slot, but not past a stop."""
        self._backing_off += 1
        try:
            with self.until_stopped(caller):
                await anyio.sleep(0 if caller.stopped else seconds)
        finally:
            self._backing_off -= 1

    @contextmanager
    def until_stopped(self, caller: Caller) -> Iterator[None]:
        with anyio.CancelScope() as scope:
            caller.sleepers.add(scope)
            self._interruptible += 1
            try:
                yield
            finally:
                caller.sleepers.remove(scope)
                self._interruptible -= 1

    def stop(self, caller: Caller, reason: RunStopped) -> None:
        """Send nothing more for `caller`. Its calls in flight finish and are kept."""
        if caller.stopped:
            return
        caller.stopped = reason
        self._turn_away(caller, from_row=0)
        for scope in caller.sleepers:
            scope.cancel()
        caller.on_stop()
        self._decide()

    def bottleneck(self) -> str:
        """What limits the pace, in words."""
        if self.host.in_flight >= self.cap:
            return "the cap"
        waiting = {ticket.endpoint for ticket in self._waiters if ticket.state is State.WAITING}
        for endpoint in self._endpoints.values():
            if endpoint in waiting and not endpoint.has_room:
                throttled = endpoint.paused or endpoint.limit < endpoint.ceiling
                return f"{'rate limit' if throttled else 'slots'} of {endpoint.name}"
        if waiting:
            return "the budget" if self.host.has_budget else "a challenge's cap"
        waits = {
            "replies": self.host.in_flight,
            "retries": self._backing_off,
            "containers": self._interruptible - self._backing_off,
        }
        return max(waits, key=waits.__getitem__)

    async def _wait(self, endpoint: Endpoint, waiter: _Waiter) -> None:
        if endpoint.paused:
            deadline = self._resume_at[endpoint]
            with anyio.CancelScope(deadline=deadline) as pause:
                await waiter.wake.wait()
            if pause.cancelled_caught and self._resume_at.get(endpoint) == deadline:
                del self._resume_at[endpoint]
                endpoint.paused = False
                self._decide()
        else:
            await waiter.wake.wait()

    def _decide(self) -> None:
        for ticket in self._dispatcher.decide():
            waiter = self._waiters[ticket]
            waiter.wake.set()
            if ticket.state is State.REFUSED:
                caller = waiter.caller
                caller.exhausted = _exhausted(ticket)
                caller.first_unfunded_row = min(caller.first_unfunded_row, ticket.row)
                self._turn_away(caller, from_row=ticket.row)

    def _turn_away(self, caller: Caller, from_row: int) -> None:
        for ticket, waiter in self._waiters.items():
            if waiter.caller is caller and ticket.row >= from_row and ticket.state is State.WAITING:
                self._dispatcher.withdraw(ticket)
                waiter.wake.set()


def _exhausted(ticket: Ticket) -> BudgetExhausted:
    account = next(account for account in ticket.accounts if not account.affords(ticket.reservation))
    return budget_exhausted(account, ticket.reservation)


def budget_exhausted(account: Account, reservation: Charge) -> BudgetExhausted:
    if account.charged.calls >= account.max_calls:
        message = f"All {account.max_calls:,.0f} calls of the budget are spent."
        advice = "Raise --max-calls to go on."
    else:
        message = (
            f"${account.charged.nanos / NANO:,.4f} of ${account.max_nanos / NANO:,.4f} is spent, and the "
            f"next call could cost ${reservation.nanos / NANO:,.4f}."
        )
        advice = "Raise --max-cost to go on."
    return BudgetExhausted("budget_exhausted", f"{message} {account.advice or advice}")
