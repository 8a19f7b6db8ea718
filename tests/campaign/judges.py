"""A scripted judge for every task. Its reply is drawn from the question, and from nothing else.

So replies differ by row, member and model, and one that is mixed up or made up changes a result.
"""

import hashlib
import random
import re

from tests.support import stepping
from tests.support.fake_server import Answer
from tests.support.scoring import checkpoints, tagged

STAMP = re.compile(r"question-[0-9a-f]{12}")
# What a judge asks to have run, by the program's name.
_INPUTS = {"experiment:scan": {"first": 38, "last": 42}, "check:progression-free": {"numbers": [1, 2, 4]}}


def stamp_of(asked):
    """Names the question. A request that asks again after a bad reply has the same name."""
    question = [asked.body["model"], asked.system, asked.user.partition("\n\n## Correction\n")[0]]
    return f"question-{hashlib.sha256(repr(question).encode()).hexdigest()[:12]}"


def answer_to(asked, stamp):
    """Every text in the reply is `stamp`, so a stored reply says which question it answers."""
    draw, schema = random.Random(stamp), _schema_of(asked.body)
    if schema is None:
        tags = checkpoints(asked) or ("score_A", "score_B")
        return tagged({tag: draw.random() for tag in tags}, before=stamp)
    if "goal_met" in schema["properties"]:
        return Answer(_step_review(draw, stamp))
    return Answer(_Filler(draw, stamp).value("", schema))


def _schema_of(body):
    places = (
        body.get("response_format", {}).get("json_schema"),
        body.get("text", {}).get("format"),
        body.get("output_config", {}).get("format"),
    )
    return next((place["schema"] for place in places if place), None)


def _step_review(draw, stamp):
    claims = [stepping.claim(stamp, "easy-verify", code=f"print({draw.randrange(100)})")]
    extremal = [stepping.extremal(f"{stamp} {number}") for number in range(draw.randrange(3))]
    verdict = "ACCEPT" if draw.random() < 0.7 else "CHALLENGE"
    return stepping.said(verdict, reason=stamp, claims=claims, extremal_claims=extremal)


class _Filler:
    """Fills in a schema as one who has made up their mind, so that the reply does not contradict itself."""

    def __init__(self, draw, stamp):
        self._draw, self._stamp, self._accepts = draw, stamp, draw.random() < 0.6

    def value(self, name, node):
        settled = {"valid": self._accepts, "kind": "blocking", "complete": True}
        if name in settled:
            return settled[name]
        if name in _INPUTS:
            return _INPUTS[name]
        if "anyOf" in node:
            options = [option for option in node["anyOf"] if option.get("type") != "null"]
            return self.value(name, self._draw.choice(options))
        if name == "decision" and "requests" in node["properties"]:
            return {"requests": [self.value("", node["properties"]["requests"]["items"])]}
        if "properties" in node:
            return {key: self.value(key, child) for key, child in node["properties"].items()}
        if "items" in node:
            return self._items(name, node["items"])
        if name == "outcome" and "dismissed" in node["enum"]:
            return "dismissed" if self._accepts else "confirmed"
        if "enum" in node:
            return self._draw.choice(node["enum"])
        return {"string": self._stamp, "null": None}[node["type"]]

    def _items(self, name, item):
        if "start_line" in item.get("properties", {}):
            lines = (1,) if name == "submission.json" else (1, 2)
            return [{"start_line": line, "purpose": self._stamp} for line in lines]
        is_empty = self._accepts if name == "findings" else name == "requests" and not self._accepts
        return [] if is_empty else [self.value("", item)]
