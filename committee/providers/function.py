"""A user's async function in the place of a model."""

import copy
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from committee.calls.model import Fault, Remedy, Reply, Request
from committee.calls.text import encodable, shortened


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


async def ask_function(function: JudgeFunction, request: Request) -> Reply | Fault:
    prompt, judge = request.prompt, request.judge
    messages = [
        {"role": "system", "content": prompt.system.text},
        {"role": "user", "content": prompt.user_text},
    ]
    schema = copy.deepcopy(request.schema.body)
    try:
        reply = await function(
            JudgeRequest(messages, schema, request.output_limit, judge.temperature, judge.reasoning_effort)
        )
        return Reply(encodable(reply) if isinstance(reply, str) else json.dumps(dict(reply)), None)
    except Exception as error:
        return Fault(Remedy.RETRY, "model_function_failed", f"The function raised {shortened(repr(error))}.")
