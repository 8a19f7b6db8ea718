"""From bytes to JSON with one meaning, and from JSON to a checked document."""

import json
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NoReturn, TypeVar

from pydantic import ValidationError

from committee.calls.shapes import Broken, Shape, located
from committee.calls.text import encodable
from verifier.workunits.digests import canonical_digest

S = TypeVar("S", bound=Shape, covariant=True)

_DEEPEST = 64
_ADVICE = {
    "missing": "This field is required. Add it.",
    "extra_forbidden": "This field is unknown. Remove or respell it.",
    "model_type": "Write a JSON object here.",
    "too_short": "This list is empty. Give at least one entry.",
}


@dataclass(frozen=True)
class Document(Generic[S]):
    """`value` is kept as it was parsed, because the model would turn 2 into 2.0 and change the digest."""

    name: str
    value: Any
    body: S

    @cached_property
    def digest(self) -> str:
        return canonical_digest(self.value)


def document(shape: type[S], value: object, name: object) -> Document[S]:
    with located(name):
        try:
            return Document(str(name), value, shape.model_validate(value))
        except ValidationError as invalid:
            fault = invalid.errors()[0]
            if isinstance(cause := fault.get("ctx", {}).get("error"), Broken):
                raise Broken(cause.code, cause.advice, *fault["loc"], *cause.path) from None
            advice = _ADVICE.get(fault["type"], f"{fault['msg']}.")
            raise Broken("invalid_document", advice, *fault["loc"]) from None


def parse_json(data: bytes) -> Any:
    """Raises `Broken` for all that two JSON readers could understand differently."""
    too_deep = Broken("invalid_json", f"Keep JSON within {_DEEPEST} levels.")
    try:
        text = data.decode("utf-8-sig")
        value = json.loads(text, object_pairs_hook=_object, parse_constant=_not_finite, parse_float=_finite)
    except UnicodeDecodeError:
        raise Broken("invalid_json", "This is not UTF-8. Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        raise Broken("invalid_json", f"Fix the JSON at line {error.lineno} ({error.msg}).") from None
    except Broken:
        raise
    except ValueError:
        raise Broken("invalid_json", "A number has too many digits. Write it as a string.") from None
    except RecursionError:
        raise too_deep from None

    level = [value]
    for _ in range(_DEEPEST + 1):
        if any(isinstance(item, str) and encodable(item) != item for item in level):
            raise Broken("invalid_json", "A string holds half of a surrogate pair. Remove that character.")
        if not (level := [child for item in level for child in _children(item)]):
            return value
    raise too_deep


def _children(value: object) -> list[Any]:
    return [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else []


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value: dict[str, Any] = {}
    for key, item in pairs:
        if key in value:
            raise Broken("invalid_json", f"The key {json.dumps(key[:64])} is given twice. Keep one.")
        value[key] = item
    return value


def _not_finite(_: str) -> NoReturn:
    raise Broken("invalid_json", "JSON has no NaN or infinity. Write a finite number.")


def _finite(text: str) -> float:
    return value if math.isfinite(value := float(text)) else _not_finite(text)
