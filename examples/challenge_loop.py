"""A scripted reasoner goes through a challenge, a trace-back and a final answer.

Run it as `python examples/challenge_loop.py [JOURNAL]`. Kill it, run it again, and it goes on where it was.
The reviewer is scripted too, so no key is needed. Put a model's name in its place for a real review.
"""

import asyncio
import re
import sys

from verifier import Verifier

PROBLEM = "Find the sum of the even numbers from 2 to 100."
PLAN = ["Count the terms, with an argument.", "Find their mean.", "Give the sum."]


async def reasoner(turn):
    print(f"reasoner: step {turn.step}, reply {len(turn.exchanges) + 1}", flush=True)
    await asyncio.sleep(0.1)
    if turn.step == 2:
        return "[hard-verify] Pairing 2k with 102 - 2k shows that the mean is 51."
    if turn.step == 3:
        count = 50 if turn.failures else 49
        return f"[hard-verify] The sum is {count} * 51 = {count * 51}."
    if turn.failures:
        return "[hard-verify] The terms are 2k for k from 1 to 50, so there are 50."
    return (
        "[hard-verify] (100 - 2) / 2 gives 49 terms." if turn.exchanges else "[hard-verify] About 50 terms."
    )


async def reviewer(request):
    """Lets the miscount through at first, and notices it at the last step."""
    step, report = re.search(
        r"BEGIN report on step (\d).*\n\[hard-verify\] (.*)", request.messages[-1]["content"]
    ).groups()
    print(f"reviewer: step {step}", flush=True)
    review = dict.fromkeys(("misreading", "gap", "inconsistency", "code_issue", "trace_back_to"))
    review |= {"achieved": report, "goal_met": "YES", "claims": [], "extremal_claims": [], "results": []}
    if report.startswith("About"):
        return review | {
            "goal_met": "NO",
            "gap": "No exact count.",
            "reason": "A guess.",
            "verdict": "CHALLENGE",
        }
    if "49 * 51" in report:
        return review | {
            "reason": "Step 1 counts gaps, not terms.",
            "verdict": "TRACE_BACK",
            "trace_back_to": 1,
        }
    result = {"tag": "Answer" if step == "3" else "Lemma", "text": report, "needs_unproved_direction": False}
    return review | {"results": [result], "reason": "It holds.", "verdict": "ACCEPT"}


async def main(journal="runs/loop"):
    async with Verifier(reviewer, journal=journal) as v:
        solution = await v.solve(PROBLEM, plan=PLAN, reasoner=reasoner, id="even-sum")
    print(*(f"{exchange.review.step}:{exchange.review.verdict}" for exchange in solution.log))
    print(*solution.results, sep="\n")
    print(solution.status, solution.answer)


asyncio.run(main(*sys.argv[1:]))
