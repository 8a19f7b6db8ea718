"""The plain vote: one voice for each ballot, and no more asked than could change the outcome."""

import math
from collections.abc import Collection, Sequence

from committee.panel.ballots import EQUAL_WITHIN, Ballot, Decision, Votes, ballots_of, leaders_of, turns
from committee.panel.panel import Panel


def next_step(
    panel: Panel, options: int, votes: Votes, failed: Collection[Ballot]
) -> list[Ballot] | Decision | None:
    """None if the outcome hangs on a ballot that failed."""
    counts, unasked, missing = [0.0] * options, [], 0
    for turn in turns(panel):
        ballots = ballots_of(panel, *turn, [*range(options)])
        if any(ballot in failed for ballot in ballots):
            missing += 1
        elif all(ballot in votes for ballot in ballots):
            chosen = favoured(panel, [votes[ballot] for ballot in ballots])
            for option in chosen:
                counts[option] += 1 / len(chosen)
        else:
            unasked.append(ballots)
    first, second = sorted(counts, reverse=True)[:2]
    # The smallest round that settles it if all of them side with the leader.
    wanted = math.floor((missing + len(unasked) - (first - second) + EQUAL_WITHIN) / 2) + 1
    if panel.votes == "mark" and panel.pass_at is None:  # there is nothing to settle, so every mark counts
        wanted = missing + len(unasked)
    if wanted > 0 and unasked:
        return [ballot for ballots in unasked[:wanted] for ballot in ballots]
    if wanted > 0 and missing:
        return None
    if panel.votes == "mark" and panel.pass_at is None:
        return Decision((), any(vote is not None for vote in votes.values()), ())
    leaders, total = leaders_of(dict(enumerate(counts))), sum(counts)
    shares = tuple(count / total if total else 1 / options for count in counts)
    return Decision(leaders, len(leaders) == 1, shares)


def favoured(panel: Panel, values: Sequence[float | None]) -> Sequence[int]:
    """A judge that leaves one candidate unrated cannot say which is best, and so abstains on all."""
    given = [value for value in values if value is not None]
    if len(given) < len(values):
        return ()
    if panel.votes == "rating":
        return leaders_of(dict(enumerate(given)))
    if panel.votes == "mark":
        return () if panel.pass_at is None else [int(given[0] >= panel.pass_at)]
    return [int(given[0])]
