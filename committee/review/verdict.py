"""A committee's decision, with the findings behind it."""

from collections.abc import Iterator, Mapping, Sequence

from committee.calls.call import Record
from committee.review.briefing import finding_id
from committee.review.case import Case, Location
from committee.review.reports import Kind, Objection, Outcome, Resolution


class Finding(Record):
    """One objection or remark. Only a blocking one is answered and ruled on.

    `quote` is kept only if the source really holds it, and `location` only if it does so once.
    """

    id: str
    member: str
    kind: Kind
    reason: str
    quote: str | None = None
    location: Location | None = None
    defense: str | None = None
    outcome: Outcome | None = None
    ruling: str | None = None


class Verdict(Record):
    valid: bool
    reason: str
    findings: tuple[Finding, ...]


def findings_of(
    case: Case,
    raised: Mapping[str, Sequence[Objection]],
    responses: Mapping[str, str],
    resolutions: Mapping[str, Resolution],
) -> Iterator[Finding]:
    for member_id, objections in raised.items():
        for index, objection in enumerate(objections):
            name = finding_id(member_id, index)
            places = case.find(objection.quote or "")
            resolution = resolutions.get(name)
            yield Finding(
                id=name,
                member=member_id,
                kind=objection.kind,
                reason=objection.reason,
                quote=objection.quote if places else None,
                location=places[0] if len(places) == 1 else None,
                defense=responses.get(name),
                outcome=resolution.outcome if resolution else None,
                ruling=resolution.reason if resolution else None,
            )
