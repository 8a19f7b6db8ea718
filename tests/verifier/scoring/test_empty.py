"""An empty answer is a model's output. It earns the least, and no judge is asked about it."""

import pytest

from tests.support.scoring import ONE, candidates
from tests.support.votes import models

SILENT = [{"role": "user", "content": "P"}, {"role": "assistant", "content": ""}]
EMPTY = ["", " \n", None, [], SILENT]
ALONE_AND_IN_A_VOTE = pytest.mark.parametrize(
    "judges", [(), (*models("b", "c"), "--escalate-model", "compatible:strong")], ids=["alone", "vote"]
)


def rows(field, values):
    return [{"problem": "P", field: value, "criteria": ONE} for value in values]


def results(cli, ran):
    assert ran.code == 0, ran.err
    assert cli("audit", "run").out.startswith(f"{len(ran.rows)} verdict")
    assert cli("view", "run", "--out", "report.html").code == 0
    return [row["result"] for row in ran.rows]


@ALONE_AND_IN_A_VOTE
def test_an_empty_answer_gets_the_lowest_mark(cli, server, judges):
    options = ("--task", "grade", "--scale", "1..5", "--pass-at", 3, *judges)

    ran = cli.batch(rows("answer", [*EMPTY, "worth 4"]), *options)

    *empty, full = results(cli, ran)
    assert [(one["score"], one["normalized"], one["passed"]) for one in empty] == [(1, 0, False)] * 5
    assert (empty[0].keys(), empty[0]["criteria"][0]["marks"], full["score"]) == (full.keys(), [1], 4)
    assert all("worth 4" in asked.user for asked in server.requests)
    assert (ran.summary["marks"]["mean"], ran.summary["marks"]["failed"]) == (1.5, 5)


@ALONE_AND_IN_A_VOTE
@pytest.mark.parametrize("task", ["compare", "select"])
def test_an_empty_candidate_loses_to_any_other(cli, server, task, judges):
    pairs = [*([empty, "worth 0"] for empty in EMPTY), ["worth 0", ""], ["", None]]

    found = results(cli, cli.batch(rows("candidates", pairs), "--task", task, *judges))

    assert [(one["index"], one["tied"], one["scores"]) for one in found] == [
        *[(1, [], [0, 1])] * 5,
        (0, [], [1, 0]),
        (None, [0, 1], [0, 0]),
    ]
    assert server.requests == []


@ALONE_AND_IN_A_VOTE
def test_the_other_candidates_are_judged_as_if_it_were_not_there(cli, server, judges):
    a, b, c = candidates(1, 9, 5) if judges else candidates(0, 0.9, 0.5)

    ran = cli.batch(rows("candidates", [["", a, None, b, c], [a, b, c]]), "--task", "select", *judges)

    gaps, whole = results(cli, ran)
    assert (gaps["index"], gaps["ranking"]) == (3, [3, 4, 1, 0, 2])
    assert gaps["scores"] == [0, whole["scores"][0], 0, *whole["scores"][1:]]
    assert ran.rows[0]["usage"]["calls"] == ran.rows[1]["usage"]["calls"] == len(server.requests) / 2


def test_an_empty_run_does_not_block_its_group(cli):
    lines = [{"task": "t", "problem": "P", "answer": it} for it in ("", "worth 0.2", "worth 0.8", None)]

    ran = cli.batch(lines, "--task", "select", "--group-by", "task", "--criteria", "correctness")

    assert results(cli, ran)[0]["ranking"] == [2, 1, 0, 3]


@pytest.mark.parametrize("task", ["track", "tracker"])
def test_an_empty_run_has_made_no_progress(cli, server, task):
    named = {"problem": "P", "steps": [], "checkpoint_steps": [2, 5]}

    found = results(cli, cli.batch([*rows("steps", EMPTY), named], "--task", task))

    assert [one["steps"] for one in found] == [*[[1]] * 4, [1, 2], [2, 5]]
    assert {score for one in found for score in (one["final"], *one["scores"])} == {0}
    assert server.requests == []


async def test_the_library_takes_empty_work_with_no_budget_at_all(make):
    verifier = make(criteria=ONE, max_calls=0)

    assert (await verifier.grade("P", "", scale=(-2, 2), n_evaluations=2)).per_rep_scores == (-2, -2)
    assert (await verifier.compare("P", "", "x")).index == 1
    assert (await verifier.select("P", ["", "x", " "])).best == "x"
    assert (await verifier.track("P", [])).final == 0


async def test_a_tracker_goes_on_after_an_empty_first_step(make, server):
    tracker = make().tracker("P")

    scores = [await tracker.update(step) for step in ("", "Did it.")]

    assert scores == list(tracker.result().scores) == pytest.approx([0, 0.2])
    assert len(server.requests) == 1
