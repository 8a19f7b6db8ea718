"""A mark, a pick or a rating as one vote of a panel. Each is one call, and needs no logprobs."""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

from committee.calls.call import Block, Run, Schema
from committee.calls.errors import InvalidReply
from committee.calls.model import Model
from committee.calls.nodes import closed_object, nullable, one_of, string
from committee.panel.ballots import Ballot
from committee.panel.protocol import Sitting
from verifier.scoring.asking import Asker, Question
from verifier.scoring.evidence.exhibit import Exhibit
from verifier.scoring.evidence.intake import Work
from verifier.scoring.grade import GradeTask
from verifier.scoring.marker import Marker
from verifier.scoring.marking import mark_of
from verifier.scoring.picks import CompareTask, SelectTask
from verifier.scoring.results import Comparison, CriterionMark, Mark, Selection
from verifier.scoring.rubric import Rubric
from verifier.scoring.sheets import PairSheets, wording
from verifier.scoring.task import ScoringTask
from verifier.tasks.panel import Cast, Told, Voter, fingerprint
from verifier.tasks.task import Fields
from verifier.tasks.values import Scale

_RATING_SCALE = (1, 10)
_PICK = Schema("pick", closed_object(reason=string(2000), better=nullable(one_of("A", "B"))))


class _Marked(NamedTuple):
    mark: Mark | None
    dropped: float


def _told(
    task: ScoringTask[Any], fields: Fields, scale: Scale | None = None, pass_at: float | None = None
) -> Told:
    rubric = task.rubric(fields).as_written()
    settings, note = [task.settings.rules, scale, pass_at], fields.get("ground_truth_note")
    return Told(fingerprint(list(task.judges), settings, rubric, note), rubric, scale, pass_at)


async def _marked(marker: Marker, run: Run, models: Mapping[str, Model], work: Work, problem: str) -> Cast:
    (found,) = await marker.mark(run, models, Exhibit(work, problem), 1)
    mark = mark_of([found.answer], marker.criteria, marker.scale, None, 0) if found.answer.marks else None
    return Cast(mark.score if mark else None, _Marked(mark, found.dropped[0]))


class VotingGrade(GradeTask, Voter[Mark]):
    votes = "mark"

    def told(self, fields: Fields) -> Told:
        self.check(fields)
        return _told(self, fields, self.scale(fields), self.pass_at(fields))

    def right(self, label: Any, fields: Fields) -> tuple[int, ...]:
        if (pass_at := self.pass_at(fields)) is None:
            return ()
        return (int(label if isinstance(label, bool) else label >= pass_at),)

    async def vote(self, run: Run, fields: Fields, models: Mapping[str, Model], ballot: Ballot) -> Cast:
        marker = self.marker(fields, may_abstain=True)
        return await _marked(marker, run, models, fields["answer"], fields["problem"])

    def result(self, fields: Fields, sitting: Sitting, details: Mapping[Ballot, _Marked]) -> Mark:
        """The score is the mean of the marks that were asked for.

        Whether it passes is the panel's decision.
        """
        marks, (low, high) = [one.mark for one in details.values() if one.mark], self.scale(fields)
        scores = [vote for vote in sitting.votes.values() if vote is not None]
        score, pass_at = fmean(scores) if scores else None, self.pass_at(fields)
        by_id = defaultdict[str, list[CriterionMark]](list)
        for criterion in (criterion for mark in marks for criterion in mark.criteria):
            by_id[criterion.id].append(criterion)
        by_nearness = sorted(marks, key=lambda mark: abs((mark.score or 0) - (score or 0)))
        return Mark(
            score=score,
            normalized=None if score is None else (score - low) / (high - low),
            passed=None if pass_at is None or sitting.winner is None else bool(sitting.winner),
            reason=by_nearness[0].reason if marks else "Every judge abstained.",
            criteria=tuple(map(_pooled, by_id.values())),
            scale=(low, high),
            pass_at=pass_at,
            per_rep_scores=tuple(scores),
            dropped=max(one.dropped for one in details.values()),
        )


def _pooled(given: list[CriterionMark]) -> CriterionMark:
    marks = tuple(mark for one in given for mark in one.marks)
    return given[0].model_copy(update={"marks": marks, "score": fmean(marks)})


