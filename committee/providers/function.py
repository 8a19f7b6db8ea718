"""A user's async function in the place of a model."""

import copy
import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from committee.calls.allowance import Origin
from committee.calls.model import Fault, Remedy, Reply, Request
from committee.calls.text import digest, encodable, shortened


@dataclass(frozen=True, slots=True)
class JudgeRequest:
    """What a function that stands in for a model is asked. It returns JSON text or a dict."""

    messages: list[dict[str, str]]
    schema: dict[str, Any]
    max_output_tokens: int
    temperature: float | None
    reasoning_effort: str | None


JudgeFunction = Callable[[JudgeRequest], Awaitable[str | Mapping[str, Any]]]


def function_name(function: JudgeFunction) -> str:
    """Stands for the model's name in the journal and in prices."""
    function = getattr(function, "func", function)  # a partial
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"function:{named.__module__}.{named.__qualname__}"


def function_identity(function: JudgeFunction) -> str:
    """Tells apart functions of one name that were set up for different models.

    Of a closure or an object only the strings count, because its numbers and lists are often counters.
    """
    bound: list[object] = []
    inner: Any = function
    while isinstance(inner, partial):
        given = [*enumerate(inner.args), *sorted(inner.keywords.items())]
        bound += [[key, str(value)] for key, value in given if isinstance(value, str | int | float)]
        inner = inner.func
    held = [*getattr(getattr(inner, "__self__", inner), "__dict__", {}).values()]
    held += [*(getattr(inner, "__defaults__", None) or ())]
    for cell in getattr(inner, "__closure__", None) or ():
        with suppress(ValueError):  # a variable that is not yet set
            held.append(cell.cell_contents)
    bound += [value for value in held if isinstance(value, str)]
    return f"{function_name(function)} {digest(bound)}"


async def ask_function(function: JudgeFunction, request: Request) -> Reply | Fault:
    prompt, judge = request.prompt, request.judge
    schema = copy.deepcopy(request.schema.body)
    try:
        reply = await function(
            JudgeRequest(
                prompt.messages, schema, request.output_limit, judge.temperature, judge.reasoning_effort
            )
        )
        text = encodable(reply) if isinstance(reply, str) else json.dumps(dict(reply))
        return Reply(text, None, Origin("function", "none"))
    except Exception as error:
        return Fault(Remedy.RETRY, "model_function_failed", f"The function raised {shortened(repr(error))}.")
