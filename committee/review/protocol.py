"""How a committee reaches its verdict. The awaits are the graph."""

from collections.abc import Collection

from committee.calls.call import Run
from committee.review.briefing import Briefing, finding_id, reviews_block
from committee.review.case import Case
from committee.review.reports import Review
from committee.review.team import Committee, Member
from committee.review.verdict import Verdict, findings_of

# About 1,024 tokens. Providers cache no shorter prefix, so there would be nothing to wait for.
_CACHEABLE_CHARACTERS = 4096


async def review(run: Run, case: Case, team: Committee, *, warm: Collection[str] = ()) -> Verdict:
    """`warm` names the models that charge for a cache write, and so should be made to do only one."""
    briefing = Briefing(case)
    if team.protocol == "single-v1":
        (member,) = team.members
        sole = await run.ask(member.id, briefing.sole_review(member))
        findings = findings_of(case, {member.id: sole.findings}, {}, {})
        return Verdict(valid=sole.valid, reason=sole.reason, findings=tuple(findings))

    reviews = await _reviews(run, briefing, team.at("review"), warm)
    raised = {member_id: report.findings for member_id, report in reviews.items()}
    blocking = tuple(
        finding_id(member_id, index)
        for member_id, objections in raised.items()
        for index, objection in enumerate(objections)
        if objection.kind == "blocking"
    )
    said = reviews_block(reviews)
    (defender,), (adjudicator,) = team.at("defense"), team.at("adjudication")
    defense = await run.ask(defender.id, briefing.defense(defender, said, blocking)) if blocking else None
    ruling = await run.ask(adjudicator.id, briefing.ruling(adjudicator, said, blocking, defense))
    findings = findings_of(case, raised, defense.responses if defense else {}, ruling.resolutions)
    return Verdict(valid=ruling.valid, reason=ruling.reason, findings=tuple(findings))


async def _reviews(
    run: Run, briefing: Briefing, members: list[Member], warm: Collection[str]
) -> dict[str, Review]:
    """All at once, except that reviewers who can read a paid cache wait for the one who writes it."""
    models = [member.judge.model for member in members]
    calls = {m.id: briefing.review(m, shares_prefix=models.count(m.judge.model) > 1) for m in members}
    reviews: dict[str, Review] = {}

    async def ask(member_id: str, followers: list[str]) -> None:
        reviews[member_id] = await run.ask(member_id, calls[member_id])
        if followers:
            await run.all(ask(follower, []) for follower in followers)

    leaders: dict[str, list[str]] = {}
    for member, model in zip(members, models, strict=True):
        first = members[models.index(model)]
        if member is not first and model in warm and briefing.shared_characters >= _CACHEABLE_CHARACTERS:
            leaders[first.id].append(member.id)
        else:
            leaders[member.id] = []
    await run.all(ask(leader, followers) for leader, followers in leaders.items())
    return {member.id: reviews[member.id] for member in members}
