"""Checking a whole input before anything is paid for, and holding it on disk, not in memory."""

import itertools
import pickle
import sqlite3
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from committee.calls.errors import InputError
from committee.calls.text import shortened, text_digest
from verifier.batch.reading.columns import RowMaker, as_text, find_column, is_missing, plain_name
from verifier.batch.reading.csv_records import csv_records
from verifier.batch.reading.json_records import json_records
from verifier.batch.reading.text import open_text
from verifier.batch.rows import Row
from verifier.tasks.task import Task

T = TypeVar("T")

_PROBLEMS_SHOWN = 10


@dataclass(frozen=True, slots=True)
class InputOptions:
    path: Path
    fields: Mapping[str, str] = field(default_factory=dict)
    join: Path | None = None
    on: str | None = None
    limit: int | None = None
    sample: int | None = None
    records: Callable[[Path], Iterator[dict[str, Any]]] | None = None  # for an input that is not a table

    def __post_init__(self) -> None:
        if bool(self.join) != bool(self.on):
            raise InputError("invalid_option", "--join FILE and --on COLUMN go together. Give both.")
        for flag, count in (("--limit", self.limit), ("--sample", self.sample)):
            if count is not None and not 1 <= count <= 10**12:
                raise InputError("invalid_option", f"{flag} is {count}. Give a number of rows, from 1 up.")


@dataclass(frozen=True, slots=True)
class StagedRows:
    """The rows to judge, in input order. They can be gone through any number of times."""

    db: sqlite3.Connection
    count: int
    sent: Mapping[str, str]
    withheld: list[str]

    def __iter__(self) -> Iterator[Row]:
        for index, (data,) in enumerate(self.db.execute("SELECT row FROM rows ORDER BY rowid")):
            yield replace(pickle.loads(data), index=index)


@contextmanager
def staged_rows(task: Task[Any], options: InputOptions) -> Iterator[StagedRows]:
    maker = RowMaker(task, options.fields)
    # A database without a name is a private temporary file, which goes with the process.
    with closing(sqlite3.connect("")) as db:
        try:
            db.executescript(
                "CREATE TABLE rows (draw, row); CREATE TABLE joined (key PRIMARY KEY, line, record)"
            )
            _stage(db, maker, options)
        except sqlite3.OperationalError as error:
            advice = "Free some space, or set TMPDIR to a larger disk."
            raise InputError(
                "no_space", f"Cannot hold {options.path} in a temporary file ({error}). {advice}"
            ) from None
        (count,) = db.execute("SELECT count(*) FROM rows").fetchone()
        yield StagedRows(db, count, *maker.columns())


def _stage(db: sqlite3.Connection, maker: RowMaker, options: InputOptions) -> None:
    expected = [*maker.wanted.values(), options.on or "id"]
    if options.join and options.on:
        _stage_join(db, options.join, options.on, expected)
    problems: list[InputError] = []
    source, line = f"{options.path}, {'entry' if options.records else 'line'}", 0
    own = options.records and nullcontext(enumerate(options.records(options.path), start=1))
    with own or _records(options.path, expected) as records:
        for line, record in itertools.islice(_until_unreadable(records, problems), options.limit):
            try:
                row = maker.make(_joined(db, record, options, f"{source} {line}"), source, line)
                db.execute("INSERT INTO rows VALUES (?, ?)", (text_digest(row.id)[:16], pickle.dumps(row)))
            except InputError as problem:
                problems.append(problem)
                if len(problems) == _PROBLEMS_SHOWN or problem.code.endswith("_column"):
                    break
    if problems:
        raise InputError(problems[0].code, "\n".join(problem.message for problem in problems))
    if not line:
        raise InputError("no_rows", f"{options.path} holds no rows. Check the file.")
    maker.check_renamed_were_found(options.path)
    if options.sample:
        # Drawn by the digest of the id, so it is the same on resume, in any order, and grows with N.
        kept = "SELECT rowid FROM rows ORDER BY draw LIMIT ?"
        db.execute(f"DELETE FROM rows WHERE rowid NOT IN ({kept})", (options.sample,))


def _until_unreadable(records: Iterator[T], problems: list[InputError]) -> Iterator[T]:
    try:
        yield from records
    except InputError as problem:
        problems.append(problem)


@contextmanager
def _records(path: Path, expected: Collection[str]) -> Iterator[Iterator[tuple[int, dict[str, Any]]]]:
    with open_text(path) as file:
        suffix = path.suffix.lower()
        looks_like_json = file.read(4096).lstrip().startswith(("{", "["))
        file.seek(0)
        if suffix in (".json", ".jsonl", ".ndjson") or (looks_like_json and suffix not in (".csv", ".tsv")):
            yield json_records(file, path)
        else:
            yield csv_records(file, path, [name for name in expected if name])


def _key(record: Mapping[str, Any], on: str, where: str) -> str:
    if (column := find_column(on, record, where)) is None:
        message = (
            f"{where}: there is no field {on!r} to join on, only {shortened(', '.join(record))}. Check --on."
        )
        raise InputError("missing_column", message)
    if (key := as_text(record[column], where, column)) is None:
        raise InputError(
            "missing_value", f"{where}, field {column!r}: the key to join on is empty. Fill it in."
        )
    return key.strip()


def _stage_join(db: sqlite3.Connection, path: Path, on: str, expected: Collection[str]) -> None:
    with _records(path, expected) as records:
        for line, record in records:
            where = f"{path}, line {line}"
            key = _key(record, on, where)
            if first := db.execute("SELECT line FROM joined WHERE key = ?", (key,)).fetchone():
                message = (
                    f"{where}, field {on!r}: {shortened(key)!r} is already on line {first[0]}. Keep one."
                )
                raise InputError("duplicate_join_key", message)
            db.execute("INSERT INTO joined VALUES (?, ?, ?)", (key, line, pickle.dumps(record)))


def _joined(
    db: sqlite3.Connection, record: dict[str, Any], options: InputOptions, where: str
) -> dict[str, Any]:
    """Where both files have a column, the row's own value stands unless it is empty."""
    if not options.on:
        return record
    key = _key(record, options.on, where)
    if not (found := db.execute("SELECT record FROM joined WHERE key = ?", (key,)).fetchone()):
        message = f"{where}, field {options.on!r}: {options.join} has no row for {shortened(key)!r}. Add one."
        raise InputError("unmatched_join_key", message)
    own = {plain_name(name): name for name in record}
    merged = dict(record)
    for name, value in pickle.loads(found[0]).items():
        column = own.get(plain_name(name), name)
        if is_missing(merged.get(column)):
            merged[column] = value
    return merged
