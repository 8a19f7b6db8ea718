"""A guess at the encoding of text that is not UTF-8: by its symbols, or else by its language."""

import re
from collections.abc import Sequence

# What Windows, its console and older systems save. Each rarer one would be another way to guess wrong.
ASIAN = ("cp874", "cp932", "euc_jis_2004", "cp949", "gb18030", "big5hkscs")
_WINDOWS = tuple(f"cp{number}" for number in range(1250, 1259))
_LEGACY = (*_WINDOWS, "cp850", "cp866", "mac-roman", "iso8859-2", "koi8-r", *ASIAN)
_WITH_MATHEMATICS = ("mac-roman", "gb18030", "cp932", "cp949", "big5hkscs")

# Punctuation and signs, each in a place where it would be typed.
_SYMBOL = re.compile(
    r"""  [\xa0\u2010-\u2015\u2019…°\xd7÷] | (?<![a-z]) [“\u2018•«§©¬¼½¾£€] | (?: (?<!\s) ” | » ) (?![a-z])
        | (?<=[\w)\]}|]) (?<![a-z]{3}) [²³®™] (?!\d) | (?<=\d) [ºª] | (?<=\b\w) ¹ (?![a-z])
        | (?: (?<![a-z]{2}) | (?!.[a-z]) ) [±·µ\u0391-\u03c9\u2032\u2190-\u2606]
    """,
    re.VERBOSE,
)
_ACCENT_IN_A_NAME = re.compile(r"(?<=[A-Za-z])[áäçéèíïñóôöüß]|\b[ÅÇÉØ](?=[a-z.])")
# The commonest accents of a Mac or a console, which Windows reads as capitals and marks inside a word.
_NOT_WINDOWS = re.compile(rb"[A-Za-z][\x82-\x84\x86-\x8b\x8e\x9f][a-z]|i\x97n\b")
_TIMES_AND_DIVIDE = b"\xd7\xf7"  # letters in the Cyrillic, Greek and Hebrew pages
_WESTERN_LEAD = 1.5
_WORDS_AROUND = 3


def code_page_of(sample: bytes) -> str | None:
    """Symbols go first, as the models of languages know none, and take a lone sign for a Russian word."""
    total = bytes_beyond_ascii(sample)
    is_windows = len(_NOT_WINDOWS.findall(sample)) < total / 10  # a stray one decides nothing
    symbols, is_english = _read_as(sample, "cp1252")
    is_western = is_windows and is_english
    if is_western and symbols:
        return "cp1252"
    # Windows' code pages share most symbols, so the letters choose among them.
    if is_windows and symbols >= total / 2:
        found = _by_language(sample.translate(None, _TIMES_AND_DIVIDE), _WINDOWS, _WESTERN_LEAD)
        if found:
            return found
    # A capital that begins a Western name is a sign on a Mac.
    if not is_western and (found := _by_symbols(sample)):
        return found
    return _by_language(sample, _LEGACY, _WESTERN_LEAD if is_windows else 1 / _WESTERN_LEAD)


def bytes_beyond_ascii(data: bytes) -> int:
    return sum(byte > 127 for byte in data)


def _read_as(sample: bytes, encoding: str) -> tuple[int, bool]:
    """How many symbols it then has, and whether the rest is what English holds."""
    words, symbols = _SYMBOL.subn(" ", sample.decode(encoding, "replace"))
    return symbols, _ACCENT_IN_A_NAME.sub("", words).isascii()


def _by_symbols(sample: bytes) -> str | None:
    for name in _WITH_MATHEMATICS:
        symbols, is_english = _read_as(sample, name)
        if symbols and is_english:
            return name
    return None


def _by_language(sample: bytes, among: Sequence[str], western_lead: float) -> str | None:
    import chardet

    found = chardet.detect_all(
        _telling_words(sample),
        ignore_threshold=True,
        compat_names=False,
        include_encodings=among,
        no_match_encoding=None,
    )
    # A few names in English text fit many code pages alike, so another must be well ahead.
    odds = {
        name: match["confidence"] * (western_lead if name == "cp1252" else 1)
        for match in found
        if (name := match["encoding"]) in among
    }
    return max(odds, key=odds.__getitem__, default=None)


def _telling_words(sample: bytes) -> bytes:
    """Those beyond ASCII and their neighbours, as much English would drown the language that they are in."""
    words = sample.split()
    near = {
        at + step
        for at, word in enumerate(words)
        if not word.isascii()
        for step in range(-_WORDS_AROUND, _WORDS_AROUND + 1)
    }
    return b" ".join(word for at, word in enumerate(words) if at in near) + b"\n"
