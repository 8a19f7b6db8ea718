import asyncio
import re

import pytest

from tests.support.fake_server import error, slowly
from tests.support.scoring import by_worth, checkpoints, run_shown, tagged
from verifier import CallFailed, InputError

GIF = b"GIF89a one"


def steps(count):
    return [f"Did thing {number}." for number in range(1, count + 1)]


@pytest.mark.parametrize(("count", "usual"), [(1, (1,)), (2, (1, 2)), (3, (2, 3)), (6, (2, 3, 4, 5, 6))])
async def test_the_usual_checkpoints_run_from_the_second_step_to_the_last(make, server, count, usual):
    curve = await make().track("P", steps(count))

    assert (curve.steps, curve.scores) == (usual, pytest.approx([step / 10 for step in usual]))
    assert curve.final == curve.scores[-1]
    assert (len(server.requests), checkpoints(server.requests[0])["c1"]) == (1, usual[0])


@pytest.mark.parametrize("task", ["track", "tracker"])
def test_final_rests_on_the_last_step(cli, server, task):
    def respond(asked):
        passed = [word == "passed" for word in re.findall(r"Tests (\w+)", asked.user)]
        return tagged({tag: passed[step - 1] for tag, step in checkpoints(asked).items()})

    server.respond = respond
    runs = [["Tests passed"] * 3 + ["Tests failed"], ["Tests failed"] * 3 + ["Tests passed"]]

    ran = cli.batch([{"problem": "P", "steps": run} for run in runs], "--task", task)

    assert [row["result"]["final"] for row in ran.rows] == [0, 1]


def test_the_judge_is_told_the_criteria(cli, server):
    rows = [
        {"problem": "P", "steps": ["Own."], "criteria": ["Is it fast?"]},
        {"problem": "P", "steps": ["a"]},
    ]

    cli.batch(rows, "--task", "track", "--criteria", "proof")

    told = {
        ("Own." in one.user, "Is it fast?" in one.user, "Soundness" in one.user) for one in server.requests
    }
    assert told == {(True, True, False), (False, False, True)}


async def test_repeats_are_rows_and_their_mean_is_the_curve(make, server):
    server.respond = lambda _: tagged({"c1": len(server.requests) / 10, "c2": 1})

    curve = await make("vllm:judge").track("P", steps(5), checkpoint_steps=[5, 2], n_evaluations=3)

    assert (curve.steps, curve.scores) == ((2, 5), pytest.approx((0.2, 1)))
    assert sorted(curve.per_rep_scores) == [pytest.approx((n / 10, 1)) for n in (1, 2, 3)]
    assert not any(asked.prefill for asked in server.requests)


@pytest.mark.parametrize(
    ("given", "marks"), [(steps(3), [0]), (steps(3), [4]), (steps(3), []), ("text", None)]
)
async def test_text_for_steps_or_a_checkpoint_outside_them_is_an_error(make, given, marks):
    with pytest.raises(InputError, match="invalid_field"):
        await make().track("P", given, checkpoint_steps=marks)


def test_the_tracker_task_never_shows_a_later_step(cli, server):
    rows = [{"problem": "P", "steps": steps(count), "label": count > 2} for count in (3, 2)]

    ran = cli.batch(rows, "--task", "tracker")

    assert ran.rows[0]["result"]["scores"] == pytest.approx([0.1, 0.2, 0.3])
    seen = sorted((checkpoints(asked)["c1"], asked.user.count("Did thing")) for asked in server.requests)
    assert seen == [(1, 1), (1, 1), (2, 2), (2, 2), (3, 3)]
    assert (
        ran.summary["progress"]["mean_final"],
        ran.summary["agreement"]["rank_correlation"],
    ) == pytest.approx((0.25, 1))
    assert "2 verdicts follow" in cli("audit", "run").out


async def test_a_failed_or_cancelled_update_leaves_no_step(make, server):
    tracker = make(max_attempts=1).tracker("P")
    with pytest.raises(InputError, match="no_steps"):
        tracker.result()
    assert await tracker.update("First.") == pytest.approx(0.1)

    server.respond = lambda _: error(500, "Oops.")
    with pytest.raises(CallFailed):
        await tracker.update("Lost.", GIF)
    server.respond = slowly(60)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(tracker.update("Lost too."), 0.2)
    server.respond = by_worth

    assert await asyncio.gather(tracker.update("Second."), tracker.update("Third.")) == pytest.approx(
        [0.2, 0.3]
    )
    assert "Lost" not in server.requests[-1].user
    assert (tracker.result().steps, tracker.result().per_rep_scores) == (
        (1, 2, 3),
        (pytest.approx((0.1, 0.2, 0.3)),),
    )


async def test_a_steps_images_are_numbered_after_the_tasks_and_stay(make, server):
    tracker = make().tracker("P", images=[GIF])

    await tracker.update("Clicked.", [b"GIF89a two", b"GIF89a three"])
    await tracker.update("Waited.")

    last = server.requests[-1]
    assert "step 1: [Image 2]" in run_shown(last)
    assert "step 1: [Image 3]" in run_shown(last)
    assert [part["type"] for part in last.body["messages"][0]["content"]] == ["text"] + ["image_url"] * 3


async def test_a_tracker_with_an_id_picks_up_from_the_journal(make, server, tmp_path):
    verifier = make(journal=tmp_path)

    for count in (2, 3):
        tracker = verifier.tracker("P", id="run")
        assert [await tracker.update(step) for step in steps(count)][-1] == pytest.approx(count / 10)

    assert len(server.requests) == 3


async def test_a_long_run_holds_only_a_few_prefixes_at_a_time(make, server):
    server.respond = slowly(0.01, by_worth)

    async with make(max_concurrent_calls=100).batch(
        [{"problem": "P", "steps": steps(100)}], task="tracker"
    ) as rows:
        curve = (await anext(rows)).result

    assert curve.scores == pytest.approx([min(1, step / 10) for step in range(1, 101)])
    assert server.peak <= 32
