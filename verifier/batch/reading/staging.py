"""Checking a whole input before anything is paid for, and holding it on disk, not in memory."""

import io
import itertools
import pickle
import re
import sqlite3
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from committee.calls.errors import InputError
from committee.calls.text import plain_name, shortened, text_digest
from verifier.batch.reading.columns import RowMaker, as_text, find_column, is_missing
from verifier.batch.reading.groups import RUN_COLUMNS, Groups
from verifier.batch.reading.records import Encoding, open_records
from verifier.batch.reading.tables import Entry, Expected, Records
from verifier.batch.rows import Row
from verifier.tasks.task import RowReader

K = TypeVar("K")
T = TypeVar("T")

_SCHEMA = """PRAGMA page_size = 32768; PRAGMA journal_mode = OFF;
             CREATE TABLE rows (draw, row); CREATE TABLE joined (key PRIMARY KEY, line, record)"""
_PROBLEMS_SHOWN = 10
_OF_THE_OPTIONS = ("criteria_missing", "invalid_scale", "panel_mismatch")


@dataclass(frozen=True, slots=True)
class InputOptions:
    path: Path
    fields: Mapping[str, str] = field(default_factory=dict)
    join: Path | None = None
    on: str | None = None
    limit: int | None = None
    sample: int | None = None
    group_by: str | None = None
    records: Callable[[Path], Iterator[dict[str, Any]]] | None = None  # for an input that is not a table
    encoding: str | None = None  # of a text file without a byte-order mark

    def __post_init__(self) -> None:
        if bool(self.join) != bool(self.on):
            raise InputError("invalid_option", "--join FILE and --on COLUMN go together. Give both.")
        for flag, count in (("--limit", self.limit), ("--sample", self.sample)):
            if count is not None and not 1 <= count <= 10**12:
                raise InputError("invalid_option", f"{flag} is {count}. Give a number of rows, 1 to 10^12.")
        if self.encoding is not None:
            try:
                io.TextIOWrapper(io.BytesIO(), self.encoding)
            except (LookupError, ValueError):
                message = f"--encoding {shortened(self.encoding, 40)!r} is not known."
                raise InputError(
                    "invalid_option", f"{message} Give a name such as cp1252 or shift_jis."
                ) from None
            if self.records:
                raise InputError("invalid_option", f"{self.path} is not a text file. Leave out --encoding.")


@dataclass(frozen=True, slots=True)
class StagedRows:
    """The rows to judge, in input order. They can be gone through any number of times."""

    db: sqlite3.Connection
    count: int
    sent: Mapping[str, str]
    withheld: list[str]

    def __iter__(self) -> Iterator[Row]:
        for index, (data,) in enumerate(self.db.execute("SELECT row FROM rows ORDER BY rowid")):
            yield Row(index, *pickle.loads(data))


@contextmanager
def staged_rows(task: RowReader, options: InputOptions) -> Iterator[StagedRows]:
    # A database without a name is a private temporary file, which goes with the process.
    with closing(sqlite3.connect("")) as db:
        try:
            db.executescript(_SCHEMA)
            maker = _stage(db, task, options)
        except sqlite3.OperationalError as error:
            advice = "Free some space, or set TMPDIR to a larger disk."
            raise InputError(
                "no_space", f"Cannot hold {options.path} in a temporary file ({error}). {advice}"
            ) from None
        (count,) = db.execute("SELECT count(*) FROM rows").fetchone()
        yield StagedRows(db, count, *maker.columns())


