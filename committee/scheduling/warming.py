"""Letting one call write a prompt's start to a paid cache before other rows send the same start.

Sent together, each would pay to write it and none would read it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import anyio

from committee.calls.call import Prompt
from committee.calls.model import Model

_CACHEABLE_BYTES = 4096  # providers cache no fewer than about a thousand tokens
# A provider has written its cache once it has read the prompt, long before a reasoning model's reply ends.
_WRITE_SECONDS = 10
# The shortest time for which providers keep an entry. No call waits longer for one to be written.
_CACHE_SECONDS = 300


@dataclass(slots=True)
class CacheWrite:
    """The first call with some start. `row` is the number of its row."""

    row: int
    last_used: float
    sent_at: float | None = None
    ended: anyio.Event = field(default_factory=anyio.Event)

    async def wait(self, is_hopeless: Callable[[], bool]) -> None:
        """Until the cache is likely to hold the start, or that call is not about to be sent."""
        with anyio.move_on_after(_CACHE_SECONDS):
            while not (self.ended.is_set() or is_hopeless()):
                now = anyio.current_time()
                if (left := (now if self.sent_at is None else self.sent_at) + _WRITE_SECONDS - now) <= 0:
                    return
                with anyio.move_on_after(left):
                    await self.ended.wait()


class CacheWrites:
    """Kept apart by lane, where an older row goes first. So no call waits for one that is behind it."""

    def __init__(self) -> None:
        self._writes: dict[tuple[int, str, str], CacheWrite] = {}  # the least recently used first

    @contextmanager
    def join(self, lane: int, row: int, model: Model, prompt: Prompt) -> Iterator[tuple[CacheWrite, bool]]:
        """For the length of a call: the write of its prompt's start, and whether that is this call's own."""
        now, key = anyio.current_time(), (lane, model.name, prompt.blocks[prompt.common].digest)
        while (
            self._writes and self._writes[oldest := next(iter(self._writes))].last_used < now - _CACHE_SECONDS
        ):
            del self._writes[oldest]
        earlier = self._writes.pop(key, None)
        write = self._writes[key] = earlier or CacheWrite(row, now)
        write.last_used = now
        try:
            yield write, not earlier
        finally:
            if not earlier:
                write.ended.set()


def is_worth_waiting_for(model: Model, prompt: Prompt) -> bool:
    if not (model.pays_to_cache and prompt.common):
        return False
    return sum(block.size for block in prompt.blocks[: prompt.common + 1]) >= _CACHEABLE_BYTES
