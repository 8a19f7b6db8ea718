"""Reading the small files that define a committee, with errors that name the file and the field."""

import codecs
import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from committee.calls.errors import InputError
from committee.calls.text import encodable
from committee.review.definitions import Definition

D = TypeVar("D", bound=Definition)

MOST_BYTES = 65_536

_CODE_OF_FIELD = {
    "add_members": "judge_member_count",
    "catalogs": "judge_catalog_count",
    "id": "invalid_identifier",
    "members": "judge_member_count",
    "overrides": "judge_overrides",
    "persona": "judge_reference",
    "personas": "judge_catalog_entries",
    "profile": "judge_reference",
    "profiles": "judge_catalog_entries",
    "protocol": "judge_protocol",
    "stage": "judge_member_stage",
    "timeout_seconds": "number_range",
    "version": "judge_catalog_version",
    **dict.fromkeys(
        ("max_regions", "max_completion_tokens", "max_attempts", "max_response_bytes"), "integer_range"
    ),
}


def read_text(path: Path) -> str:
    """The same text whichever editor saved it: no byte-order mark, and plain line ends."""
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError("file_unreadable", f"Cannot read {path} ({reason}). Check the path.") from None
    if len(data) > MOST_BYTES:
        raise InputError("file_too_large", f"{path} is over {MOST_BYTES:,} bytes. Shorten it.")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if wide else "utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            "file_unreadable", f"{path}, line {line}: this is not UTF-8. Save it as UTF-8."
        ) from None


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError("invalid_json", f"{path}, line {error.lineno}: {error.msg}. Fix the JSON.") from None
    except (ValueError, RecursionError):
        raise InputError("invalid_json", f"{path} nests too deeply or holds too long a number.") from None


def validated(shape: type[D], value: object, where: object) -> D:
    try:
        return shape.model_validate(value)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        field = ".".join(map(str, error["loc"]))
        problem = (
            "This key is unknown; remove it or fix its spelling"
            if error["type"] == "extra_forbidden"
            else error["msg"]
        )
        place = f"{where}, field {field}" if field else where
        raise InputError(_code(error), encodable(f"{place}: {problem}.")) from None


def _code(error: ErrorDetails) -> str:
    location = error["loc"]
    if error["type"] in ("missing", "extra_forbidden", "model_type", "object_fields") or not location:
        return "object_fields"
    if location[-1] == "id" and len(location) == 3 and location[0] in ("personas", "profiles"):
        return "judge_reference"
    return _CODE_OF_FIELD.get(str(location[-1]), "invalid_setting")
