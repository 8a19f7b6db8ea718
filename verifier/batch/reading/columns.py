"""From a record's columns to a task's row: what judges see, and what is withheld."""

import difflib
import hashlib
import logging
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from committee.calls.errors import InputError
from committee.calls.shapes import Broken, within
from committee.calls.text import digest, encodable, plain_name, shortened
from committee.calls.typed_json import DEEPEST
from verifier.batch.reading.limits import MOST_COLUMNS, too_many_columns
from verifier.batch.rows import Row
from verifier.tasks.task import Fields, RowReader
from verifier.tasks.values import Unusable

log = logging.getLogger(__name__)

# How R, pandas and databases write a gap. Where text is wanted, these are text.
_GAPS = ("na", "n/a", "nan", "<na>", "null", "none", "\\n")
_WRITTEN_FOR_A_GAP = ("NA", "NaN", "nan", "<NA>", "NULL", "\\N")
_LAYOUTS_KEPT = 256


class FieldError(InputError):
    """A fault in one field of a row."""

    def __init__(self, code: str, message: str, field: str = "") -> None:
        super().__init__(code, message)
        self.field = field


def find_column(name: str, columns: Iterable[str], where: str) -> str | None:
    plain = plain_name(name)
    matches = [column for column in columns if plain_name(column) == plain]
    if name in matches:
        return name
    if len(matches) > 1:
        message = f"{where}: both {matches[0]!r} and {matches[1]!r} could be {name!r}. Rename one."
        raise FieldError("duplicate_column", message, name)
    return matches[0] if matches else None


def is_missing(value: object) -> bool:
    """A number is not missing, even 0."""
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or (isinstance(value, float) and math.isnan(value))


def _is_empty(value: object) -> bool:
    return is_missing(value) or (isinstance(value, list | tuple) and not value)


def is_gap(value: object) -> bool:
    """For a label, or an optional field that is not text."""
    return is_missing(value) or (isinstance(value, str) and value.strip().lower() in _GAPS)


def usable(value: object, where: str, column: str) -> Any:
    if isinstance(value, Unusable):
        raise FieldError("invalid_field", f"{where}, field {column!r}: {value.advice}.", column)
    return value


def as_text(value: object, where: str, column: str) -> str | None:
    if is_missing(value):
        return None
    if type(value) is str and value.isascii():  # the usual case, which needs none of the checks below
        return value
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        kind = {bool: "true or false", dict: "an object"}.get(type(value), f"a {type(value).__name__}")
        raise FieldError(
            "invalid_field", f"{where}, field {column!r}: this is {kind}. Give it as text.", column
        )
    text = str(usable(value, where, column))
    if encodable(text) != text:
        message = f"{where}, field {column!r}: this holds half of a surrogate pair. Remove that character."
        raise FieldError("invalid_field", message, column)
    return text


