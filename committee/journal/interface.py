"""What the scheduler needs from a journal, and the journal that keeps nothing."""

from collections.abc import Awaitable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, Protocol, TypeVar

from committee.calls.allowance import Receipt
from committee.calls.call import Block, Call
from committee.calls.errors import InvalidReply
from committee.calls.model import Request
from committee.calls.money import Tokens
from committee.calls.reply import parse_reply
from committee.calls.usage import Outcome, Tally

T = TypeVar("T")
Status = Literal["ok", "error", "pending"]


@dataclass(eq=False, slots=True)
class Attempt:
    row_id: str
    name: str
    key: str
    model: str
    request: Request
    bound: Tokens
    reserved: int | None
    waited_for: tuple[str, ...]
    started_at: float
    number: int | None = None  # given by the journal


@dataclass(slots=True)
class History:
    """All that earlier attempts left for one row. Entries are by call name and key."""

    row_id: str
    replies: dict[tuple[str, str], str] = field(default_factory=dict)
    broken_rules: dict[tuple[str, str], str] = field(default_factory=dict)
    faults: dict[tuple[str, str], str] = field(default_factory=dict)  # the code of the latest
    facts: dict[tuple[str, str], str] = field(default_factory=dict)
    # By name, the code and message of a call that is out of attempts. A new start forgets them.
    failures: dict[str, tuple[str, str]] = field(default_factory=dict)
    spent: Tally = field(default_factory=Tally)
    receipts: list[Receipt] = field(default_factory=list)
    record: "RowRecord | None" = None  # how the row last stood, where that was looked up

    def answer(self, name: str, key: str, call: Call[T]) -> T:
        """Raises `LookupError` unless a stored reply is valid by today's rules."""
        if call.allowance:
            call.allowance.take_up(name, key, self.receipts)
        if call.if_refused and (name, key) not in self.replies:
            return call.if_refused[self.faults[name, key]]
        try:
            return call.read(parse_reply(self.replies[name, key]))
        except InvalidReply:
            raise LookupError(name) from None


@dataclass(frozen=True, slots=True)
class RowRecord:
    """A row and how it stands. With the replies named in `used`, enough to derive `result` again."""

    id: str
    setup: Block  # JSON: the task and its resolved settings
    input: str  # JSON: the fields that judges see
    status: Status = "pending"
    result: str | None = None  # JSON
    error_code: str | None = None
    error_message: str | None = None
    used: Mapping[str, str] = field(default_factory=dict)
    # A digest of the result and all that it was derived from. A copy of the row need not have it.
    basis: str | None = field(default=None, compare=False)


class Journal(Protocol):
    """Writes are queued by the call and happen in order, whether or not they are awaited.

    So cancelling a task can never lose a write. Awaiting one waits until it is durable,
    and raises `RunStopped` if it could not be made. A reservation that takes another attempt's slot
    must not be durable before that attempt's outcome is.
    """

    def history(self, row_id: str) -> Awaitable[History]: ...

    def reserve(self, attempt: Attempt) -> Awaitable[None]: ...

    def settle(self, attempt: Attempt, outcome: Outcome, finished_at: float) -> Awaitable[None]: ...

    def remember(self, row_id: str, name: str, key: str, value: str) -> Awaitable[None]: ...

    def record(self, row: RowRecord) -> Awaitable[None]: ...


@dataclass(frozen=True, slots=True)
class Ready(Generic[T]):
    """An awaitable that already has its value, and may be left unawaited."""

    value: T

    def __await__(self) -> Generator[Any, None, T]:
        yield from ()
        return self.value


class NoJournal:
    def history(self, row_id: str) -> Awaitable[History]:
        return Ready(History(row_id))

    def reserve(self, attempt: Attempt) -> Awaitable[None]:
        return Ready(None)

    def settle(self, attempt: Attempt, outcome: Outcome, finished_at: float) -> Awaitable[None]:
        return Ready(None)

    def remember(self, row_id: str, name: str, key: str, value: str) -> Awaitable[None]:
        return Ready(None)

    def record(self, row: RowRecord) -> Awaitable[None]:
        return Ready(None)
