"""A part of a protocol whose names must not clash with those of another part."""

import re
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

from committee.calls.call import Call, Run

T = TypeVar("T")


class Scoped:
    """A `Run` that puts `prefix` before every name."""

    def __init__(self, run: Run, prefix: str) -> None:
        self._run, self._prefix = run, prefix

    async def ask(self, name: str, call: Call[T]) -> T:
        return await self._run.ask(self._prefix + name, call)

    async def once(self, name: str, inputs: object, fetch: Callable[[], Awaitable[Any]]) -> Any:
        return await self._run.once(self._prefix + name, inputs, fetch)

    async def all(self, branches: Iterable[Awaitable[T]]) -> list[T]:
        return await self._run.all(branches)


def untagged(name: str) -> str:
    """A prefix may end in `@TAG` to keep apart versions of one row. This is the name that they share."""
    return re.sub(r"@\w+", "", name)
