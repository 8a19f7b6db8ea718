"""Every way to judge a run step by step, for a given number of steps, into the journal of a directory."""

import random

from tests.support.fake_server import Answer
from tests.support.scoring import by_worth
from tests.support.stepping import result, said, step_of


def steps(count, characters=1000):
    """Each is different, and a longer run begins as a shorter one."""
    return [f"Step {n}: {random.Random(n).randbytes(characters // 2).hex()}" for n in range(1, count + 1)]


def judge(asked):
    """Accepts each step, and takes a lemma from it."""
    if "BEGIN run" in asked.user:
        return by_worth(asked)
    return Answer(said(results=[result("Lemma", f"Lemma {step_of(asked)}: {'So it is. ' * 20}")]))


async def _batch(v, task, count):
    async with v.batch([{"id": "run", "problem": "P", "steps": steps(count)}], task=task) as rows:
        (row,) = [row async for row in rows]
    assert row.status == "ok", row.error


async def tracker_row(v, count):
    await _batch(v, "tracker", count)


async def steps_row(v, count):
    await _batch(v, "steps", count)


async def live_tracker(v, count):
    """A row for each update, with all steps so far, as the hosts' trackers make too."""
    tracker = v.tracker("P", id="run")
    for step in steps(count):
        await tracker.update(step)


async def solve(v, count):
    reports = steps(count)

    async def reasoner(turn):
        return f"[hard-verify] {reports[turn.step - 1]}"

    solution = await v.solve("P", plan=steps(count, 60), reasoner=reasoner, max_steps=count, id="run")
    assert solution.status == "completed"


async def step_reviews(v, count):
    """A row for each review, with the plan and all results so far, as a host that has its own loop asks."""
    plan, results = steps(count, 60), []
    for number, report in enumerate(steps(count), start=1):
        given = {"plan": plan, "step": number, "report": f"[hard-verify] {report}", "results": results}
        results = [*results, *(await v.review_step("P", **given, id=number)).results]


WAYS = (tracker_row, live_tracker, steps_row, solve, step_reviews)
