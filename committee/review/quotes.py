"""Finding a quotation whose typography is not quite that of its source."""

# ruff: noqa: RUF001 (look-alike characters are the subject)

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate

# What a model swaps freely. Nothing here changes what a formula says: letter case, digits, brackets
# and raised or double-struck characters all still count.
_SAME = {
    "'": "‘’‚‛′ʼ´`", '"': "“”„‟″«»", "-": "‐‑‒–—―−", "*": "∗·⋅×", "|": "∣", "/": "⁄∕", "...": "…⋯",
    "<=": "≤⩽", ">=": "≥⩾", "!=": "≠", "->": "→", "=>": "⇒", "ε": "ϵ", "φ": "ϕ", "μ": "µ",
    "ff": "ﬀ", "fi": "ﬁ", "fl": "ﬂ", "ffi": "ﬃ", "ffl": "ﬄ",
    # A source can itself have been through JSON with single backslashes.
    "\\f": "\f", "\\b": "\b",
}  # fmt: skip
_COMMANDS = {
    "\\le": "<=", "\\leq": "<=", "\\ge": ">=", "\\geq": ">=", "\\ne": "!=", "\\neq": "!=", "\\to": "->",
    "\\cdot": "*", "\\times": "*", "\\dots": "...", "\\ldots": "...", "\\cdots": "...",
    "\\dfrac": "\\frac", "\\tfrac": "\\frac", "\\left": "", "\\right": "",
}  # fmt: skip
_PLAIN = _COMMANDS | {character: plain for plain, characters in _SAME.items() for character in characters}
# Spaces, the delimiters of mathematics and Markdown's bold are left out.
_LEFT_OUT = r"[^\S\f]+|\f(?![a-z])|\$|\*\*(?!\d)|\\[][(),;!]|[\u00ad\u200b-\u200d\ufeff]"
_PIECE = re.compile(rf"({_LEFT_OUT})|\\[A-Za-z]+|[A-Za-z0-9]+|.")
_AROUND = " \"'“”‘’…"
_MIN_CHARACTERS = 6  # anything shorter is found by chance


class Folded:
    """A text in plain typography, with where each piece of that came from."""

    def __init__(self, source: str) -> None:
        pieces = [piece for piece in _PIECE.finditer(source) if not piece[1]]
        plain = [_PLAIN.get(piece[0], unicodedata.normalize("NFD", piece[0])) for piece in pieces]
        self._source, self._text = source, "".join(plain)
        self._spans = [piece.span() for piece in pieces]
        self._starts = list(accumulate(map(len, plain), initial=0))

    def spans(self, quote: str) -> Iterator[tuple[int, int]]:
        """Where the source has the quotation, less any quotation marks, dots or stop around it."""
        words = Folded(quote.strip(_AROUND).removeprefix("...").rstrip(".,;"))._text
        end = 0
        while len(words) >= _MIN_CHARACTERS and (start := self._text.find(words, end)) >= 0:
            end = start + len(words)
            first, after = bisect_right(self._starts, start) - 1, bisect_left(self._starts, end)
            # Whole pieces only: `n ≤ 10` is not in `n ≤ 100`.
            if (self._starts[first], self._starts[after]) == (start, end):
                yield self._with_delimiters(self._spans[first][0], self._spans[after - 1][1])

    def _with_delimiters(self, start: int, end: int) -> tuple[int, int]:
        """So that a formula at either end is still typeset."""
        source = self._source
        for opening, closing in (("$$", "$$"), ("$", "$"), ("\\(", "\\)"), ("\\[", "\\]")):
            before = source.endswith(opening, 0, start) * len(opening)
            after = source.startswith(closing, end) * len(closing)
            wider = source[start - before : end + after]
            if sum(map(wider.count, {opening, closing})) % 2 == 0:
                start, end = start - before, end + after
        return start, end
