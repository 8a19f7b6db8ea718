"""Holding a reviewer's word to the rules. Code can only make a review stricter, and never accepts for it."""

from collections.abc import Sequence
from typing import NamedTuple

from verifier.steps.case import StepCase
from verifier.steps.claims import results_of
from verifier.steps.replies import Assessment
from verifier.steps.results import Claim, Search, StepReview, StepVerdict


class _Ruling(NamedTuple):
    verdict: StepVerdict
    reason: str
    trace_back_to: int | None = None


def ruled(
    case: StepCase, said: Assessment, claims: Sequence[Claim], searches: Sequence[Search]
) -> StepReview:
    ruling = _ruling(case, said, claims, searches)
    notes = []
    if ruling.verdict != said.verdict:
        notes.append(f"The rules changed the reviewer's verdict, whose ground was: {said.reason}")
    if ruling.verdict == "ACCEPT" and said.gap:
        notes.append(f"The reviewer found the goal met, and wrote as the gap: {said.gap}")
    if case.untagged:
        notes.append("The report tags none of its conclusions as [verified], [easy-verify] or [hard-verify].")
    unrefuted = [search.claim for search in searches if not search.counterexample]
    searched = "".join(f" A search found no counterexample to: {claim}" for claim in unrefuted)
    may_answer = ruling.verdict == "ACCEPT" and case.is_last
    return StepReview(
        step=case.step,
        verdict=ruling.verdict,
        trace_back_to=ruling.trace_back_to,
        reason=" ".join((ruling.reason + searched).split()),
        notes=tuple(notes),
        goal=case.goal,
        achieved=said.achieved,
        goal_met="NO" if said.misreading else said.goal_met,
        gap=said.misreading or (None if said.goal_met == "YES" else said.gap),
        misreading=said.misreading,
        claims=tuple(claims),
        inconsistency=said.inconsistency,
        code_issue=said.code_issue,
        untagged=case.untagged,
        searches=tuple(searches),
        results=()
        if said.misreading
        else tuple(results_of(case.step, said, claims, searches, may_answer=may_answer)),
    )


def _ruling(case: StepCase, said: Assessment, claims: Sequence[Claim], searches: Sequence[Search]) -> _Ruling:
    if said.misreading:
        return _Ruling("CHALLENGE", _goal_failed(case, said, f"The problem is misread. {said.misreading}"))
    verdict, target = said.verdict, said.trace_back_to if said.verdict == "TRACE_BACK" else None
    faults = [_goal_failed(case, said, said.gap or "")] if said.goal_met != "YES" else []
    for search in searches:
        if found := search.counterexample:
            faults.append(f'A counterexample refutes "{search.claim}": {found.object} {found.why_it_refutes}')
            verdict = "PROPOSE_REPLAN" if search.plan_rests_on_it and verdict != "TRACE_BACK" else verdict
    faults += [
        claim.issue for claim in claims if claim.issue and claim.run and claim.run.outcome == "disagrees"
    ]
    if said.verdict == "ACCEPT":
        issues = [*(claim.issue for claim in claims), said.inconsistency, said.code_issue]
        faults += [issue for issue in issues if issue and issue not in faults]
        if faults:
            return _Ruling("CHALLENGE" if verdict == "ACCEPT" else verdict, " ".join(faults))
    reason = " ".join([*faults, said.reason])
    if verdict != "TRACE_BACK":
        return _Ruling(verdict, reason)
    if target == case.step:
        return _Ruling("CHALLENGE", reason)
    if target is None or not 1 <= target < case.step:
        return _Ruling("PROPOSE_REPLAN", f"{reason} No earlier step could be named as the cause.")
    return _Ruling(verdict, reason, target)


def _goal_failed(case: StepCase, said: Assessment, gap: str) -> str:
    asked, produced, gap = (text.strip().rstrip(".") for text in (case.goal, said.achieved, gap))
    return f"Goal Gate FAILED. Asked: {asked}. Produced: {produced}. Gap: {gap}."
