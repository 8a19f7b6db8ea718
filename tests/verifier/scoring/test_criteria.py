import codecs
import json
from pathlib import Path

import pytest

from committee.calls.errors import InputError
from committee.calls.shapes import located
from verifier.scoring.rubric_files import builtin_names, load_rubric

MARKDOWN = """# Title
<!-- ### Hidden
gone -->
## Note
For us only.
## Ground Truth
## More ground truth
Trust the logs.
## Ground truth again
Not this.
## Notes
### Not a criterion
## Evaluation CRITERIA
### Is it right? {#right}
Check it.
# A remark
```sh
# a comment
```
**Weight:** 2
Levels:
- 0: Wrong
- 3: Right, and
  shown to be
### Is it right?
Again.
### Is it right!
Once more.
"""


def load(given):
    with located("criteria"):
        return load_rubric(given)


def listed(given):
    return [(one.id, one.name, one.description) for one in load(given).criteria]


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ({"Is Right": "d"}, [("is_right", "Is Right", "d")]),
        (["No typos!"], [("no_typos", "No typos!", "No typos!")]),
        ([{"id": "X-1", "description": "d"}], [("X-1", "X-1", "d")]),
        ([{"Description": "Be brief."}], [("be_brief", "be_brief", "Be brief.")]),
        (["正しい", "短い"], [("criterion", "正しい", "正しい"), ("criterion_2", "短い", "短い")]),
        ({"a" * 39 + " b": "d"}, [("a" * 39, "a" * 39 + " b", "d")]),
        (["a", "a 2", "A"], [("a", "a", "a"), ("a_2", "a 2", "a 2"), ("a_3", "A", "A")]),
        ('{"A": "d"}', [("a", "A", "d")]),
        ({"criteria": ["a"], "ground_truth_note": "n"}, [("a", "a", "a")]),
    ],
)
def test_every_form_is_taken(given, wanted):
    assert listed(given) == wanted


@pytest.mark.parametrize(
    "saved",
    [MARKDOWN.encode(), codecs.BOM_UTF8 + MARKDOWN.replace("\n", "\r\n").encode(), MARKDOWN.encode("utf-16")],
    ids=["plain", "Windows", "UTF-16"],
)
def test_a_markdown_file(cli, saved):
    rubric = load(Path(cli.write("mine.md", saved)))

    assert (rubric.note, [one.id for one in rubric.criteria]) == (
        "Trust the logs.",
        ["right", "is_it_right", "is_it_right_2"],
    )
    first = rubric.criteria[0]
    assert (first.name, first.description) == ("Is it right?", "Check it.\n```sh\n# a comment\n```")
    assert (first.weight, first.levels) == (2, ((0, "Wrong"), (3, "Right, and shown to be")))


def test_a_name_is_looked_up_in_the_package_and_then_in_the_working_directory(cli):
    cli.write("criteria/mine.md", MARKDOWN)
    cli.write("criteria/proof.md", MARKDOWN)

    assert load("mine").note == "Trust the logs."
    assert load("Proof").criteria[0].id == "soundness"
    assert all(load(name).criteria for name in builtin_names())


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({}, "criteria_missing"),
        ({"A": "a", "Tone": " "}, "criterion 2: 'Tone' has no description"),
        ("## Criteria\n### Empty\n### B\nb", "'Empty' has no description"),
        ("# Nothing\nhere", "criteria_missing.*## Criteria"),
        ([{"name": "A", "description": "a", "wieght": 2}], 'respell "wieght"'),
        ([{"description": "a", "weight": 0}], "weight above 0"),
        ([{"description": "a", "weight": "NaN"}], "Write a number"),
        ([{"description": "a", "levels": {"good": "x"}}], "levels: Write a whole number"),
        ([{"id": "a b", "description": "a"}], "letters, digits"),
        ([3], "JSON object"),
        (["a"] * 33, "from 1 to 32"),
        ("## Criteria\n### A\na\nWeight: high", "weight: Write a number"),
        ("## Criteria\n### A\na\nLevels:\n- 1: Bad\n- best: Good", "'- best: Good' is not a new level"),
        ("## Criteria\n### A\na\nLevels:\n- 1-2: Bad\n- 2: Fair", "'- 2: Fair' is not a new level"),
        ("## Criteria\n### A\na\nLevels:\nBad to good", "is not a new level"),
        ("Is it polite?", "go in a file or a list"),
        ("~rubric.md", "Cannot read"),
        ("礼貌" * 45, "criteria_unknown"),
        ("nonesuch", "criteria_unknown.*terminal_bench"),
        ("none/such.md", "Cannot read none/such.md"),
    ],
)
def test_a_mistake_says_which(given, said):
    with pytest.raises(InputError, match=said):
        load(given)


def test_the_preview_shows_what_was_understood_and_the_template_can_be_copied(cli):
    assert "template" in cli("criteria").out.split()
    cli.write("copy.md", cli("criteria", "template", "--source").out)

    preview = cli("criteria", "copy.md").out

    assert preview.startswith("Ground truth: Trust what the material shows")
    assert "### Does what was asked (asked)" in preview
    assert "Weight: 2" in preview
    assert "<!--" not in preview


def test_a_rows_own_criteria_and_note_win(cli, server):
    cli.write("in/own.md", MARKDOWN)
    row = {"problem": "P", "answer": "A"}
    rows = [row, row | {"criteria": "own.md"}, row | {"ground_truth_note": "Trust nobody."}]
    source = cli.write("in/rows.json", json.dumps(rows))

    ran = cli.batch(source, "--task", "grade", "--criteria", "proof", "--max-concurrent-calls", 1)

    assert [row["result"]["criteria"][0]["id"] for row in ran.rows] == ["soundness", "right", "soundness"]
    notes = ["Only the argument", "Trust the logs.", "Trust nobody."]
    assert [[note for note in notes if note in asked.user] for asked in server.requests] == [
        [note] for note in notes
    ]


def test_weights_and_levels_are_read_as_people_write_them():
    text = "## Criteria\n### A\na\n- Weight: 30%\n**Levels:**\n"
    text += "1-2: Bad\n- **3**: Fair\n  * 4 - Good\n- 5 (best): All"

    (criterion,) = load(text).criteria

    assert (criterion.description, criterion.weight) == ("a", 30)
    assert dict(criterion.levels) == {1: "Bad", 2: "Bad", 3: "Fair", 4: "Good", 5: "(best) All"}


@pytest.mark.parametrize("sentence", ["Updates the README.md", "Is kind.\nIs brief."])
async def test_in_a_row_a_sentence_is_one_criterion(make, sentence):
    assert (await make().grade("P", "A", criteria=sentence)).criteria[0].name == sentence
