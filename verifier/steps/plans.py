"""Plans and lists of texts, as callers have them. Each reader raises `Broken`."""

import re

from committee.calls.shapes import Broken, within
from committee.calls.text import encodable
from verifier.steps.results import VerifiedResult
from verifier.tasks import values

MOST_STEPS = 1000

_NUMBERED = re.compile(r"^[#*\- ]{0,8}(?:step )?(\d{1,4})[.):]\**[ \t]+", re.IGNORECASE | re.MULTILINE)


def texts(given: object, what: str) -> list[str]:
    if (listed := values.decoded(given)) in ([], ()):
        return []
    found = []
    for number, entry in enumerate(values.listed(listed, what, MOST_STEPS), start=1):
        if isinstance(entry, bool) or not isinstance(entry, str | int | float | VerifiedResult):
            with within(f"entry {number}"):
                raise Broken("invalid_field", "Give it as text.")
        found.append(encodable(str(entry)))
    return found


def goals_of(plan: object) -> list[str]:
    """From a list, from text whose steps are numbered from 1, or else from its lines."""
    if isinstance(plan := values.decoded(plan), str):
        marks: list[re.Match[str]] = []
        for mark in _NUMBERED.finditer(plan):
            # A list inside a goal starts again from 1, or is indented further.
            if int(mark[1]) == len(marks) + 1 and (not marks or _indent(mark) == _indent(marks[0])):
                marks.append(mark)
        ends = [*(mark.start() for mark in marks[1:]), len(plan)]
        numbered = [plan[mark.end() : end] for mark, end in zip(marks, ends, strict=False)]
        plan = numbered or [line for line in plan.splitlines() if line.strip()]
    goals = [goal.strip().replace("\r\n", "\n") for goal in texts(plan, "goals")]
    if not goals or not all(goals):
        raise Broken("invalid_field", "Give a goal for each step, and leave none blank.")
    return goals


def _indent(mark: re.Match[str]) -> int:
    return len(mark[0]) - len(mark[0].lstrip())