def _stage(db: sqlite3.Connection, task: RowReader, options: InputOptions) -> RowMaker:
    judged, path = task.row_model.model_fields, options.path
    if options.group_by and "candidates" not in judged:
        raise InputError(
            "invalid_option", "--group-by gathers runs as candidates. Use --task select or compare."
        )
    groups = Groups(db, options.group_by, options.fields, judged) if options.group_by else None
    maker = RowMaker(task, groups.renamed if groups else options.fields, path.parent)
    keys = [key for key in (options.on, options.group_by) if key]
    known = [*maker.wanted.values(), *(RUN_COLUMNS if groups else ())]
    encoding = Encoding(options.encoding, is_shared=bool(options.join))
    if options.join and options.on:
        brought = [name for name in known if name != "id"]  # that table's index does not name our rows
        _stage_join(db, options.join, options.on, Expected.of([options.on], brought, [options.on]), encoding)

    def keep(record: dict[str, Any], source: str, line: int) -> None:
        row = maker.make(record, source, line)
        draw = options.sample and text_digest(row.id)[:16]
        data = pickle.dumps((row.id, row.fields, row.label, row.extra))  # far quicker than a dataclass
        db.execute("INSERT INTO rows VALUES (?, ?)", (draw, data))

    def take(line: int, record: dict[str, Any]) -> None:
        where = f"{source} {line}"
        record = _joined(db, record, options, where)
        if groups:
            groups.add(_key(record, groups.by, where, "--group-by"), line, record, where)
        else:
            keep(record, source, line)

    def take_group(key: str, lines: list[Entry]) -> None:
        assert groups
        unit, (*earlier, last) = source.split()[-1], (line for line, _ in lines)
        listed = f"{unit}s {shortened(', '.join(map(str, earlier)), 80)} and" if earlier else unit
        group = f"{path}, group {shortened(key, 60)!r} on {listed}"
        keep(groups.merged(key, lines, f"{group} {last}"), group, last)

    own = options.records and nullcontext(Records(f"{path}, entry", enumerate(options.records(path), 1)))
    single = ["problem", maker.wanted.get("problem"), *keys]  # a withheld problem is still one to a row
    with own or open_records(path, Expected.of(keys or maker.needed, known, single), encoding) as (
        source,
        entries,
    ):
        if not _take_all(itertools.islice(entries, None if groups else options.limit), take):
            raise InputError("no_rows", f"{path} holds no rows. Check the file.")
    if groups:
        maker = RowMaker(task, groups.renamed, path.parent)  # now that the runs' column is known
        _take_all(itertools.islice(groups, options.limit), take_group)
    maker.check_columns(path)
    if options.sample:
        # Drawn by the digest of the id, so it is the same on resume, in any order, and grows with N.
        kept = "SELECT rowid FROM rows ORDER BY draw LIMIT ?"
        db.execute(f"DELETE FROM rows WHERE rowid NOT IN ({kept})", (options.sample,))
    return maker


def _take_all(entries: Iterator[tuple[K, T]], take: Callable[[K, T], None]) -> int:
    """Goes on past a bad entry, so that one start shows several mistakes. Returns the count of entries."""
    problems: list[InputError] = []
    count = 0
    try:
        for entry in entries:
            count += 1
            try:
                take(*entry)
            except InputError as problem:
                problems.append(problem)
                is_everywhere = (
                    problem.code.endswith(("_column", "_columns")) or problem.code in _OF_THE_OPTIONS
                )
                if len(problems) == _PROBLEMS_SHOWN or is_everywhere:
                    break
    except InputError as unreadable:
        problems.append(unreadable)
    if problems:
        raise InputError(problems[0].code, "\n".join(problem.message for problem in problems))
    return count


def _key(record: Mapping[str, Any], name: str, where: str, flag: str = "--on") -> str:
    if (column := find_column(name, record, where)) is None:
        message = f"{where}: there is no field {name!r}, only {shortened(', '.join(record))}. Check {flag}."
        raise InputError("missing_column", message)
    if (key := as_text(record[column], where, column)) is None:
        raise InputError(
            "missing_value", f"{where}, field {column!r}: the key for {flag} is empty. Fill it in."
        )
    return key.strip()


def _join_key(record: Mapping[str, Any], on: str, where: str) -> str:
    """The two files may come from programs that spell an accent, or a whole number, differently."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", unicodedata.normalize("NFC", _key(record, on, where)))


def _stage_join(db: sqlite3.Connection, path: Path, on: str, expected: Expected, encoding: Encoding) -> None:
    with open_records(path, expected, encoding) as (source, entries):
        for line, record in entries:
            key = _join_key(record, on, where := f"{source} {line}")
            if first := db.execute("SELECT line FROM joined WHERE key = ?", (key,)).fetchone():
                message = f"{where}, field {on!r}: {shortened(key)!r} is already on {source.split()[-1]}"
                raise InputError("duplicate_join_key", f"{message} {first[0]}. Keep one.")
            db.execute("INSERT INTO joined VALUES (?, ?, ?)", (key, line, pickle.dumps(record)))


def _joined(
    db: sqlite3.Connection, record: dict[str, Any], options: InputOptions, where: str
) -> dict[str, Any]:
    """Where both files have a column, the row's own value stands unless it is empty."""
    if not options.on:
        return record
    key = _join_key(record, options.on, where)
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
