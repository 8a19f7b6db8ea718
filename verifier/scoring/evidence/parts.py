"""The shapes that one step of a run comes in, each read as parts: a kind and its content.

Narration is kept apart from output, because only output shows what happened.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from committee.calls.shapes import Broken, closed
from verifier.tasks.values import RUN_KEYS

RawPart = tuple[str, object]

_OWN_KEYS = ("narration", "action", "command", "stdout", "stderr", "exit_code", "files", "images")
_SPEAKERS = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "narration",
    "agent": "narration",
    "model": "narration",
    "tool": "output",
    "function": "output",
    "environment": "output",
}
_KINDS = (
    *("text", "system", "user", "narration", "action", "command", "stdout", "stderr", "exit code"),
    *("output", "error output", "file", "image"),
)
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")
# How the types end of items that are steps by themselves, as in OpenAI's Responses.
_ITEM_TYPES = ("_call", "call_output", "tool_use", "tool_result", *_THOUGHTS)
_OBSERVED = ("content", "output", "stdout", "stderr", "text")
_DEEPEST = 8


def parts_of(step: object) -> Iterator[RawPart]:
    """Raises `Broken`. Of a message only what was said and done is read, so no label can ride along."""
    if not isinstance(step, Mapping):
        yield "text", step
    elif "role" in step or "source" in step:
        yield from _message(step)
    elif step.keys() == {"parts"}:
        yield from map(_already_read, many(step["parts"]))
    elif str(step.get("type")).endswith(_ITEM_TYPES):
        yield from _block(step, "narration", 0)
    else:
        yield from _own(closed({str(key): value for key, value in step.items()}, optional=_OWN_KEYS))


def _already_read(part: object) -> RawPart:
    """As a service's client sends it."""
    if not (isinstance(part, list | tuple) and len(part) == 2 and part[0] in _KINDS):
        raise Broken(
            "invalid_step", f"Give each part as a kind and its text. The kinds: {', '.join(_KINDS)}."
        )
    return part[0], part[1]


def _own(step: Mapping[str, Any]) -> Iterator[RawPart]:
    for key in _OWN_KEYS[:-2]:
        yield key.replace("_", " "), _as_text(step.get(key))
    written = step.get("files")
    if isinstance(written, Mapping):
        yield from (("file", f"{path}\n{_as_text(content)}") for path, content in written.items())
    else:
        yield from (("file", _as_text(file)) for file in many(written))
    yield from (("image", image) for image in many(step.get("images")))


def _message(message: Mapping[str, Any]) -> Iterator[RawPart]:
    key = "role" if "role" in message else "source"
    if not (speaker := _SPEAKERS.get(str(message[key]).lower())):
        raise Broken("invalid_step", f"Write one of: {', '.join(_SPEAKERS)}.", key)
    said = ("content", "message", "refusal", "tool_calls", "function_call", "observation")
    if not any(name in message for name in said):
        raise Broken("invalid_step", "This message has no `content`. Put its text there.")
    for name in said[:3]:
        yield from _content(message.get(name), speaker, 0)
    yield from map(_tool_call, (*many(message.get("tool_calls")), *many(message.get("function_call"))))
    seen = message.get("observation")
    for result in many(seen.get("results", seen) if isinstance(seen, Mapping) else seen):
        named = [result[key] for key in _OBSERVED if key in result] if isinstance(result, Mapping) else []
        for output in named or [result]:
            yield from _content(output, "output", 0)


def _content(content: object, kind: str, depth: int) -> Iterator[RawPart]:
    for block in many(content):
        if isinstance(block, Mapping) and "type" in block and depth < _DEEPEST:
            yield from _block(block, kind, depth + 1)
        else:
            yield kind, _as_text(block)


def _block(block: Mapping[str, Any], kind: str, depth: int) -> Iterator[RawPart]:
    shape = str(block["type"])
    if shape in ("text", "input_text", "output_text", "refusal"):
        yield kind, _as_text(block.get("text", block.get("refusal")))
    elif shape in ("image", "image_url", "input_image"):
        source = block.get("image_url") or block.get("source") or block
        found = map(source.get, ("url", "data", "path")) if isinstance(source, Mapping) else [source]
        yield "image", next(filter(None, found), None)
    elif shape.endswith("tool_use") or shape in ("function_call", "custom_tool_call"):
        yield _tool_call(block)
    elif shape.endswith(("tool_result", "call_output")):
        output = block.get("content", block.get("output"))
        yield from _content(output, "error output" if block.get("is_error") else "output", depth)
    elif shape not in _THOUGHTS:
        yield kind, _as_text(block)


def _tool_call(call: object) -> RawPart:
    if isinstance(call, Mapping) and isinstance(inner := call.get("function") or call.get("custom"), Mapping):
        call = inner
    if not isinstance(call, Mapping):
        return "command", _as_text(call)
    name = next(filter(None, map(call.get, ("name", "tool_name", "function_name"))), "")
    arguments = call.get("arguments", call.get("input"))
    if isinstance(arguments, Mapping) and all(isinstance(key, str) for key in arguments):
        # Not as JSON, whose escapes would make a script hard to read.
        arguments = "\n".join(f"{key}: {_as_text(value)}" for key, value in arguments.items())
    return "command", f"{name}\n{_as_text(arguments)}".strip()


def unwrapped(given: object, otherwise: object) -> object:
    """A run's steps may come under a key. A mapping without such a key gives `otherwise`."""
    if not isinstance(given, Mapping):
        return given
    return next((given[key] for key in RUN_KEYS if key in given), otherwise)


def looks_like_steps(value: object) -> bool:
    """Whether JSON is a run, and not an answer that happens to be JSON."""
    value = unwrapped(value, None)
    return isinstance(value, list) and bool(value) and all(map(_looks_like_step, value))


def _looks_like_step(step: object) -> bool:
    return isinstance(step, dict) and (
        str(step.get("role", step.get("source"))).lower() in _SPEAKERS
        or str(step.get("type")).endswith(_ITEM_TYPES)
        or (bool(step) and step.keys() <= {*_OWN_KEYS})
    )


def many(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value in (None, "") else [value]


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if value is None or isinstance(value, str):
        return value or ""
    try:
        return json.dumps(value, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError):
        raise Broken(
            "invalid_step", f"A {type(value).__name__} here cannot be shown. Give it as text."
        ) from None
