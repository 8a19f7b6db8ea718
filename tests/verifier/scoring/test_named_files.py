"""A row may name files only under its own folder. The host's own options and code may name any."""

import json

import pytest

from verifier import InputError

RUBRIC = "## Criteria\n### PRIVATE\nIs it right?\n"
PNG = b"\x89PNG\r\n\x1a\nPRIVATE"


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Rows lie in `in`, the working directory, and `private` is beside it."""
    written = {
        "in/login.json": json.dumps({"password": "PRIVATE"}),
        "in/login": RUBRIC,
        "in/json.md": json.dumps({"password": "PRIVATE"}),
        "in/notes.md": "## Criteria\n### PRIVATE\nLevels:\n- PRIVATE\n",
        "in/sub/my rubric.md": RUBRIC,
        "in/sub/shot.png": PNG,
        "private/notes.md": RUBRIC,
        "private/my notes.md": RUBRIC,
        "private/shot.png": PNG,
    }
    for name, content in written.items():
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    links = {
        "link.md": "../private/notes.md",
        "out": "../private",
        "as.md": "login",
        "criteria": "../private",
    }
    for link, target in links.items():
        (tmp_path / "in" / link).symlink_to(target)
    monkeypatch.chdir(tmp_path / "in")
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


async def judged(verifier, rows):
    async with verifier.batch(rows, task="grade") as results:
        return [row async for row in results]


def row(**fields):
    return {"problem": "P", "answer": "A", "criteria": "correctness", **fields}


@pytest.mark.parametrize(
    ("criteria", "code"),
    [
        ("login.json", "file_refused"),
        ("../private/notes.md", "file_refused"),
        ("../private/my notes.md", "file_refused"),
        ("../private/no such.md", "file_refused"),
        ("{}/private/notes.md", "file_refused"),
        ("~/private/notes.md", "file_refused"),
        ("link.md", "file_refused"),
        ("out/notes.md", "file_refused"),
        ("as.md", "file_refused"),
        ("notes", "file_refused"),
        ("login", "file_refused"),
        ("json.md", "criteria_missing"),
        ("notes.md", "invalid_criteria"),
    ],
)
async def test_a_rows_criteria_name_no_other_file(make, server, files, criteria, code):
    with pytest.raises(InputError) as raised:
        await judged(make(), [row(criteria=criteria.format(files))])

    assert (raised.value.code, server.requests) == (code, [])
    assert "PRIVATE" not in str(raised.value)


@pytest.mark.parametrize("image", ["../private/shot.png", "{}/private/shot.png", "out/shot.png"])
async def test_nor_do_its_images(make, server, files, image):
    images = [image.format(files)]

    with pytest.raises(InputError, match="file_refused"):
        await judged(make(), [row(images=images)])
    (result,) = await judged(make(), [row(answer=[{"narration": "Look.", "images": images}])])

    assert (result.error.code, server.requests) == ("file_refused", [])


async def test_a_files_rows_have_its_folder_and_not_the_working_directory(make, files, monkeypatch):
    monkeypatch.chdir(files)
    own = row(criteria="sub/my rubric.md", images=["sub/shot.png", str(files / "in/sub/shot.png")])
    (files / "in/own.jsonl").write_text(json.dumps(own))
    (files / "in/other.jsonl").write_text(json.dumps(row(images=["private/shot.png"])))

    (result,) = await judged(make(), "in/own.jsonl")

    assert result.result.criteria[0].name == "PRIVATE"
    with pytest.raises(InputError, match="cannot be read"):
        await judged(make(), "in/other.jsonl")


async def test_the_root_is_no_rows_own_folder(make, files, monkeypatch):
    monkeypatch.chdir("/")

    with pytest.raises(InputError, match="file_refused"):
        await judged(make(), [row(criteria=str(files / "private/notes.md"))])


async def test_the_hosts_own_option_and_arguments_may_name_any_file(make, server, files):
    by_option = await make(criteria="../private/notes.md").grade("P", "A")
    by_argument = await make().grade("P", "A", criteria="login.json", images=[files / "private/shot.png"])

    assert (by_option.criteria[0].name, by_argument.criteria[0].name) == ("PRIVATE", "password")
    assert server.requests[1].body["messages"][0]["content"][-1]["type"] == "image_url"
