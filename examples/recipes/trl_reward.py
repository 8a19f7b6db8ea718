"""A reward function for TRL's GRPOTrainer: a judge's mark for each completion, from 0 to 1.

Copy this file next to your training script. See docs/trl.md.
"""

import asyncio
import json
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from verifier import CallFailed, InputError, RunStopped, SyncVerifier, Verifier

logger = logging.getLogger(__name__)

Turns = str | Sequence[Mapping[str, Any]]  # TRL's standard format, or its conversational one

# Failures that a completion can cause. If they spared it a low reward, a policy would learn to.
UNGRADABLE = ("context_length_exceeded", "provider_request_too_large", "prompt_cut", "provider_refusal")
MAX_BATCHES_WITHOUT_A_MARK = 3

_starting = threading.Lock()


class Outcome(NamedTuple):
    reward: float | None  # None if the judge failed
    reason: str
    is_ungradable: bool = False


class VerifierReward:
    """`options` are those of `Verifier`. Of the dataset's columns, the judge sees only those named here."""

    def __init__(
        self,
        model: str | Sequence[str] | None = None,
        *,
        problem_column: str | None = None,
        reference_column: str | None = None,
        raise_on_failure: bool = False,
        name: str = "verifier",
        **options: Any,
    ) -> None:
        self.__name__ = name  # TRL names its metrics after this
        self._options: dict[str, Any] = {**options, "model": model}
        self._problem_column = problem_column
        self._reference_column = reference_column
        self._raise_on_failure = raise_on_failure
        self._batches_without_a_mark = 0
        self._running: SyncVerifier | None = None
        Verifier(**self._options)  # refuses a wrong option now, and not after the first rollout

    def __call__(
        self,
        prompts: Sequence[Turns],
        completions: Sequence[Turns],
        log_metric: Callable[[str, float], None] | None = None,
        log_extra: Callable[[str, list[str]], None] | None = None,
        **columns: Any,
    ) -> list[float | None]:
        problems = _column(columns, self._problem_column) or prompts
        references = _column(columns, self._reference_column) or [None] * len(prompts)
        rows = list(zip(map(_as_text, problems), completions, map(_as_reference, references), strict=True))

        grading = self._started().submit(self._grade_all, rows)
        try:
            outcomes = grading.result()
        finally:
            grading.cancel()  # after Ctrl-C, so that the step stops spending

        failures = [outcome.reason for outcome in outcomes if outcome.reward is None]
        ungradable = [outcome.reason for outcome in outcomes if outcome.is_ungradable]
        for kind, given, reasons in (
            ("failed", "no advantage", failures),
            ("ungradable", "the lowest reward", ungradable),
        ):
            for reason in reasons:
                logger.warning("%s gives a completion %s. %s", self.__name__, given, reason)
            if log_metric and outcomes:
                log_metric(f"rewards/{self.__name__}/{kind}", len(reasons) / len(outcomes))
        if log_extra:
            log_extra(f"{self.__name__}_reason", [outcome.reason for outcome in outcomes])
        self._stop_if_nothing_gets_marked(failures, len(outcomes))
        groups = [repr((prompt, row[0], row[2])) for prompt, row in zip(prompts, rows, strict=True)]
        return _filled([outcome.reward for outcome in outcomes], groups)

    def close(self) -> None:
        """Let go of the verifier. This also happens at exit."""
        with _starting:
            if self._running:
                self._running.close()
            self._running = None

    def __getstate__(self) -> dict[str, Any]:
        # AsyncGRPOTrainer pickles its reward functions for another process, which starts its own verifier.
        return {**self.__dict__, "_running": None}

    def _started(self) -> SyncVerifier:
        with _starting:
            self._running = self._running or SyncVerifier(**self._options)
            return self._running

    async def _grade_all(self, verifier: Verifier, rows: Sequence[tuple[str, Turns, Any]]) -> list[Outcome]:
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._grade(verifier, *row)) for row in rows]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return [task.result() for task in tasks]

    async def _grade(self, verifier: Verifier, problem: str, completion: Turns, reference: Any) -> Outcome:
        try:
            return await _outcome(verifier, problem, completion, reference)
        except (CallFailed, InputError) as error:
            # Any other InputError is a mistake in the options or the dataset, and would come again.
            is_about_this_row = isinstance(error, CallFailed) or error.code == "secret_found"
            if self._raise_on_failure or not is_about_this_row:
                raise
            return Outcome(None, str(error))

    def _stop_if_nothing_gets_marked(self, failures: Sequence[str], completions: int) -> None:
        """A judge that only ever answers 500 fails row by row, and the trainer would go on without it."""
        all_failed = 0 < len(failures) == completions
        self._batches_without_a_mark = self._batches_without_a_mark + 1 if all_failed else 0
        if self._batches_without_a_mark >= MAX_BATCHES_WITHOUT_A_MARK:
            message = f"No completion of the last {self._batches_without_a_mark} batches got a mark."
            raise RunStopped("nothing_marked", f"{message} The last failure was {failures[-1]}")


async def _outcome(verifier: Verifier, problem: str, completion: Turns, reference: Any) -> Outcome:
    try:
        mark = await verifier.grade(problem, completion, reference_solution=reference)
    except (CallFailed, InputError) as error:
        if isinstance(error, CallFailed) and error.code not in UNGRADABLE:
            raise
        # An empty answer costs no call, and raises if the fault is not in the completion.
        await verifier.grade(problem, "", reference_solution=reference)
        return Outcome(0.0, str(error), is_ungradable=True)
    if mark.normalized is None:
        raise CallFailed("no_mark", "Every judge of the panel abstained.")
    return Outcome(mark.normalized, mark.reason)


def _filled(rewards: Sequence[float | None], groups: Sequence[str]) -> list[float | None]:
    """A missing reward becomes its group's mean. Beside other rewards, TRL would count a None as 0."""
    known: dict[str, list[float]] = {}
    for group, reward in zip(groups, rewards, strict=True):
        if reward is not None:
            known.setdefault(group, []).append(reward)
    return [
        fmean(known[group]) if reward is None and group in known else reward
        for group, reward in zip(groups, rewards, strict=True)
    ]


def _column(columns: Mapping[str, Sequence[Any]], name: str | None) -> Sequence[Any] | None:
    if name is not None and name not in columns:
        raise ValueError(f"The dataset has no column {name!r}. The trainer passed: {', '.join(columns)}.")
    return None if name is None else columns[name]


def _as_reference(value: Any) -> Any:
    """A column may hold numbers, lists or objects."""
    return (
        value if isinstance(value, str | float | None) else json.dumps(value, ensure_ascii=False, default=str)
    )


def _as_text(prompt: Turns) -> str:
    """All of a conversation is the problem, so that the policy earns nothing for turns that it was given."""
    if isinstance(prompt, str):
        return prompt
    return "\n\n".join(f"{message['role']}: {_said(message)}" for message in prompt)


def _said(message: Mapping[str, Any]) -> str:
    content = message.get("content") or []
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    if any(part["type"] != "text" for part in parts):
        raise ValueError("A prompt holds more than text. Give problem_column, with the problem in words.")
    calls = [json.dumps(call, ensure_ascii=False) for call in message.get("tool_calls") or []]
    return "\n".join([*(part["text"] for part in parts), *calls])
