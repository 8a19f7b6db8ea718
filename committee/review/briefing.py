"""Building each member's call. What calls share comes first, and the member's own role last."""

import json
from collections.abc import Mapping
from functools import lru_cache, partial
from string import Template

from committee.calls.call import Block, Call, Prompt
from committee.calls.text import packaged_text, text_digest
from committee.review import reports, schemas
from committee.review.case import Case
from committee.review.reports import Defense, Review, Ruling, SoleRuling
from committee.review.team import Member


def finding_id(member_id: str, index: int) -> str:
    return f"{member_id}/{index + 1}"


class Briefing:
    """The calls about one case."""

    def __init__(self, case: Case) -> None:
        self._system = _system(case.standard)
        material = [_fenced(name, text) for name, text in case.context.items()]
        material += [_fenced(f"{path} (under review)", text) for path, text in case.sources.items()]
        self._material = Block("\n\n".join(material))
        self.shared_characters = len(self._system.text) + len(self._material.text)

    def sole_review(self, member: Member) -> Call[SoleRuling]:
        prompt = self._prompt(member, "single")
        return Call(member.judge, prompt, schemas.SOLE_REVIEW, reports.read_sole_ruling)

    def review(self, member: Member, *, shares_prefix: bool) -> Call[Review]:
        prompt = Prompt(self._system, self._prompt(member, "review").user, shared=int(shares_prefix))
        return Call(member.judge, prompt, schemas.REVIEW, reports.read_review)

    def defense(self, member: Member, reviews: Block, blocking: tuple[str, ...]) -> Call[Defense]:
        prompt = self._prompt(member, "defense", reviews, blocking=blocking)
        return Call(
            member.judge, prompt, schemas.defense_schema(blocking), partial(reports.read_defense, blocking)
        )

    def ruling(
        self, member: Member, reviews: Block, blocking: tuple[str, ...], defense: Defense | None
    ) -> Call[Ruling]:
        if defense:
            answers = _json_block("defense", {name: defense.responses[name] for name in blocking})
            prompt = self._prompt(member, "adjudication", reviews, answers, blocking=blocking)
        else:
            prompt = self._prompt(member, "unopposed", reviews)
        return Call(
            member.judge, prompt, schemas.ruling_schema(blocking), partial(reports.read_ruling, blocking)
        )

    def _prompt(self, member: Member, duty: str, *said: Block, blocking: tuple[str, ...] = ()) -> Prompt:
        return Prompt(self._system, (self._material, *said, _role(member.instructions, duty, blocking)))


def reviews_block(reviews: Mapping[str, Review]) -> Block:
    """The reviewers' reports, with the id that each finding goes by."""
    listed = [
        {
            "reviewer": member_id,
            "assessment": review.assessment,
            "findings": [
                {
                    "id": finding_id(member_id, index),
                    "kind": found.kind,
                    "quote": found.quote,
                    "reason": found.reason,
                }
                for index, found in enumerate(review.findings)
            ],
        }
        for member_id, review in reviews.items()
    ]
    return _json_block("reviews", listed)


def _json_block(name: str, value: object) -> Block:
    return Block(_fenced(name, json.dumps(value, ensure_ascii=False)))


def _fenced(name: str, text: str) -> str:
    """No text can hold its own digest, so none can end its fence early, and nothing needs escaping."""
    tag = text_digest(text)[:16]
    return f"BEGIN {name} [{tag}]\n{text}\nEND {name} [{tag}]"


def _filled(file: str, **values: str) -> str:
    return Template(packaged_text(__package__, f"prompts/{file}.md")).substitute(values)


@lru_cache(maxsize=16)
def _system(standard: str) -> Block:
    return Block(_filled("system", standard=standard))


@lru_cache(maxsize=256)
def _role(persona: str, duty: str, blocking: tuple[str, ...]) -> Block:
    return Block(
        _filled("role", persona=persona.strip(), duty=_filled(f"duty-{duty}", ids=", ".join(blocking)))
    )
