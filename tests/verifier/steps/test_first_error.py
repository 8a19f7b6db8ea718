"""`batch --task steps`. The judges are tables with planted mistakes, and say nothing of any model."""

import json
import random

import pytest

from tests.support.fake_server import Answer
from tests.support.scoring import DATA, fenced, needs_data
from tests.support.stepping import said, step_of

STEPS = ("--task", "steps")


def by_words(asked):
    report = fenced(asked, f"report on step {step_of(asked)}")
    return Answer(
        said("TRACE_BACK", trace_back_to=1)
        if "BACK" in report
        else said("CHALLENGE" if "FLAW" in report else "ACCEPT")
    )


def test_it_stops_at_the_first_step_that_is_not_accepted_and_shows_no_later_one(cli, server):
    server.respond = by_words
    solutions = (["the largest", "FLAW", "later"], ["a", "b", "BACK"], ["a", ""])

    ran = cli.batch([{"problem": "P", "steps": steps} for steps in solutions], *STEPS)

    assert [(row["result"]["first_error"], len(row["result"]["reviews"])) for row in ran.rows] == [
        (1, 2),
        (0, 3),
        (None, 2),
    ]
    assert (len(server.requests), ran.summary["agreement"]) == (7, None)
    assert not any("later" in asked.user for asked in server.requests)
    assert "3 verdicts follow" in cli("audit", "run").out


def test_an_empty_label_means_no_error_in_a_table_too(cli, server):
    server.respond = by_words
    text = 'problem;steps;label\nP;"[""FLAW""]";0\nQ;"[""a"", ""FLAW""]";0\n'
    text += 'R;"[""a""]";\nS;"[""FLAW""]";-1\nT;"[""a""]";None\n'

    figures = cli.batch(cli.write("rows.csv", text), *STEPS).summary["agreement"]

    assert [figures[name] for name in ("exact_step_accuracy", "false_alarm_rate", "f1")] == pytest.approx(
        [1 / 2, 1 / 3, 4 / 7]
    )


def test_a_failed_review_is_not_a_clean_solution(cli, server):
    server.respond = lambda _: Answer("Looks fine.")

    assert cli.batch([{"problem": "P", "steps": ["a"]}], *STEPS).statuses == ["error"]


@pytest.mark.parametrize(
    ("change", "said"),
    [({"label": 1}, "from 0 to 0"), ({"steps": [{}]}, "as text"), ({"steps": "a"}, "Give a list")],
)
def test_a_bad_row_is_named(cli, change, said):
    assert said in cli.batch([{"problem": "P", "steps": ["a"]} | change], *STEPS).err


@needs_data
@pytest.mark.parametrize("name", ["bigbench-mistake/traces.jsonl", "mr-gsm8k/solutions.jsonl"])
def test_real_solutions_give_the_figures_of_the_table(cli, server, name):
    """BIG-Bench Mistake is labelled by Tyen et al.'s annotators, and MR-GSM8K by Zeng et al.'s."""
    with (DATA / name).open(encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    draw, wrong = random.Random(0), set()
    for row in rows:
        believed = (
            draw.choice([None, *range(len(row["steps"]))]) if draw.random() < 0.25 else row["first_error"]
        )
        if believed is not None:
            wrong.add((row["problem"], *row["steps"][: believed + 1]))

    def respond(asked):
        step = step_of(asked)
        names = [
            "problem",
            *(f"earlier step {number}" for number in range(1, step)),
            f"report on step {step}",
        ]
        return Answer(said("CHALLENGE" if tuple(fenced(asked, one) for one in names) in wrong else "ACCEPT"))

    server.respond, server.keep_requests = respond, False

    ran = cli.batch(DATA / name, *STEPS, "--field", "label=first_error")

    print(ran.out)
    table = [
        next(
            (at for at in range(len(row["steps"])) if (row["problem"], *row["steps"][: at + 1]) in wrong),
            None,
        )
        for row in rows
    ]
    assert [row["result"]["first_error"] for row in ran.rows] == table
    pairs = [(found, row["first_error"]) for found, row in zip(table, rows, strict=True)]
    located = [found == label for found, label in pairs if label is not None]
    quiet = [found is None for found, label in pairs if label is None]
    wanted = {"exact_step_accuracy": sum(located) / len(located), "false_alarm_rate": None, "f1": None}
    if quiet:
        harmonic = 2 / (len(located) / sum(located) + len(quiet) / sum(quiet))
        wanted |= {"false_alarm_rate": 1 - sum(quiet) / len(quiet), "f1": harmonic}
    assert {key: ran.summary["agreement"][key] for key in wanted} == pytest.approx(wanted)
    assert 0.6 < wanted["exact_step_accuracy"] < 0.9


def test_a_dry_run_sees_that_a_later_step_will_not_fit(cli):
    rows = [
        {"id": name, "problem": "P", "steps": ["word " * 2000] * count}
        for name, count in (("short", 2), ("long", 10))
    ]

    assert "1 row: long" in cli.batch(rows, *STEPS, "--context-tokens", 12_000, "--dry-run").out
