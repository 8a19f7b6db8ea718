"""An HTTP server in a thread of its own, so that it answers blocking code and other loops alike."""

import asyncio
import threading

from aiohttp import web


class ThreadedServer:
    """A subclass has `_listen(runner)` and `_handle(request)`."""

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._start())
        return self

    def __exit__(self, *_):
        self._run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def catch_up(self):
        """Let the server take in what has been sent to it already."""
        for _ in range(4):  # to accept, to read, to parse and to begin a handler
            self._run(asyncio.sleep(0))

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self):
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.05)
        await self._runner.setup()
        await self._listen(self._runner)

    async def _stop(self):
        await self._runner.cleanup()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
