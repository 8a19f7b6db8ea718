"""Criteria by name or from a file, in Markdown or JSON."""

import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from os import PathLike
from pathlib import Path

from committee.calls.errors import InputError
from committee.calls.shapes import Broken, Json, located
from committee.calls.text import packaged_text, shortened
from committee.review.files import read_json, read_text
from verifier.scoring.rubric import Rubric, rubric_of
from verifier.tasks import values

_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
_HEADING = re.compile(r" {0,3}(#{1,3})(?:[ \t]+(.*))?")
_OWN_ID = re.compile(r"\{#([^{}]*)\}$")
_WEIGHT = re.compile(r"[*_ ]*weight[*_ ]*:[*_ ]*([-+\d.,]+)", re.IGNORECASE)
_LEVELS = re.compile(r"[*_ ]*levels[*_ ]*:[*_ ]*", re.IGNORECASE)
_LEVEL = re.compile(r"[-*+] +(-?\d+) *:(.*)")


@cache
def builtin_names() -> list[str]:
    return sorted(file.name.removesuffix(".md") for file in (files(__package__) / "criteria").iterdir())


def load_rubric(given: object, folder: Path = Path()) -> Rubric:
    """A relative path starts at `folder`. Raises `InputError` about a file, and `Broken` about `given`."""
    given = values.decoded(given)
    if not isinstance(given, str | PathLike):
        return rubric_of(given)
    if isinstance(given, str) and "\n" in given.strip():
        return from_markdown(given)
    source = _source(given, folder)
    if isinstance(source, str):
        return _builtin(source)
    with located(source):
        return (
            rubric_of(read_json(source))
            if source.suffix.lower() == ".json"
            else from_markdown(read_text(source))
        )


def source_text(given: str) -> str:
    source = _source(given, Path())
    return _builtin_text(source) if isinstance(source, str) else read_text(source)


def _source(given: str | PathLike[str], folder: Path) -> str | Path:
    """A built-in's name, or a file."""
    if not isinstance(given, str) or not re.fullmatch(r"[\w-]{1,100}", given.strip()):
        return folder / Path(given).expanduser()
    if (name := given.strip().lower().replace("-", "_")) in builtin_names():
        return name
    for path in (Path("criteria", f"{given.strip()}.md"), folder / given):
        if path.is_file():
            return path
    raise InputError(
        "criteria_unknown",
        f"There are no criteria named {shortened(given, 60)!r}. Use one of {', '.join(builtin_names())}, "
        f"write criteria/{given.strip()}.md, or give a file's path.",
    )


def _builtin_text(name: str) -> str:
    return packaged_text(__package__, f"criteria/{name}.md")


@cache
def _builtin(name: str) -> Rubric:
    return from_markdown(_builtin_text(name))


def from_markdown(text: str) -> Rubric:
    notes: list[list[str]] = []
    entries: list[tuple[str, list[str]]] = []
    body: list[str] = []
    section = ""
    for depth, line in _lines(_COMMENT.sub("", text)):
        if depth == 2:
            section, body = (
                "note" if "ground truth" in re.sub("[-_]", " ", line.lower()) else line.lower(),
                [],
            )
            if section == "note":
                notes.append(body)
        elif depth == 3 and "criteri" in section:
            entries.append((line, body := []))
        elif depth != 1:
            body.append(f"### {line}" if depth else line)
    if not entries:
        advice = "There are no criteria. Under a line '## Criteria', begin each with a line '### Its name'."
        raise Broken("criteria_missing", advice)
    note = next(filter(None, ("\n".join(lines).strip() for lines in notes)), None)
    return rubric_of([_entry(heading, lines) for heading, lines in entries], note)


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line with its depth as a heading, or 0. A `#` in a code block begins a comment, not a heading."""
    in_code = False
    for line in text.splitlines():
        in_code ^= line.lstrip().startswith("```")
        heading = None if in_code else _HEADING.fullmatch(line.rstrip())
        yield (len(heading[1]), heading[2] or "") if heading else (0, line)


def _entry(heading: str, lines: list[str]) -> Json:
    own_id = _OWN_ID.search(heading)
    entry: Json = {"name": _OWN_ID.sub("", heading), "id": own_id and own_id[1]}
    description: list[str] = []
    levels: list[list[str]] | None = None
    for line in lines:
        if weight := _WEIGHT.fullmatch(line.strip()):
            entry["weight"] = weight[1]
        elif _LEVELS.fullmatch(line.strip()):
            levels = levels or []
        elif levels is not None and (level := _LEVEL.fullmatch(line.strip())):
            levels.append([level[1], level[2]])
        elif levels and line.startswith((" ", "\t")):
            levels[-1][1] += f" {line.strip()}"
        else:
            description.append(line)
    by_mark = {level[0]: level[1] for level in levels or ()}
    if len(by_mark) < len(levels or ()):
        raise Broken("invalid_criteria", f"{shortened(heading, 60)!r} describes a mark twice. Keep one.")
    return entry | {"description": "\n".join(description), "levels": by_mark}
