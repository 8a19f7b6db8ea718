"""A user's program. A copy is stored beside the journal that it wrote, and every later release runs that."""

import json
import sys

from verifier import SyncVerifier

CRITERIA = {"Right": "Is it right?"}
PLAN = ["Add the numbers."]


async def reasoner(turn):
    return f"[hard-verify] The sum is 2, at try {len(turn.exchanges)}."


with SyncVerifier("compatible:judge", base_url=sys.argv[1], profile="single-v1", journal="journal") as v:
    tracker = v.tracker("Add 1 and 1.", id="tracker")
    for count in range(18):  # enough for the journal to store its prompts and steps as chains
        tracker.update(f"Count on from {count}. {'And on. ' * 20}")
    results = [
        v.review("Show that 1 < 2.", "Add 1 to 0 < 1.", id="review"),
        v.grade("Add 1 and 1.", "2", criteria=CRITERIA, scale=(0, 7), id="grade"),
        v.compare("Add 1 and 1.", "2", "3", criteria=CRITERIA, id="compare"),
        v.select("Add 1 and 1.", ["1", "2", "3"], criteria=CRITERIA, n_evaluations=1, id="select"),
        v.track("Add 1 and 1.", ["Count on from 1.", "Say 2."], id="track"),
        tracker.result(),
        v.review_step("Add 1 and 1.", plan=PLAN, step=1, report="It is 2.", id="step"),
        v.solve("Add 1 and 1.", plan=PLAN, reasoner=reasoner, id="solve"),
    ]
    print(json.dumps([v.usage.calls, *(result.model_dump(mode="json") for result in results)]))