class RowMaker:
    """Checks the records of one input. `renamed` maps a field to its column, or to "" to withhold it."""

    def __init__(self, task: RowReader, renamed: Mapping[str, str], folder: Path = Path()) -> None:
        self._task, self._folder = task, folder
        declared = task.row_model.model_fields
        self._judged = {name: field.is_required() for name, field in declared.items()}
        self._texts = {name for name, field in declared.items() if field.annotation in (str, str | None)}
        self._settings = {name for name, required in self._judged.items() if not required} - self._texts
        names = {plain_name(name): name for name in (*self._judged, "id", "label")}
        if unknown := [name for name in renamed if plain_name(name) not in names]:
            message = f"--field {unknown[0]}: the {task.name} task has only {', '.join(names.values())}."
            raise InputError("unknown_field", message)
        self._renamed = {names[plain_name(name)]: column for name, column in renamed.items()}
        taken = {plain_name(column) for column in self._renamed.values()}
        self.wanted = {name: name for plain, name in names.items() if plain not in taken} | self._renamed
        self.needed = [self.wanted.get(name) for name, required in self._judged.items() if required]
        label = self._renamed.get("label", "label")
        if label and plain_name(label) in (plain_name(self._renamed.get(it, it)) for it in self._judged):
            raise InputError(
                "label_leak", f"--field would show the label {label!r} to judges. Use another column."
            )
        self._layouts: dict[tuple[str, ...], dict[str, str]] = {}
        self._seen: dict[str, None] = {}  # every column so far, in order
        self._found: dict[tuple[str, str], None] = {}  # and each field with a column that it came from
        self._doubtful: dict[str, str] = {}  # for a column, the first place where its text may mean a gap
        self._first_seen: dict[bytes, int] = {}
        self._copies = Counter[str]()
        self._count = 0

    def make(self, record: Mapping[str, Any], source: str, number: int | None = None) -> Row:
        """`source` and `number` name the record's place, as in "proofs.csv, line" and 7."""
        where = source if number is None else f"{source} {number}"
        layout = self._layout(record, where)
        fields = self.fields(record, where)
        named = as_text(record[layout["id"]], where, layout["id"]) if "id" in layout else None
        row_id = named.strip() if named else self._content_id(fields)
        if number is not None:
            self._check_unique(row_id, where, source, number)
        label = self._label(record, fields, where, layout["label"]) if "label" in layout else None
        used = {column for name, column in layout.items() if name != "label"}
        extra = {
            column: _strict(value, where, column) for column, value in record.items() if column not in used
        }
        self._count += 1
        return Row(self._count - 1, row_id, fields, label, self._task.screen.masked(extra))

    def fields(self, record: Mapping[str, Any], where: str) -> dict[str, Any]:
        layout, fields = self._layout(record, where), {}
        for name, required in self._judged.items():
            column = layout.get(name)
            if column and name in self._task.answer_fields and _is_empty(record[column]):
                fields[name] = [] if name not in self._texts and not is_missing(record[column]) else ""
            elif column and not (is_gap if name in self._settings else is_missing)(value := record[column]):
                if name in self._texts:
                    value = as_text(value, where, column)
                    if not required and value in _WRITTEN_FOR_A_GAP:
                        self._doubtful.setdefault(column, f"{where}, field {column!r}: judges see {value}")
                # Bytes are of use as an image, and that reader refuses what is not one.
                fields[name] = value if name == "images" else usable(value, where, column)
            elif required and column:
                raise FieldError(
                    "missing_value", f"{where}, field {column!r}: this is empty. Fill it in.", column
                )
            elif required:
                raise FieldError(
                    "missing_column",
                    f"{where}: there is no field {self.wanted.get(name) or name!r}, only "
                    f"{shortened(', '.join(record)) or 'an empty row'}. "
                    f"Name the right one with --field {name}=COLUMN.",
                    name,
                )
        try:
            return self._screened(self._task.read_fields(fields, self._folder))
        except Broken as broken:
            if not broken.path:  # it is the options that are at fault
                raise InputError(broken.code, broken.advice) from None
            name, *inside = map(str, broken.path)
            place = ", ".join([where, f"field {layout.get(name, name)!r}", *map(shortened, inside)])
            raise FieldError(broken.code, f"{place}: {broken.advice}", layout.get(name, name)) from None

    def _screened(self, fields: dict[str, Any]) -> dict[str, Any]:
        for name in fields if self._task.has_screened_fields else ():
            with within(name):
                fields[name] = self._task.screen.all_passed(fields[name])
        return fields

    def columns(self) -> tuple[dict[str, str], list[str]]:
        """The columns seen so far: those sent to judges, by field, and those withheld."""
        sent = [(name, column) for name, column in self._found if name in self._judged]
        shown = {column for _, column in sent}
        return dict(sent), [column for column in self._seen if column not in shown]

    def check_columns(self, path: object) -> None:
        """Once all rows are in. A misspelled column would otherwise be withheld without a word."""
        for doubt in self._doubtful.values():
            log.warning("%s as text. If it stands for a gap, leave such cells empty.", doubt)
        unused = {plain_name(it): it for it in self._seen.keys() - {column for _, column in self._found}}
        for name in self.wanted.keys() - {name for name, _ in self._found}:
            if column := self._renamed.get(name):
                message = f"{path}: no row has the field {column!r} of --field {name}={column}."
                raise InputError("missing_column", f"{message} It has {shortened(', '.join(self._seen))}.")
            if column is None and (near := difflib.get_close_matches(plain_name(name), unused, 1, 0.85)):
                message = "%s: the column %r is not read as %s. If it should be, give --field %s=COLUMN."
                log.warning(message, path, unused[near[0]], name, name)

    def _layout(self, record: Mapping[str, Any], where: str) -> dict[str, str]:
        if (keys := tuple(record)) not in self._layouts:
            self._seen |= dict.fromkeys(keys)
            if len(self._seen) > MOST_COLUMNS:
                raise too_many_columns(where)
            found = {name: find_column(column, keys, where) for name, column in self.wanted.items() if column}
            if len(self._layouts) == _LAYOUTS_KEPT:
                self._layouts.clear()
            self._layouts[keys] = {name: column for name, column in found.items() if column}
            self._found |= dict.fromkeys(self._layouts[keys].items())
        return self._layouts[keys]

    def _content_id(self, fields: Fields) -> str:
        plain = {name: it.replace("\r\n", "\n") if isinstance(it, str) else it for name, it in fields.items()}
        name = digest(plain)[:16]
        self._copies[name] += 1
        return f"{name}-{self._copies[name]}"

    def _check_unique(self, row_id: str, where: str, source: str, number: int) -> None:
        fingerprint = hashlib.blake2b(row_id.encode(), digest_size=12).digest()
        if fingerprint in self._first_seen:
            first = f"{source.split()[-1]} {self._first_seen[fingerprint]}"
            message = (
                f"{where}, field {self.wanted['id']!r}: {shortened(row_id)!r} is already the id of {first}."
            )
            raise FieldError(
                "duplicate_id",
                f"{message} Give each row its own, or name another column with --field id=COLUMN.",
                self.wanted["id"],
            )
        self._first_seen[fingerprint] = number

    def _label(self, record: Mapping[str, Any], fields: Fields, where: str, column: str) -> Any:
        if is_gap(value := usable(record[column], where, column)):
            return self._task.null_label
        try:
            return self._task.read_label(value, fields)
        except ValueError as error:
            message = f"{where}, field {column!r}: {shortened(str(value), 40)!r} is not a label. {error}."
            raise FieldError("invalid_label", message, column) from None


def _strict(value: Any, where: str, column: str, depth: int = 0) -> Any:
    """A value that strict JSON can hold: NaN and the infinities become null."""
    if depth > DEEPEST:
        raise FieldError(
            "invalid_field",
            f"{where}, field {column!r}: this nests over {DEEPEST} levels. Flatten it.",
            column,
        )
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: _strict(item, where, column, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_strict(item, where, column, depth + 1) for item in value]
    return value
