"""The schemas sent to judges, shaped so that a reply that fits is a valid report.

Judges write in key order, so each reason comes before the choice that it leads to.
"""

from functools import lru_cache
from typing import Any, get_args

from committee.calls.call import Schema
from committee.review.reports import ASSESSMENT_CHARACTERS, MOST_FINDINGS, REASON_CHARACTERS, Kind, Outcome

Node = dict[str, Any]


def _object(**properties: Node) -> Node:
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


def _text(most: int) -> Node:
    return {"type": "string", "minLength": 1, "maxLength": most}


def _one_of(*words: str) -> Node:
    return {"type": "string", "enum": [*words]}


def _findings(*kinds: str) -> Node:
    finding = _object(quote={"type": "string", "maxLength": 600}, reason=_REASON, kind=_one_of(*kinds))
    return {"type": "array", "items": finding, "maxItems": MOST_FINDINGS}


def _ruling(field: str, *, clean: Node, anything: Node) -> Node:
    """Either nothing stands against the work and the choice is free, or the work is rejected."""
    return {
        "anyOf": [
            _object(**{field: clean}, reason=_REASON, valid={"type": "boolean"}),
            _object(**{field: anything}, reason=_REASON, valid={"type": "boolean", "enum": [False]}),
        ]
    }


_ASSESSMENT = _text(ASSESSMENT_CHARACTERS)
_REASON = _text(REASON_CHARACTERS)

REVIEW = Schema("review", _object(assessment=_ASSESSMENT, findings=_findings(*get_args(Kind))))
SOLE_REVIEW = Schema(
    "decision",
    _object(
        assessment=_ASSESSMENT,
        ruling=_ruling("findings", clean=_findings("observation"), anything=_findings(*get_args(Kind))),
    ),
)


@lru_cache(maxsize=256)
def defense_schema(blocking: tuple[str, ...]) -> Schema:
    return Schema("defense", _object(responses=_object(**dict.fromkeys(blocking, _REASON))))


@lru_cache(maxsize=256)
def ruling_schema(blocking: tuple[str, ...]) -> Schema:
    def resolutions(*outcomes: str) -> Node:
        return _object(**dict.fromkeys(blocking, _object(reason=_REASON, outcome=_one_of(*outcomes))))

    if blocking:
        ruling = _ruling(
            "resolutions", clean=resolutions("dismissed"), anything=resolutions(*get_args(Outcome))
        )
    else:
        ruling = _object(reason=_REASON, valid={"type": "boolean"})
    return Schema("ruling", _object(ruling=ruling))
