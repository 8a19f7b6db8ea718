"""An evaluator for pydantic-evals: a judge's mark for each case, from 0 to 1.

Copy this file next to your dataset. See docs/pydantic-evals.md.
"""

import asyncio
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pydantic_core import to_json
from pydantic_evals.evaluators import EvaluationReason, Evaluator, EvaluatorContext
from pydantic_evals.lifecycle import CaseLifecycle
from pydantic_evals.reporting import ReportCase, ReportCaseFailure

from verifier import CallFailed, InputError, Mark, RunStopped, SyncVerifier, Verifier, VerifierError

TOO_LONG = ("context_length_exceeded", "provider_request_too_large", "prompt_cut")

_running: dict[str, SyncVerifier] = {}


class JudgeStopped(Exception):
    """A fault that would come again for other cases, such as a bad key or a spent budget."""


@dataclass(repr=False)
class VerifierGrade(Evaluator[object, object, object]):
    """`options` are those of `Verifier`. Evaluators with the same model and options share a cap and a budget.

    These fields are written to reports and dataset files, so give plain data. Keys come from the environment.
    """

    criteria: str | dict[str, str] | list[Any]
    model: str | list[str] | None = None
    use_expected_output: bool = False
    name: str = "verifier"
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._verifier()  # refuses a wrong option before any case is run

    def get_default_evaluation_name(self) -> str:
        return self.name

    async def evaluate(self, ctx: EvaluatorContext[object, object, object]) -> dict[str, EvaluationReason]:
        verifier = self._verifier()
        has_reference = self.use_expected_output and ctx.expected_output is not None
        reference = _as_text(ctx.expected_output) if has_reference else None
        grade = partial(_graded, criteria=self.criteria, reference_solution=reference)
        problem, answer = _as_text(ctx.inputs), "" if ctx.output is None else _as_text(ctx.output)
        try:
            # Cancelling this await cancels the calls on the verifier's loop.
            mark, fault = await asyncio.wrap_future(verifier.submit(grade, problem, answer))
        except (RunStopped, InputError) as error:
            if error.code == "secret_found":
                raise
            raise JudgeStopped(str(error)) from error
        if mark.normalized is None:
            raise CallFailed("no_mark", "Every judge of the panel abstained.")

        results = {self.name: EvaluationReason(mark.normalized, str(fault or mark.reason))}
        if mark.pass_at is not None:
            # A bool is an assertion and a string a label, so a split panel neither passes nor fails.
            results[f"{self.name}_passed"] = EvaluationReason(
                "undecided" if mark.passed is None else mark.passed
            )
        return results

    def _verifier(self) -> SyncVerifier:
        return _shared_verifier({**self.options, "model": self.model})


class StopWithTheJudge(CaseLifecycle[Any, Any, Any]):
    """Give this as `lifecycle=`. No exception of an evaluator ends an evaluation, but one from here does."""

    async def teardown(
        self, result: ReportCase[Any, Any, Any] | ReportCaseFailure[Any, Any, Any] | None
    ) -> None:
        for failure in result.evaluator_failures if isinstance(result, ReportCase) else []:
            if failure.error_type == JudgeStopped.__name__:
                raise JudgeStopped(failure.error_message.removeprefix(f"{failure.error_type}: "))


async def _graded(
    verifier: Verifier, problem: str, answer: Any, **arguments: Any
) -> tuple[Mark, VerifierError | None]:
    """An answer that cannot be graded gets the lowest mark, since leaving it out would raise the mean."""
    try:
        return await verifier.grade(problem, answer, **arguments), None
    except (CallFailed, InputError) as error:
        if isinstance(error, CallFailed) and error.code not in TOO_LONG:
            raise
        # These two calls raise if the fault is not in the answer. An empty one costs nothing.
        around = len(problem) + len(arguments["reference_solution"] or "")
        if error.code in TOO_LONG and around > len(str(answer)):
            await verifier.grade(problem, "No answer.", **arguments)
        return await verifier.grade(problem, "", **arguments), error


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    try:
        return to_json(value, indent=2, fallback=repr).decode()
    except ValueError:  # half a surrogate pair, or bytes that are not text
        return repr(value)


def close() -> None:
    """Let go of every verifier. This also happens at exit."""
    while _running:
        _running.popitem()[1].close()


def _shared_verifier(options: dict[str, Any]) -> SyncVerifier:
    """It has a loop of its own, so it outlives that of any one evaluation."""
    key = repr(sorted(options.items()))
    return _running.get(key) or _running.setdefault(key, SyncVerifier(**options))
