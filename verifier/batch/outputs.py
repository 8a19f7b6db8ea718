"""`results.jsonl` and `summary.json`, streamed from the journal and replaced atomically."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from committee.calls.errors import RunStopped
from committee.calls.usage import Tally
from committee.journal.reader import Listed, Reader
from verifier.batch.reading.columns import find_column
from verifier.tasks.task import Fields, Task

RESULTS = "results.jsonl"
SUMMARY = "summary.json"


class _Figures:
    """The summary of all rows, or of one group of them."""

    def __init__(self, task: Task[Any]) -> None:
        self._counts = {"ok": 0, "error": 0, "pending": 0}
        self._spent = Tally()
        self._errors: defaultdict[str, list[str]] = defaultdict(list)
        self._of_task = task.summary()

    def add(self, row: Listed, fields: Fields, result: Mapping[str, Any] | None) -> None:
        record = row.record
        self._counts[record.status] += 1
        self._spent.add(row.spent)
        if record.error_code:
            self._errors[record.error_code].append(record.id)
        self._of_task.add(record.id, fields, result, row.label)

    def as_json(self) -> dict[str, Any]:
        return {
            "rows": sum(self._counts.values()),
            "counts": self._counts,
            "usage": self._spent.usage().model_dump(),
            "errors": self._errors,
            **self._of_task.figures(),
        }


def write_outputs(
    journal: Reader, directory: Path, task: Task[Any], by: str | None, about: Mapping[str, Any]
) -> tuple[dict[str, Any], RunStopped | None]:
    """The summary is made even when the disk will not take it, so that it can still be shown."""
    whole = _Figures(task)
    groups: defaultdict[str, _Figures] = defaultdict(lambda: _Figures(task))
    first_errors: dict[str, str | None] = {}
    troubles: list[RunStopped | None] = []

    def lines() -> Iterator[str]:
        for row in journal.listing():
            record = row.record
            fields, result = json.loads(record.input), json.loads(record.result or "null")
            whole.add(row, fields, result)
            for name, text in task.attachments(fields, partial(journal.fact, record)).items():
                troubles.append(_replace(directory / name, None if text is None else [text, "\n"]))
            if by:
                groups[_group(row.extra, by)].add(row, fields, result)
            if record.error_code:
                first_errors.setdefault(record.error_code, record.error_message)
            yield _line(row, result)

    remaining = lines()
    troubles.append(_replace(directory / RESULTS, remaining))
    for _ in remaining:
        pass
    summary = {"task": task.name, **about, **whole.as_json(), "first_errors": first_errors}
    for name, judge in summary.get("judges", {}).items():
        judge["usage"] = journal.spent_by_first_word(name).usage().model_dump()
    if by:
        summary["by"] = {"column": by, "groups": {name: groups[name].as_json() for name in sorted(groups)}}
    return summary, next(filter(None, troubles), None) or _replace(
        directory / SUMMARY, [json.dumps(summary, indent=2, allow_nan=False), "\n"]
    )


def remove_stale_files(directory: Path, task: Task[Any], journal: Reader) -> None:
    """Before anything is spent, so that not even a kill leaves an old score for a changed row."""
    for record in journal.rows_without_a_listed_result():
        if json.loads(record.setup.text)["task"] == task.name:
            if not (names := task.attachments(json.loads(record.input), lambda _: None)):
                return
            for name in names:
                if trouble := _replace(directory / name, None):
                    raise trouble


def _line(row: Listed, result: object) -> str:
    record = row.record
    line = {
        "id": record.id,
        "status": record.status,
        "result": result,
        "error": {"code": record.error_code, "message": record.error_message} if record.error_code else None,
        "usage": row.spent.usage().model_dump(),
        "extra": row.extra,
    }
    return json.dumps(line, allow_nan=False) + "\n"


def _group(extra: Mapping[str, Any], by: str) -> str:
    column = by if by in extra else find_column(by, extra, "--by")
    value = extra[column] if column else None
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def replace_file(path: Path, pieces: Iterable[str]) -> None:
    """A reader finds the old file or the new one, and never a part."""
    draft = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)
        with draft.open("x", encoding="utf-8", newline="\n") as file:
            for piece in pieces:
                file.write(piece)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def _replace(path: Path, pieces: Iterable[str] | None) -> RunStopped | None:
    """Without `pieces`, the file is removed."""
    try:
        if pieces is None:
            path.unlink(missing_ok=True)
        else:
            replace_file(path, pieces)
    except OSError as error:
        message = (
            f"Cannot write {path} ({error.strerror}), so it is out of date. The journal has every answer."
        )
        return RunStopped("output_write_failed", f"{message} Free some space, then start again.")
    return None
