"""A scorer for Inspect AI: a judge's mark for each sample, from 0 to 1.

Copy this file next to your task. See docs/inspect.md.
"""

import asyncio
import json
import logging
from functools import partial
from typing import Any

from inspect_ai.model import ChatMessage
from inspect_ai.scorer import Score, Scorer, Target, mean, scorer, stderr
from inspect_ai.solver import TaskState

from verifier import CallFailed, InputError, Mark, SyncVerifier, Verifier, VerifierError

logger = logging.getLogger(__name__)

TOO_LONG = ("context_length_exceeded", "provider_request_too_large", "prompt_cut")

_running: dict[str, SyncVerifier] = {}


@scorer(metrics=[mean(), stderr()])
def verifier_grade(
    criteria: str | dict[str, str] | list[Any],
    model: str | list[str] | None = None,
    *,
    use_target: bool = False,
    whole_run: bool = False,
    **options: Any,
) -> Scorer:
    """`options` are those of `Verifier`. Scorers with the same model and options share a cap and a budget.

    Inspect writes these arguments to its log and rebuilds the scorer from there, so give plain data.
    Keys come from the environment.
    """
    options = {**options, "model": model}
    _shared_verifier(options)  # refuses a wrong option before any sample is solved

    async def score(state: TaskState, target: Target) -> Score:
        verifier = _shared_verifier(options)
        answer = _run(state) if whole_run else state.output.completion
        reference = "\n\nOr:\n\n".join(target) if use_target else None
        grade = partial(_graded, criteria=criteria, reference_solution=reference)
        try:
            # Cancelling this await cancels the calls on the verifier's loop.
            mark, fault = await asyncio.wrap_future(verifier.submit(grade, _problem(state), answer))
            if mark.normalized is None:
                raise CallFailed("no_mark", "Every judge of the panel abstained.")
        except (CallFailed, InputError) as error:
            if isinstance(error, InputError) and error.code != "secret_found":
                raise  # a mistake in the options or the dataset, which would come again
            logger.warning("Sample %s is unscored. %s", state.sample_id, error)
            return Score.unscored(
                reason="grader_failed", explanation=str(error), metadata={"code": error.code}
            )
        details = mark.model_dump(mode="json", include={"score", "scale", "passed", "criteria", "dropped"})
        if fault:
            logger.warning("Sample %s gets the lowest score. %s", state.sample_id, fault)
            return Score(value=0.0, explanation=str(fault), metadata=details | {"code": fault.code})
        return Score(value=mark.normalized, explanation=mark.reason, metadata=details)

    return score


async def _graded(
    verifier: Verifier, problem: str, answer: Any, **arguments: Any
) -> tuple[Mark, VerifierError | None]:
    """An answer that cannot be graded gets the lowest mark, since leaving it out would raise the mean."""
    try:
        return await verifier.grade(problem, answer, **arguments), None
    except (CallFailed, InputError) as error:
        has_judge_failed = isinstance(error, CallFailed) and error.code not in TOO_LONG
        if has_judge_failed or error.code == "url_image_refused":
            raise
        # These two calls raise if the fault is not in the answer. An empty one costs nothing.
        around = len(problem) + len(arguments["reference_solution"] or "")
        if error.code in TOO_LONG and around > len(str(answer)):
            await verifier.grade(problem, "No answer.", **arguments)
        return await verifier.grade(problem, "", **arguments), error


def _problem(state: TaskState) -> str:
    if isinstance(state.input, str):
        return state.input
    return "\n\n".join(f"{message.role}: {_text(message)}" for message in state.input)


def _run(state: TaskState) -> list[dict[str, Any]]:
    """Without the turns that the sample supplied, for which the model has earned nothing."""
    given = set() if isinstance(state.input, str) else {(one.id, one.text) for one in state.input}
    return [message.model_dump() for message in state.messages if (message.id, message.text) not in given]


def _text(message: ChatMessage) -> str:
    """A turn of the sample's input, with its tool calls and errors."""
    given = message.model_dump(exclude_none=True)
    parts = [{"type": "text", "text": message.text}] if isinstance(message.content, str) else given["content"]
    if unseen := {part["type"] for part in parts} & {"image", "audio", "video", "document"}:
        raise ValueError(f"The problem may be only text, and a message holds: {', '.join(sorted(unseen))}.")
    said = [part["text"] if part["type"] == "text" else _json(part) for part in parts]
    done = [f"{key}: {_json(given[key])}" for key in ("tool_calls", "function", "error") if given.get(key)]
    return "\n".join([*said, *done])


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def close() -> None:
    """Let go of every verifier. This also happens at exit."""
    while _running:
        _running.popitem()[1].close()


def _shared_verifier(options: dict[str, Any]) -> SyncVerifier:
    """It has a loop of its own, so it outlives that of any one evaluation."""
    key = repr(sorted(options.items()))
    return _running.get(key) or _running.setdefault(key, SyncVerifier(**options))
