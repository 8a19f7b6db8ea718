"""What the journal already answers, found out before anything is spent."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from committee.calls.call import Record
from committee.calls.errors import CallFailed
from committee.calls.model import Model
from committee.calls.text import canonical_json
from committee.journal.interface import History
from committee.scheduling.stored import NotStored, StoredRun
from verifier.batch.rows import Row
from verifier.tasks.task import Task


@dataclass(slots=True)
class Survey:
    rehearsal: bool = False
    finished_rows: int = 0
    reused: int = 0
    voided: int = 0  # answers to questions that have changed, or that followed from such answers
    too_long: list[str] = field(default_factory=list)

    def count_finished(self, answers: int) -> None:
        self.finished_rows += 1
        self.reused += answers

    async def replay(
        self, task: Task[Any], row: Row, history: History, models: Mapping[str, Model]
    ) -> tuple[Record | None, StoredRun]:
        """Take the row's protocol as far as stored answers go, and count it."""
        run = StoredRun.by_question(history, models)
        run.rehearsal = self.rehearsal
        last = history.record
        if last and last.result and (last.setup, last.input) == (task.setup, canonical_json(row.fields)):
            run.lasting = {name: last.used[name] for name in task.lasting_facts if name in last.used}
        result: Record | None = None
        try:
            with suppress(NotStored):
                result = await task.protocol(run, row.fields, models)
        except CallFailed as failure:
            if failure.code == "context_length_exceeded":
                self.too_long.append(row.id)
        answered = {name for name, _ in history.replies}
        if result and not (self.rehearsal and run.missing and not run.lasting):
            self.finished_rows += 1
        else:
            self.voided += len(answered - run.used.keys())
        self.reused += len(answered & run.used.keys())
        return result, run
