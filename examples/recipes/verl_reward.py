"""Reward functions for verl: a judge's mark for each response, from 0 to 1.

Copy this file, and name it in `reward.custom_reward_function.path`. See docs/verl.md.
"""

import asyncio
import json
import logging
import traceback
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from statistics import fmean
from typing import Any, TypeVar

from verifier import CallFailed, InputError, SyncVerifier, Verifier

logger = logging.getLogger(__name__)

T = TypeVar("T")
Row = tuple[str, Any, Mapping[str, Any] | None]  # the response, its ground truth and its extra_info

# Failures that a response can cause. If they spared it a low reward, a policy would learn to.
UNGRADABLE = ("context_length_exceeded", "provider_request_too_large", "prompt_cut", "provider_refusal")
# These reward managers give 0 for an exception or a slow call, and so punish a response for an outage.
ZEROING_MANAGERS = (
    "verl.experimental.reward_loop.reward_manager.limited",
    "verl.workers.reward_manager.prime",
)

# It starts empty, because the `remote` manager pickles these functions along with their globals.
_running: dict[str, SyncVerifier] = {}


def compute_score(
    data_source: str,
    solution_str: str,
    ground_truth: Any,
    extra_info: Mapping[str, Any] | None = None,
    **reward_kwargs: Any,
) -> float:
    """Blocks one of the caller's threads. The `remote` manager needs this form."""
    return _awaited(_submit([(solution_str, ground_truth, extra_info)], **reward_kwargs))[0]


async def compute_score_async(
    data_source: str,
    solution_str: str,
    ground_truth: Any,
    extra_info: Mapping[str, Any] | None = None,
    **reward_kwargs: Any,
) -> float:
    """Holds no thread, so only `max_concurrent_calls` limits how many responses are judged at once."""
    grading = _submit([(solution_str, ground_truth, extra_info)], **reward_kwargs)
    return (await asyncio.wrap_future(grading))[0]


def compute_score_batch(
    data_sources: Iterable[str],
    solution_strs: Iterable[str],
    ground_truths: Iterable[Any],
    extra_infos: Iterable[Mapping[str, Any] | None],
    **reward_kwargs: Any,
) -> list[float]:
    """For `BatchRewardManager`."""
    return _awaited(
        _submit(list(zip(solution_strs, ground_truths, extra_infos, strict=True)), **reward_kwargs)
    )


def close() -> None:
    """Let go of every verifier. This also happens at exit."""
    while _running:
        _running.popitem()[1].close()


def _submit(
    rows: Sequence[Row],
    *,
    problem_key: str = "question",
    use_ground_truth: bool = False,
    reward_router_address: str | None = None,  # verl adds these two when it serves a reward model
    reward_model_tokenizer: object = None,
    **options: Any,
) -> Future[list[float]]:
    _check_manager()
    judged = [
        (_problem(extra_info, problem_key), response, _as_reference(truth) if use_ground_truth else None)
        for response, truth, extra_info in rows
    ]
    return _shared_verifier(_plain(options)).submit(_grade_all, judged)


def _check_manager() -> None:
    """verl does not say which manager calls, and these would swallow any `Exception`."""
    for frame, _ in traceback.walk_stack(None):
        if (module := frame.f_globals.get("__name__")) in ZEROING_MANAGERS:
            message = f"{module} gives 0 where the judge fails. Set reward.reward_manager.name=naive."
            logger.error(message)
            raise SystemExit(message)


def _awaited(grading: Future[T]) -> T:
    try:
        return grading.result()
    finally:
        grading.cancel()  # after Ctrl-C, so that it stops spending


async def _grade_all(verifier: Verifier, rows: Sequence[tuple[str, str, Any]]) -> list[float]:
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(_grade(verifier, *row)) for row in rows]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    outcomes = [task.result() for task in tasks]
    groups: dict[str, list[float]] = {}
    for (problem, _, _), outcome in zip(rows, outcomes, strict=True):
        if isinstance(outcome, float):
            groups.setdefault(repr(problem), []).append(outcome)

    rewards = []
    for (problem, _, _), outcome in zip(rows, outcomes, strict=True):
        if isinstance(outcome, float):
            rewards.append(outcome)
        elif not groups:
            raise outcome  # verl has no value for "no reward", and leaves out a rollout that raises
        else:
            # The group's mean is no advantage. If all of a group failed, so is any one value.
            logger.warning("A response gets no advantage. %s", outcome)
            rewards.append(fmean(groups.get(repr(problem)) or map(fmean, groups.values())))
    return rewards


async def _grade(verifier: Verifier, problem: str, response: str, reference: Any) -> float | Exception:
    """Gives the error where this row failed through no fault of the response."""
    try:
        mark = await verifier.grade(problem, response, reference_solution=reference)
    except (CallFailed, InputError) as error:
        if isinstance(error, CallFailed) and error.code not in UNGRADABLE:
            return error
        try:
            # An empty answer costs no call, and raises if the fault is not in the response.
            await verifier.grade(problem, "", reference_solution=reference)
        except InputError as mistake:
            if mistake.code != "secret_found":
                raise
            return mistake
        logger.warning("A response gets the lowest reward. %s", error)
        return 0.0
    if mark.normalized is None:
        return CallFailed("no_mark", "Every judge of the panel abstained.")
    return float(mark.normalized)


def _problem(extra_info: Mapping[str, Any] | None, key: str) -> Any:
    if not extra_info or key not in extra_info:
        raise ValueError(
            f"verl does not pass the prompt, and extra_info has no {key!r}. "
            "Put the problem there, or name its key in reward_kwargs.problem_key."
        )
    return extra_info[key]


def _plain(value: Any) -> Any:
    """Nested reward_kwargs arrive in OmegaConf's containers."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_plain(item) for item in value]
    return value


def _as_reference(truth: Any) -> Any:
    """A ground truth may be a number of NumPy's, a list or an object."""
    return (
        truth if isinstance(truth, str | float | None) else json.dumps(truth, ensure_ascii=False, default=str)
    )


def _shared_verifier(options: dict[str, Any]) -> SyncVerifier:
    """It has a loop of its own, which any thread or loop may call into."""
    key = repr(sorted(options.items()))
    return _running.get(key) or _running.setdefault(key, SyncVerifier(**options))
