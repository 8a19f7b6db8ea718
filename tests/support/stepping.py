"""Scripted reviewers of steps."""

import re

from tests.support.fake_server import Answer
from tests.support.schema_judge import duty

PLAN = ["Find a lower bound.", "Show that it is reached.", "State the minimum."]


def said(verdict="ACCEPT", **changes):
    review = dict.fromkeys(("misreading", "inconsistency", "code_issue", "trace_back_to"))
    review |= {
        "achieved": "A bound.",
        "goal_met": "YES",
        "gap": "none",
        "reason": "So it is.",
        "verdict": verdict,
    }
    return review | {"claims": [], "extremal_claims": [], "results": []} | changes


def claim(text, tag="hard-verify", issue=None, code=None):
    return {"claim": text, "tag": tag, "issue": issue, "code": code}


def extremal(text, *, proved=False, rests=False):
    given = {"assumptions": "n is odd.", "method": "A greedy choice."}
    return {"claim": text, **given, "both_directions_proved": proved, "plan_rests_on_it": rests}


def result(tag, text, *, one_sided=False):
    return {"tag": tag, "text": text, "needs_unproved_direction": one_sided}


NOT_FOUND = {"tried": ["Small n."], "outcome": {"remaining_doubt": "Large n.", "verdict": "NOT_FOUND"}}
_REFUTATION = {"object": "n = 9.", "why_it_refutes": "It gives 2.", "evidence": "9 is odd."}
FOUND = NOT_FOUND | {"outcome": _REFUTATION | {"verdict": "FOUND_COUNTEREXAMPLE"}}


def replying(review, search=NOT_FOUND, comparison=None):
    """Each is a reply's content, or a reply of the fake server's own kind."""

    def respond(asked):
        reply = {"step_review": review, "counterexample_search": search, "run_comparison": comparison}[
            duty(asked)
        ]
        return Answer(reply) if isinstance(reply, dict | str) else reply

    return respond


def step_of(asked):
    return int(re.search(r"Review the report on step (\d+)\.", asked.user)[1])
