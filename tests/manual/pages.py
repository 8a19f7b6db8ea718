"""The manual's pages, as blocks, commands, links and anchors."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
README, DOCS = ROOT / "README.md", ROOT / "docs"
PAGES = [README, *sorted(DOCS.glob("*.md"))]


@dataclass(frozen=True)
class Step:
    """What a reader types: one command of an `sh` block, or a whole `python` block."""

    language: str
    text: str


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page):
    """Each as its language and its code."""
    return [(one.info.strip(), one.content) for one in _tokens(page) if one.type in ("fence", "code_block")]


def steps(page):
    found = []
    for language, code in blocks(page):
        if language == "python":
            found.append(Step(language, code))
        elif language == "sh":
            commands = re.split(r"\n| && ", re.sub(r" *\\\n *", " ", code))
            found += [Step(language, one.replace(".venv/bin/", "")) for one in commands if one.strip()]
    return found


def code_spans(page):
    return [one.content for one in _inline(page) if one.type == "code_inline"]


def links(page):
    return [
        one.attrs.get("href") or one.attrs["src"]
        for one in _inline(page)
        if one.type in ("link_open", "image")
    ]


def anchors(page):
    """As GitHub makes them."""
    tokens = _tokens(page)
    headings = [tokens[at + 1].content for at, one in enumerate(tokens) if one.type == "heading_open"]
    return [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]


@cache
def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def _inline(page):
    return [child for one in _tokens(page) for child in one.children or ()]
