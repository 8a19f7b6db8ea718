"""Deriving every verdict again from the journal alone."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from committee.calls.call import Block
from committee.calls.errors import CallFailed
from committee.journal.reader import read_journal
from committee.scheduling.stored import NotStored, StoredRun
from verifier.tasks.task import Task


@dataclass(slots=True)
class Audit:
    confirmed: int = 0
    without_verdict: int = 0
    differing: list[str] = field(default_factory=list)


async def audit(directory: Path, task_of: Callable[[Block], Task[Any]]) -> Audit:
    """Run each row's protocol on the replies that it used, and compare with the recorded result."""
    found, task_of = Audit(), cache(task_of)
    with read_journal(directory) as journal:
        for row in journal.rows():
            if row.result is None:
                found.without_verdict += 1
                continue
            run = StoredRun.as_recorded(journal.history(row.id), row.used)
            try:
                derived = await task_of(row.setup).protocol(run, json.loads(row.input), {})
            except (NotStored, CallFailed):
                derived = None
            if derived and derived.model_dump(mode="json") == json.loads(row.result):
                found.confirmed += 1
            else:
                found.differing.append(row.id)
    return found
