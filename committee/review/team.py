"""A resolved committee: all that a review depends on, with no file left to read."""

from committee.calls.call import Judge, Record
from committee.review.definitions import ProtocolName, Stage


class Member(Record):
    id: str
    persona: str
    stage: Stage
    instructions: str
    judge: Judge


class Committee(Record):
    profile: str | None
    protocol: ProtocolName
    members: tuple[Member, ...]

    def at(self, stage: Stage) -> list[Member]:
        return [member for member in self.members if member.stage == stage]
