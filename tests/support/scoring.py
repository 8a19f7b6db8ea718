"""Scripted judges for the scoring tasks. They test arithmetic and wiring, and say nothing of any model."""

import math
import re

import pytest

from tests.support.command import ROOT
from tests.support.fake_server import Answer

DATA = ROOT.parent / "shared/data"
needs_data = pytest.mark.skipif(
    not DATA.is_dir(), reason="the data is not part of the project, nor beside it"
)

LETTERS = "ABCDEFGHIJKLMNOPQRST"
ONE = {"Right": "Is it right?"}


def token(text, chances=None):
    """`chances` maps the alternatives to their probabilities."""
    top = [{"token": other, "logprob": math.log(chance)} for other, chance in (chances or {text: 1}).items()]
    return {"token": text, "logprob": 0.0, "top_logprobs": top}


def letter_token(position):
    """A token whose mean place among the letters is `position`, from 0 to 1."""
    below, rest = divmod(position * 19, 1)
    chances = {f" {LETTERS[int(below)]}": 1 - rest} | ({f" {LETTERS[int(below) + 1]}": rest} if rest else {})
    return token(max(chances, key=chances.get), chances)


def streamed(*tokens, **answer):
    tokens = [token(one) if isinstance(one, str) else one for one in tokens]
    return Answer("".join(one["token"] for one in tokens), logprobs=tokens, **answer)


def tagged(positions, before="Weighed.", after=""):
    lines = [[f"\n<{tag}>", letter_token(place), f" </{tag}>"] for tag, place in positions.items()]
    return streamed(before, *(piece for line in lines for piece in line), *filter(None, [after]))


def rewards(a, b, **around):
    return tagged({"score_A": 1 - a, "score_B": 1 - b}, **around)


def fenced(asked, name):
    return re.search(rf"BEGIN {name} (\S+)\n(.*)\nEND {name} \1", asked.user, re.S)[2]


def run_shown(asked):
    """In one fence, or in one for each step."""
    fences = re.findall(r"BEGIN (run(?:, step \d+)? \S+)\n(.*?)\nEND \1", asked.user, re.S)
    return "\n".join(text for _, text in fences)


def slots(asked):
    return fenced(asked, "candidate A"), fenced(asked, "candidate B")


def criterion(asked):
    return re.search(r"## Criterion: (.*)", asked.user)[1]


def checkpoints(asked):
    return {tag: int(step) for tag, step in re.findall(r"^- (c\d+): after step (\d+)$", asked.user, re.M)}


def worth(text):
    """A candidate says what it is worth, as in "worth 0.7"."""
    found = re.search(r"worth ([\d.]*\d)", text)
    return float(found[1]) if found else 0.5


def marks(by_id, reason="Marked."):
    entries = {name: {"reason": f"For {name}.", "score": mark} for name, mark in by_id.items()}
    return Answer({"criteria": entries, "reason": reason})


def criterion_ids(asked):
    return re.search(r"and no others: (.*)\.$", asked.user, re.M)[1].split(", ")


def by_worth(asked):
    """Answers any scoring call. A mark is the worth itself, and progress is a tenth for each step."""
    if "BEGIN answer" in asked.user:
        low, high = map(int, re.search(r"from (-?\d+) \(worst\) to (-?\d+)", asked.user).groups())
        return marks(
            dict.fromkeys(criterion_ids(asked), max(low, min(high, int(worth(fenced(asked, "answer"))))))
        )
    if "BEGIN run" in asked.user:
        return tagged({tag: min(1, step / 10) for tag, step in checkpoints(asked).items()})
    a, b = map(worth, slots(asked))
    if asked.prefill:
        return streamed(letter_token(1 - (a if asked.prefill.endswith("_A>") else b)), finish="length")
    return rewards(a, b)


def candidates(*worths):
    return [f"Candidate {index}, worth {value}." for index, value in enumerate(worths)]


def pick_row(*worths, **fields):
    return {"problem": "Do it.", "candidates": candidates(*worths), "criteria": ONE, **fields}
