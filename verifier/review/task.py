"""A row becomes a case with one source, and goes before the committee."""

import json
from collections.abc import Mapping
from string import Template

from committee.calls.call import Block, Record, Run
from committee.calls.model import Model
from committee.calls.text import canonical_json, packaged_text
from committee.review.case import Case
from committee.review.protocol import review
from committee.review.team import Committee
from committee.review.verdict import Verdict
from verifier.review.summary import ReviewSummary
from verifier.tasks.task import Fields

_TRUE = ("true", "1", "1.0", "yes", "y", "t", "valid", "correct", "pass")
_FALSE = ("false", "0", "0.0", "no", "n", "f", "invalid", "incorrect", "fail")


class ReviewRow(Record):
    problem: str
    proof: str
    reference_solution: str | None = None
    grading_guidelines: str | None = None


class ReviewTask:
    name = "review"
    row_model = ReviewRow

    def __init__(self, team: Committee, rules: str | None = None) -> None:
        rules = rules or packaged_text(__package__, "standard.md")
        self._team = team
        self._standard = Template(packaged_text(__package__, "material.md")).substitute(
            standard=rules.strip()
        )
        self.setup = Block(
            canonical_json({"task": self.name, "committee": team.model_dump(), "rules": rules})
        )
        in_order = [*team.at("review"), *team.at("defense"), *team.at("adjudication")]
        self.calls = {member.id: member.judge for member in in_order}

    @classmethod
    def from_setup(cls, setup: Block) -> "ReviewTask":
        stored = json.loads(setup.text)
        return cls(Committee.model_validate(stored["committee"]), stored["rules"])

    async def protocol(self, run: Run, fields: Fields, models: Mapping[str, Model]) -> Verdict:
        context = {
            name: fields[name] for name in ReviewRow.model_fields if name != "proof" and name in fields
        }
        case = Case(self._standard, context, {"proof": fields["proof"]})
        return await review(
            run, case, self._team, warm=[name for name in models if models[name].pays_to_cache]
        )

    def read_label(self, value: object) -> bool:
        word = str(value).strip().lower()
        if word not in _TRUE + _FALSE:
            raise ValueError(
                "Write true or false (or 1/0, yes/no, valid/invalid, correct/incorrect, pass/fail)"
            )
        return word in _TRUE

    def summary(self) -> ReviewSummary:
        return ReviewSummary()
