"""Who gets the next slot and the next dollar. No clock, no I/O, no awaits."""

import heapq
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from committee.calls.money import Charge
from committee.scheduling.limits import Account, Endpoint


class State(Enum):
    WAITING = auto()
    GRANTED = auto()
    REFUSED = auto()
    CLOSED = auto()


@dataclass(eq=False, slots=True)
class Ticket:
    """One attempt's place in the queue."""

    lane: int  # lanes take turns
    row: int  # within a lane, the lowest goes first
    endpoint: Endpoint
    accounts: tuple[Account, ...]
    reservation: Charge
    calls_to_come: int = 0  # the most that the row may ask after this one
    state: State = State.WAITING


# Tickets in one queue are held back by the same things, so only its head needs a look.
_Queues = dict[tuple[Endpoint, tuple[Account, ...]], list[tuple[int, int, Ticket]]]


class Dispatcher:
    """Report events with the other methods, then act on what `decide` yields."""

    def __init__(self) -> None:
        self._lanes: dict[int, _Queues] = {}
        self._arrivals = itertools.count()

    def submit(self, ticket: Ticket) -> None:
        queues = self._lanes.setdefault(ticket.lane, {})
        queue = queues.setdefault((ticket.endpoint, ticket.accounts), [])
        heapq.heappush(queue, (ticket.row, next(self._arrivals), ticket))

    def withdraw(self, ticket: Ticket) -> None:
        """Take a waiting ticket back. It leaves its queue when it reaches the head."""
        assert ticket.state is State.WAITING
        ticket.state = State.CLOSED

    def settle(self, ticket: Ticket, charge: Charge) -> None:
        """Free the ticket's slot, and replace its reservation with what it really cost."""
        assert ticket.state is State.GRANTED
        ticket.state = State.CLOSED
        ticket.endpoint.in_flight -= 1
        for account in ticket.accounts:
            account.in_flight -= 1
            account.charged += charge - ticket.reservation

    def decide(self) -> Iterator[Ticket]:
        """Yield each ticket that is now granted or refused, until the rest must wait."""
        while ticket := self._next():
            yield ticket

    def _next(self) -> Ticket | None:
        awaited: set[Account] = set()
        for lane, queues in list(self._lanes.items()):
            ticket = self._next_in_lane(queues, awaited)
            if ticket or not queues:
                del self._lanes[lane]
            if ticket:
                self._lanes[lane] = queues  # to the back of the line
                return ticket
        return None

    def _next_in_lane(self, queues: _Queues, awaited: set[Account]) -> Ticket | None:
        """`awaited` collects the accounts whose next dollar an earlier ticket is waiting for."""
        for ticket in _heads(queues):
            accounts = ticket.accounts
            if not awaited.isdisjoint(accounts):
                continue
            if short := [account for account in accounts if not account.affords(ticket.reservation)]:
                if all(account.in_flight for account in short):
                    awaited.update(short)
                    continue
                ticket.state = State.REFUSED  # nothing will settle, so it can never fit
                return ticket
            if _can_send(ticket):
                _grant(ticket)
                return ticket
        return None


def _heads(queues: _Queues) -> list[Ticket]:
    """The first waiting ticket of each queue, oldest row first."""
    heads = []
    for key, queue in list(queues.items()):
        while queue and queue[0][2].state is not State.WAITING:
            heapq.heappop(queue)
        if queue:
            heads.append(queue[0])
        else:
            del queues[key]
    return [ticket for _, _, ticket in sorted(heads)]


def _can_send(ticket: Ticket) -> bool:
    if not ticket.endpoint.has_room:
        return False
    for account in ticket.accounts:
        if account.in_flight >= account.cap:
            return False
        # Without this, a wide cap spends a small budget on the first calls of many rows and ends none.
        if account.has_budget and account.must_finish_older_rows(
            ticket.row, ticket.reservation * (1 + ticket.calls_to_come)
        ):
            return False
    return True


def _grant(ticket: Ticket) -> None:
    ticket.state = State.GRANTED
    ticket.endpoint.in_flight += 1
    for account in ticket.accounts:
        account.in_flight += 1
        account.charged += ticket.reservation
        if account.has_budget:
            account.claim(ticket.row, ticket.reservation * ticket.calls_to_come)
