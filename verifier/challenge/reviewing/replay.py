"""Checking a review by holding it again on its own reports, with no model, and comparing the two records."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, TypeAdapter

from committee.calls.allowance import Origin
from committee.calls.errors import InputError
from committee.calls.money import Tokens
from committee.calls.shapes import Json
from committee.providers.targets import provider_and_model
from committee.review.escalation import selection
from committee.review.team import Escalation
from verifier.challenge.artifacts import mismatch, refusing_malformed
from verifier.challenge.chain import Chain
from verifier.challenge.dialect.strict_json import same
from verifier.challenge.reviewing.recorded import Recorded, RecordedRun
from verifier.challenge.reviewing.sitting import SUBSTITUTES, Sitting, record_in, selection_for

_BINDING, _BUDGET = "review_provenance_binding", "review_aggregate_budget"
_Seconds = Annotated[float, Field(ge=0, le=10**6)]
_FACTS = TypeAdapter(
    tuple[Annotated[int, Field(ge=1, le=64)], _Seconds, _Seconds, str, str, str | None, str | None]
)
_SPENT = TypeAdapter(tuple[NonNegativeInt, NonNegativeInt, _Seconds])


async def replay(chain: Chain, envelope: Json, salt: str | None) -> Chain:
    data, stage = envelope["data"], envelope["stage"]
    with refusing_malformed(_BINDING, stage):
        sitting = Sitting(chain, _selection(chain, data, salt), live=False)
        children = {
            child: data[child] for child in ("primary", "escalation") if sitting.selection and data[child]
        }
        sat = {child: entry for child, entry in children.items() if not entry["carried"]}
        failed = {child: entry for child, entry in sat.items() if entry["status"] == "failed"}
        records = (
            {f"{child}/": sat[child]["review"] for child in sat if child not in failed}
            if children
            else {"": data}
        )
        calls = {
            prefix + name: call for prefix in records for name, call in _calls(records[prefix], envelope)
        }
        for entry in failed.values():
            _spent(record_in(entry))
    if failed.keys() - {"escalation"}:
        raise mismatch(_BINDING, stage)

    def find(name: str) -> Recorded:
        if name not in calls:
            raise mismatch(_BINDING, stage)
        return calls[name]

    allowance = sitting.allowance
    allowance.spent_code = allowance.late_code = _BUDGET
    with refusing_malformed(_BINDING, stage):
        replayed = await sitting.hold(RecordedRun(find), failed)
    assert replayed.review
    if sitting.audit_error or not same(replayed.review, data):
        raise mismatch(_BINDING, stage)
    spent = _spent(data)
    over = spent[0] > allowance.requests or spent[1] > allowance.tokens or spent[2] > allowance.seconds
    if over or (allowance.cap and _most_at_once(list(calls.values())) > allowance.cap):
        raise mismatch(_BUDGET, stage)
    return chain.extended(data, replayed.rounds, simulated=envelope["simulation"])


def _selection(chain: Chain, data: Json, salt: str | None) -> Json | None:
    """A host without the salt takes a salted draw as recorded, and checks all that follows from it."""
    wrapper, expected = chain.rulebook.judging, selection_for(chain, salt)
    if not expected or not isinstance(wrapper, Escalation):
        return None
    recorded = data["selection"]
    if salt is None and not chain.review and "salt_sha256" in recorded["inputs"]:
        inputs = expected["inputs"] | {"salt_sha256": recorded["inputs"]["salt_sha256"]}
        expected = selection(wrapper, inputs, recorded["sha256"])
    if not same(expected, recorded):
        message = "The review's draw does not follow from the intake and this host's salt. Review it again."
        raise InputError("escalation_selection_binding", message)
    return expected


def _calls(record: Json, envelope: Json) -> Iterator[tuple[str, Recorded]]:
    alone = [{"member_id": "single", "report": record["decision"], "provenance": record["provenance"]}]
    groups = record["execution"]["groups"] if "execution" in record else []
    traced = {_name(call): call for group in groups for call in group["calls"]}
    for review in record.get("reviews", alone):
        told = review["provenance"]
        times = traced.get(_name(review), {"started_seconds": 0, "finished_seconds": told["elapsed_seconds"]})
        facts = (told["attempts"], times["started_seconds"], times["finished_seconds"])
        origin = (told["provider"], told["endpoint"], told["returned_model"], told["request_id"])
        _FACTS.validate_python((*facts, *origin), strict=True)
        allowed = [provider_and_model(told["configured_model"])[0], *SUBSTITUTES * envelope["simulation"]]
        if told["provider"] not in allowed or (told["endpoint"] == "none") != (
            told["provider"] in SUBSTITUTES
        ):
            message = (
                "The review did not come from the configured provider. Review it again, on a real model."
            )
            raise InputError("untrusted_provider_provenance", message)
        usage = told["usage"]
        tokens = Tokens(int(usage["prompt_tokens"]), int(usage["completion_tokens"])) if usage else None
        yield _name(review), Recorded(review["report"], Origin(*origin), tokens, *facts)


def _name(call: Json) -> str:
    return "/".join(call[key] for key in ("member_id", "region_id") if key in call)


def _spent(record: Any) -> tuple[int, int, float]:
    told = record["provenance"]
    totals = (told["attempts"], told.get("allotted_completion_tokens", 0), told["elapsed_seconds"])
    return _SPENT.validate_python(totals, strict=True)


def _most_at_once(calls: list[Recorded]) -> int:
    """A call that was retried gave up its slot in between, so only the others can be counted."""
    spans = [(call.started, call.finished) for call in calls if call.attempts == 1]
    return max((sum(start <= moment < end for start, end in spans) for moment, _ in spans), default=0)
