"""Rows that outlive their callers, so that a reply that is paid for is kept."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class Detached:
    def __init__(self) -> None:
        self._orphans: set[asyncio.Task[Any]] = set()

    async def run(self, work: Coroutine[Any, Any, T], on_cancel: Callable[[], None]) -> T:
        """Await `work`. If this is cancelled, call `on_cancel` and leave the work to end by itself."""
        task = asyncio.create_task(work)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            self._orphans.add(task)
            task.add_done_callback(self._orphans.discard)
            on_cancel()
            raise

    async def abandon(self) -> None:
        """Cancel the work that nobody waits for."""
        if orphans := [task for task in self._orphans if task.cancel()]:
            await asyncio.wait(orphans)