class VotingCompare(CompareTask, Voter[Comparison]):
    votes = "pick"

    def told(self, fields: Fields) -> Told:
        return _told(self, fields)

    def right(self, label: Any, fields: Fields) -> tuple[int, ...]:
        return _best(label)

    async def vote(self, run: Run, fields: Fields, models: Mapping[str, Model], ballot: Ballot) -> Cast:
        rubric, asker = self.rubric(fields), Asker(run, self.settings)
        opening, slots = self.opening("chooser", fields, rubric.note), (1, 0) if ballot.repeat % 2 else (0, 1)
        is_weighted = len({one.weight for one in rubric.criteria}) > 1
        listed = (one.as_markdown() + f"\nWeight: {one.weight:g}" * is_weighted for one in rubric.criteria)
        question = Question(Block(wording("pick", criteria="\n\n".join(listed))), _PICK, lambda _: _read_pick)
        await asker.measure_windows(models, _PICK)
        sheets = PairSheets(opening, [Exhibit(work, fields["problem"]) for work in fields["candidates"]])
        (found,) = await asker.repeated("pick", question, 1, opening, partial(sheets.sheet, slots))
        picked = slots["AB".index(found.answer)] if found.answer else None
        return Cast(picked, dict(zip(slots, found.dropped, strict=True)))

    def result(
        self, fields: Fields, sitting: Sitting, details: Mapping[Ballot, Mapping[int, float]]
    ) -> Comparison:
        dropped = [max(one[index] for one in details.values()) for index in (0, 1)]
        return Comparison(**_picked(self, fields, sitting, dropped))


def _read_pick(reply: Any) -> str:
    """Empty for an abstention."""
    better = reply.get("better", "") if isinstance(reply, dict) else ""
    if better is not None and (not isinstance(better, str) or better.upper() not in ("A", "B")):
        raise InvalidReply("reply_invalid", 'The reply must be an object whose `better` is "A", "B" or null.')
    return better.upper() if better else ""


class _Rating(ScoringTask[Any]):
    """Each candidate is rated by itself, so its place among the others plays no part."""

    def options(self, fields: Fields) -> int:
        return len(fields["candidates"])

    def told(self, fields: Fields) -> Told:
        return _told(self, fields, self._scale(self.rubric(fields)))

    def right(self, label: Any, fields: Fields) -> tuple[int, ...]:
        return _best(label)

    async def vote(self, run: Run, fields: Fields, models: Mapping[str, Model], ballot: Ballot) -> Cast:
        work = fields["candidates"][ballot.candidate]
        return await _marked(self._marker(fields), run, models, work, fields["problem"])

    def _marker(self, fields: Fields) -> Marker:
        rubric = self.rubric(fields)
        opening = self.opening("grader", fields, rubric.note)
        return Marker(self.settings, opening, rubric.criteria, self._scale(rubric), may_abstain=True)

    def _scale(self, rubric: Rubric) -> Scale:
        return self.settings.scale or rubric.span or _RATING_SCALE

    def _found_by(
        self, fields: Fields, sitting: Sitting, details: Mapping[Ballot, _Marked]
    ) -> dict[str, Any]:
        dropped = [0.0] * self.options(fields)
        for ballot, one in details.items():
            dropped[ballot.candidate or 0] = max(dropped[ballot.candidate or 0], one.dropped)
        return _picked(self, fields, sitting, dropped)


class RatingCompare(_Rating, CompareTask, Voter[Comparison]):
    votes = "rating"

    def result(self, fields: Fields, sitting: Sitting, details: Mapping[Ballot, _Marked]) -> Comparison:
        return Comparison(**self._found_by(fields, sitting, details))


class RatingSelect(_Rating, SelectTask, Voter[Selection]):
    votes = "rating"

    def result(self, fields: Fields, sitting: Sitting, details: Mapping[Ballot, _Marked]) -> Selection:
        def standing(index: int) -> tuple[float, float]:
            """Most have no vote at all, and are told apart by their ratings."""
            given = [
                vote for one, vote in sitting.votes.items() if one.candidate == index and vote is not None
            ]
            return -round(sitting.decision.shares[index], 12), -fmean(given) if given else math.inf

        ranking = tuple(sorted(range(self.options(fields)), key=standing))
        return Selection(
            **self._found_by(fields, sitting, details), ranking=ranking, n_comparisons=0, pivots=()
        )


def _best(outcomes: list[float]) -> tuple[int, ...]:
    best = tuple(index for index, outcome in enumerate(outcomes) if outcome == max(outcomes))
    return best if len(best) < len(outcomes) else ()


def _picked(task: ScoringTask[Any], fields: Fields, sitting: Sitting, dropped: list[float]) -> dict[str, Any]:
    leaders = sitting.decision.leaders
    return {
        "index": sitting.winner,
        "tied": leaders if len(leaders) > 1 else (),
        "scores": sitting.decision.shares,
        "criteria": [criterion.id for criterion in task.rubric(fields).criteria],
        "mode": "votes",
        "dropped": dropped,
        "evidence": (),
    }
