"""What a committee is asked to judge, and where in it a quotation stands."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from committee.calls.call import Record


class Location(Record):
    """Lines are those of `str.splitlines`, counted from 1, and the last is included."""

    path: str
    start_line: int
    end_line: int


@dataclass(frozen=True, slots=True)
class Case:
    standard: str  # trusted: the standard of acceptance
    context: Mapping[str, str]  # by name: what the work is judged against
    sources: Mapping[str, str]  # by path: the work itself
    policy: str = ""  # trusted: more points on evidence, which outrank the standard
    most_prompt_bytes: int | None = None

    def find(self, quote: str) -> list[Location]:
        """The first two places where `quote` stands in the sources, however its lines were wrapped."""
        if not (words := quote.split()):
            return []
        pattern = re.compile(r"\s+".join(map(re.escape, words)))
        places = []
        for path, text in self.sources.items():
            for match in pattern.finditer(text):
                start, end = (len(text[:upto].splitlines()) for upto in (match.start() + 1, match.end()))
                places.append(Location(path=path, start_line=start, end_line=end))
                if len(places) == 2:
                    return places
        return places
