"""A recording as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from committee.panel.ballots import Ballot
from committee.panel.panel import Kind, Seat
from committee.panel.recording import Recording, vote_missing

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


@dataclass(frozen=True, slots=True)
class Table:
    """`votes` has an array for each judge, by item, candidate and repeat, with NaN for an abstention.

    Only ratings have more than one candidate. A pick is 1 if it took whichever was shown second.
    """

    kind: Kind
    judges: Sequence[Seat]
    votes: Sequence[Floats]
    present: Flags  # by item and option, since items may have different numbers of candidates
    right: Flags

    @classmethod
    def of(cls, recording: Recording) -> Self:
        items, kind = recording.items, recording.votes
        options = np.arange(max(item.options for item in items))
        votes = []
        for seat in recording.judges:
            own = np.full((len(items), len(options) if kind == "rating" else 1, seat.repeats), np.nan)
            for row, item in enumerate(items):
                for column, candidate in enumerate(range(item.options) if kind == "rating" else [None]):
                    ballots = [Ballot(seat.id, repeat, candidate) for repeat in range(seat.repeats)]
                    try:
                        own[row, column] = [item.votes[ballot] for ballot in ballots]
                    except KeyError as missing:
                        raise vote_missing(recording.source, item, missing.args[0]) from None
            if kind == "pick":
                own[..., 1::2] = 1 - own[..., 1::2]
            votes.append(own)
        present = options < np.array([[item.options] for item in items])
        right = np.array([[option in item.right for option in options] for item in items])
        return cls(kind, recording.judges, votes, present, right)

    def __len__(self) -> int:
        return len(self.right)

    def part(self, chosen: Flags) -> Self:
        return replace(
            self,
            votes=[own[chosen] for own in self.votes],
            present=self.present[chosen],
            right=self.right[chosen],
        )

    def rotated(self, most: int) -> Self:
        """Up to `most` copies, one after another, in each of which a later repeat comes first.

        Which repeat came first was chance, so this takes that chance out of the figures.
        The copy that begins with a swapped pick is the item with its two candidates swapped.
        """
        longest = max(seat.repeats for seat in self.judges)
        copies = min(most, longest)
        shifts = [copy * longest // copies for copy in range(copies)]
        if self.kind == "pick":
            both_ways = all(seat.repeats % 2 == 0 for seat in self.judges)
            shifts = [*range(max(2, copies // 2 * 2))] if both_ways else [0]
        rights = [
            self.right[:, ::-1] if self.kind == "pick" and shift % 2 else self.right for shift in shifts
        ]
        return replace(
            self,
            votes=[np.concatenate([np.roll(own, -shift, -1) for shift in shifts]) for own in self.votes],
            present=np.tile(self.present, (len(shifts), 1)),
            right=np.concatenate(rights),
        )

    def evidence(self, judge: int, count: int, centre: float) -> Floats:
        """What a judge's first `count` votes say for each option. NaN where it abstained in all of them."""
        votes = self.votes[judge][..., :count] - centre
        if self.kind == "pick":
            votes[..., 1::2] *= -1
        given = np.isfinite(votes).sum(-1)
        mean = np.nansum(votes, -1) / (np.maximum(given, 1) if self.kind == "rating" else count)
        mean[given == 0] = np.nan
        return mean if self.kind == "rating" else np.concatenate([0 * mean, mean], axis=1)

    def credit(self, leaders: Flags) -> Floats:
        credit: Floats = (leaders & self.right).sum(1) / leaders.sum(1)
        return credit
