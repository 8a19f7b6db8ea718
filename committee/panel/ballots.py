"""What a panel's rule takes and gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from committee.panel.panel import Panel

# Sums that are equal on paper can differ in their last bits, and that must not name a winner.
EQUAL_WITHIN = 1e-9


class Ballot(NamedTuple):
    """One vote to be asked for. An odd `repeat` of a pick shows the two in swapped order."""

    judge: str
    repeat: int
    candidate: int | None = None  # of a rating


Votes = Mapping[Ballot, float | None]  # None is an abstention


@dataclass(frozen=True, slots=True)
class Decision:
    """Of a verdict or a mark, option 0 is to fail and 1 to pass. `leaders` are the best guess."""

    leaders: tuple[int, ...]
    decided: bool
    shares: tuple[float, ...]  # of the votes or of the odds, for each option
    probability: float | None = None


def ballots_of(panel: Panel, judge: str, repeat: int, candidates: list[int]) -> list[Ballot]:
    if panel.votes != "rating":
        return [Ballot(judge, repeat)]
    return [Ballot(judge, repeat, candidate) for candidate in candidates]


def turns(panel: Panel) -> list[tuple[str, int]]:
    """Every judge's every repeat. All are heard once before any is heard again."""
    most = max(seat.repeats for seat in panel.judges)
    return [(seat.id, repeat) for repeat in range(most) for seat in panel.judges if repeat < seat.repeats]


def every_ballot(panel: Panel, options: int) -> list[Ballot]:
    return [ballot for turn in turns(panel) for ballot in ballots_of(panel, *turn, [*range(options)])]


def leaders_of(scores: Mapping[int, float]) -> tuple[int, ...]:
    best = max(scores.values())
    return tuple(option for option, score in scores.items() if best - score <= EQUAL_WITHIN)
