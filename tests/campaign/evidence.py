"""What can be seen of a run after a start. Nothing here uses the product's own readers."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple


class Attempt(NamedTuple):
    call: tuple  # the row, the name and the key
    ending: str | None
    code: str | None
    reply: str | None
    message: str | None
    model: str
    nanos: int  # its cost, or else its reservation
    started: float
    finished: float | None


@dataclass
class Seen:
    status: int
    output: str
    served: list
    blows: list = field(default_factory=list)  # the faults that were dealt
    limits: dict = field(default_factory=dict)
    events: dict = field(default_factory=dict)
    blows_in_a_call: list = field(default_factory=list)  # those dealt while a request waited for its reply
    rows: list = field(default_factory=list)  # of results.jsonl, which may be an earlier start's
    summary: dict | None = None  # only if this start wrote it
    scores: dict = field(default_factory=dict)  # the score files, by row
    files: set = field(default_factory=set)
    stored_rows: list = field(default_factory=list)  # of the journal
    attempts: list = field(default_factory=list)
    route: str = "command"
    outage: object = None  # if one began
    job: dict | None = None  # of the service, if it was seen to end
    spending: dict | None = None  # of the service's client, at that time

    @property
    def stopped(self):
        return (self.summary or self.job or {}).get("stopped")


def version_of(path):
    return path.exists() and (path.stat().st_ino, path.stat().st_mtime_ns)


def read_files(run, earlier_summary):
    results, summary = run / "results.jsonl", run / "summary.json"
    return {
        "rows": [json.loads(line) for line in results.read_text().splitlines()] if results.exists() else [],
        "summary": json.loads(summary.read_text()) if version_of(summary) != earlier_summary else None,
        "scores": {path.parent.name: json.loads(path.read_text()) for path in run.glob("*/*/score.json")},
        "files": {str(path.relative_to(run)) for path in run.rglob("*") if path.is_file()},
    }


def read_journal(run, scratch):
    """From a copy, since opening a journal mends it, and that is for the next start to do."""
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    for path in run.glob("journal.sqlite*"):
        shutil.copy(path, scratch)
    with closing(sqlite3.connect(scratch / "journal.sqlite")) as db:
        db.execute("PRAGMA synchronous = OFF")
        if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            return {}
        db.create_function(
            "own_id", 1, lambda name: name.split("/")[1] if "/" in name else name
        )  # a service's
        attempts = db.execute(
            """SELECT own_id(row_id), name, key, ending, code, reply, message, model,
                   coalesce(cost, reserved), started_at, finished_at
               FROM attempts ORDER BY number"""
        )
        rows = db.execute("SELECT own_id(id), status, result FROM rows")
        return {
            "attempts": [Attempt(found[:3], *found[3:]) for found in attempts],
            "stored_rows": [
                {"id": name, "status": status, "result": json.loads(result or "null")}
                for name, status, result in rows
            ],
        }
