"""A socket in front of a real Docker engine, which can be cut."""

import asyncio
from contextlib import suppress

from tests.support.serving import ThreadedServer


class EngineProxy(ThreadedServer):
    """`on_message` is given each piece that either side sends, before it is passed on."""

    def __init__(self, socket, engine_socket):
        self.socket, self._engine_socket = socket, engine_socket
        self.on_message = lambda piece: None
        self._is_away = False
        self._writers, self._speaking = set(), None

    def cut(self, *, stays_away):
        """Every connection breaks. For `on_message` to call."""
        self._is_away = stays_away
        for writer in self._writers:
            writer.transport.abort()

    def cut_one(self):
        """Only the connection of the piece at hand breaks."""
        self._speaking.transport.abort()

    def restore(self):
        self._is_away = False

    async def _start(self):
        self._listener = await asyncio.start_unix_server(self._join, self.socket)

    async def _stop(self):
        self._listener.close()
        self.cut(stays_away=True)
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    async def _join(self, from_client, to_client):
        from_engine, to_engine = await asyncio.open_unix_connection(self._engine_socket)
        self._writers |= {to_client, to_engine}
        if not self._is_away:
            await asyncio.gather(self._pass_on(from_client, to_engine), self._pass_on(from_engine, to_client))
        self._writers -= {to_client, to_engine}
        to_client.close()
        to_engine.close()

    async def _pass_on(self, reader, writer):
        with suppress(OSError):
            while piece := await reader.read(65536):
                self._speaking = writer
                self.on_message(piece)
                if writer.is_closing():
                    return
                writer.write(piece)
        with suppress(OSError):
            writer.write_eof()  # one direction only: a container's input ends before its output
