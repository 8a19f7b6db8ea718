"""How a journal grows with the steps of a run."""

import asyncio
import sqlite3
from contextlib import closing

from committee.journal.reader import FILE_NAME
from verifier import Verifier


def sizes(server, directory, way, count):
    """The bytes of the file, and of the values in all of its tables, which leaves out the fixed pages."""

    async def run():
        async with Verifier("compatible:judge", base_url=server.url, journal=directory) as v:
            await way(v, count)

    asyncio.run(run())
    return (directory / FILE_NAME).stat().st_size, stored_bytes(directory)


def stored_bytes(directory):
    with closing(sqlite3.connect(directory / FILE_NAME)) as db:
        tables = [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        rows = (row for table in tables for row in db.execute(f"SELECT * FROM {table}"))
        return sum(len(str(value)) for row in rows for value in row if value is not None)
