"""Outages of the fake server, of every kind."""

import asyncio
from contextlib import contextmanager, nullcontext

from tests.support.fake_server import HANG_UP, error

KINDS = ("500", "502", "503", "529", "refused", "stall")


@contextmanager
def outage(server, kind):
    """Gives the list of the requests that it has struck. A stalled one is never answered."""
    usual, struck = server.respond, []

    async def respond(asked):
        struck.append(asked)
        if kind == "stall":
            await asyncio.Event().wait()
        return HANG_UP if kind == "refused" else error(int(kind), "Something went wrong.")

    server.respond = respond
    try:
        with server.refusing_connections() if kind == "refused" else nullcontext():
            yield struck
    finally:
        server.respond = usual
