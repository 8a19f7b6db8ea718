"""A program that was written against a release works in every later one."""

from pathlib import Path
from typing import Annotated, Literal, Required, TypedDict, Unpack

import pytest
from pydantic import Field, create_model

from tests.compatibility import snapshot
from tests.compatibility.surface import of_function, of_given, of_schema, surface
from verifier import Mark, Verdict


@pytest.fixture(scope="module")
def now():
    return surface()


def test_nothing_public_is_broken(now):
    found = snapshot.breaks(snapshot.read(), now)
    assert not found, "\n".join(["BREAK: users' programs rely on these. Keep the old form too.", *found])


def test_all_that_is_public_is_in_the_snapshot(now):
    advice = "These will be kept for good. Make them private, or run: python -m tests.compatibility.snapshot"
    found = snapshot.additions(snapshot.read(), now)
    assert not found, "\n".join([advice, *found])


class Keys(TypedDict, total=False):
    mode: Literal["a", "b"]


class FewerValues(TypedDict, total=False):
    mode: Literal["a"]


class Demanding(Keys):
    seed: Required[int]


def released(a, b=1, **keys: Unpack[Keys]) -> Verdict: ...
def renamed(c, b=1, **keys: Unpack[Keys]) -> Verdict: ...
def pushed_along(a, c=0, b=1, **keys: Unpack[Keys]) -> Verdict: ...
def other_default(a, b=2, **keys: Unpack[Keys]) -> Verdict: ...
def no_default(a, b, **keys: Unpack[Keys]) -> Verdict: ...
def by_name_only(a, *, b=1, **keys: Unpack[Keys]) -> Verdict: ...
def by_position_only(a, /, b=1, **keys: Unpack[Keys]) -> Verdict: ...
def demanding(a, b=1, *, c, **keys: Unpack[Keys]) -> Verdict: ...
def demanding_a_key(a, b=1, **keys: Unpack[Demanding]) -> Verdict: ...
def fewer_values(a, b=1, **keys: Unpack[FewerValues]) -> Verdict: ...
def other_result(a, b=1, **keys: Unpack[Keys]) -> Mark: ...
def or_none(a, b=1, **keys: Unpack[Keys]) -> Verdict | None: ...
async def awaited(a, b=1, **keys: Unpack[Keys]) -> Verdict: ...
def widened(a=0, b=1, c=2, **keys: Unpack[Keys]) -> Verdict: ...


def entries(function):
    return {name: set(facts) for name, facts in of_function("f", function)}


@pytest.mark.parametrize(
    ("later", "told"),
    [
        (renamed, "f > a is gone"),
        (pushed_along, "f > b has lost: position 1"),
        (other_default, "f > b has lost: default 1"),
        (no_default, "f > b is newly required"),
        (by_name_only, "f > b has lost: position 1"),
        (by_position_only, "f > a has lost: by name"),
        (demanding, "f > c is newly required"),
        (demanding_a_key, "f > seed is newly required"),
        (fewer_values, "f > mode has lost: may be 'b'"),
        (other_result, "f > (returned) has lost: with Verdict"),
        (or_none, "f > (returned) has lost: never None"),
        (awaited, "f has lost: not async"),
    ],
)
def test_a_break_of_a_function_is_found(later, told):
    assert told in snapshot.breaks(entries(released), entries(later))


def test_a_request_may_not_demand_more_and_a_response_may_not_promise_less():
    def shape(needed, required):
        schema = {"properties": {"id": {"type": "string"}}, "required": required}
        return {name: set(facts) for name, facts in of_schema("body", schema, {}, needed, False)}

    optional, required = shape(snapshot.REQUIRED, []), shape(snapshot.REQUIRED, ["id"])
    assert snapshot.breaks(optional, required) == ["body > id is newly required"]
    assert snapshot.breaks(required, optional) == []
    assert snapshot.breaks(shape("sure", ["id"]), shape("sure", [])) == [
        "body > id has lost: never null",
        "body > id has lost: sure",
    ]


_UP_TO_9 = Annotated[int, Field(le=9)]


@pytest.mark.parametrize(
    ("before", "later", "told"),
    [
        (_UP_TO_9 | None, Annotated[int, Field(le=8)] | None, ["is newly held to: maximum 8"]),
        (_UP_TO_9, Annotated[int, Field(ge=1, le=9)], ["is newly held to: minimum 1"]),
        (_UP_TO_9, Annotated[int, Field(le=10)], []),
        (_UP_TO_9, int, []),
        (int | None, int, ["has lost: with None"]),
        (str | Path, str, ["has lost: with Path"]),
    ],
)
def test_an_option_may_take_more_but_not_less(before, later, told):
    def option(hint):
        return {name: set(facts) for name, facts in of_given("o", create_model("Options", n=(hint, 1)))}

    assert snapshot.breaks(option(before), option(later)) == [f"o > n {what}" for what in told]


def test_extending_takes_additions_and_refuses_a_break(tmp_path):
    (path := tmp_path / "public.json").write_text("{}")
    snapshot.extend(path, entries(released))
    assert snapshot.additions(snapshot.read(path), entries(widened)) == ["f > a", "f > c"]

    snapshot.extend(path, entries(widened))
    assert snapshot.read(path) == entries(widened)

    with pytest.raises(SystemExit, match="f > c is gone"):
        snapshot.extend(path, entries(released))
    assert snapshot.read(path) == entries(widened)
