"""An earlier result never outlives a later `verify`, and an input is never taken for one."""

from pathlib import Path

import pytest

from tests.verifier.workunits.bundles import example

NO_RUNNER = ("--repository", "repository", "--runner", "absent.sock")


@pytest.mark.parametrize(
    ("broken", "options"),
    [
        ("manifest.json", ()),
        ("plan.json", ()),
        (None, ("--work-unit", "absent.json")),
        (None, ("--runner", "absent.sock")),
        (None, ("--repository", "absent")),
    ],
)
def test_a_refused_verify_leaves_no_earlier_pass(answer, cli, broken, options):
    assert answer.verify().result["status"] == "passed"
    if broken:
        cli.write(broken, "{")

    answer.refusal(*options)


def test_the_earlier_evidence_goes_too(patch):
    patch.verify(*NO_RUNNER)
    assert Path("result.evidence.json").exists()

    patch.verify()
    assert not Path("result.evidence.json").exists()

    patch.verify(*NO_RUNNER).edit({"plan.execution.hidden_test_count": 0}).refusal(*NO_RUNNER)


@pytest.mark.parametrize(
    "output", ["manifest.json", "candidate/fix.diff", "hidden/old.json", "repository/old.json"]
)
def test_an_input_stays_even_if_it_looks_like_a_result(patch, cli, output):
    for folder in ("hidden", "repository"):
        cli.write(f"{folder}/old.json", {"status": "passed"})
    example["commit"]("repository")
    before = Path(output).read_bytes()

    ran = patch.edit({"plan.execution.hidden_test_count": 0}).command(*NO_RUNNER, "--output", output)

    assert (ran.code, "unsafe_output" in ran.err, Path(output).read_bytes()) == (2, True, before)


def test_a_hidden_test_stays_when_the_plan_that_names_it_cannot_be_read(patch, cli):
    cli.write("plan.json", "{")

    assert patch.command(*NO_RUNNER, "--output", "hidden/tests/test_even.py").code == 2
    assert Path("hidden/tests/test_even.py").exists()
