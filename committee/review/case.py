"""What a committee is asked to judge, and where in it a quotation stands."""

import itertools
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from committee.calls.call import Record
from committee.review.quotes import Folded


class Location(Record):
    """Lines are those of `str.splitlines`, counted from 1, and the last is included."""

    path: str
    start_line: int
    end_line: int


class _Unwrapped:
    """A source with one space between its words, and where each of its lines begins in that."""

    def __init__(self, path: str, text: str) -> None:
        lines = [" ".join([*line.split(), ""]) for line in text.splitlines()]
        self._path, self._text = path, "".join(lines)
        self._starts = list(itertools.accumulate(map(len, lines), initial=0))

    def places(self, words: str) -> Iterator[Location]:
        end = 0
        while (start := self._text.find(words, end)) >= 0:
            end = start + len(words)
            first, last = bisect_right(self._starts, start), bisect_right(self._starts, end - 1)
            yield Location(path=self._path, start_line=first, end_line=last)


@dataclass(frozen=True)
class Case:
    standard: str  # trusted: the standard of acceptance
    context: Mapping[str, str]  # by name: what the work is judged against
    sources: Mapping[str, str]  # by path: the work itself
    policy: str = ""  # trusted: more points on evidence, which outrank the standard
    most_prompt_bytes: int | None = None
    finds_near_quotes: bool = False

    def find(self, quote: str) -> list[Location]:
        """The first two places where `quote` stands in the sources, however its lines were wrapped."""
        if not (words := " ".join(quote.split())):
            return []
        return list(itertools.islice((place for one in self._unwrapped for place in one.places(words)), 2))

    def cite(self, quote: str) -> tuple[str | None, Location | None]:
        """The quotation in the sources' own words, if they hold it, and its place, if they do so once."""
        if places := self.find(quote):
            return quote, places[0] if len(places) == 1 else None
        near = list(itertools.islice(self._near(quote), 2)) if quote and self.finds_near_quotes else []
        return near[0][0] if near else None, near[0][1] if len(near) == 1 else None

    def _near(self, quote: str) -> Iterator[tuple[str, Location]]:
        for path, text in self.sources.items():
            for start, end in self._folded[path].spans(quote):
                first, last = (len(text[:at].splitlines()) for at in (start + 1, end))
                yield text[start:end], Location(path=path, start_line=first, end_line=last)

    @cached_property
    def _folded(self) -> dict[str, Folded]:
        return {path: Folded(text) for path, text in self.sources.items()}

    @cached_property
    def _unwrapped(self) -> list[_Unwrapped]:
        return [_Unwrapped(path, text) for path, text in self.sources.items()]
