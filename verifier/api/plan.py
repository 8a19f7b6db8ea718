"""From options to a task, its models' settings and its limits. Mistakes are raised here, before any call."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from committee.calls.call import Judge, Record
from committee.calls.money import NANO, Price
from committee.journal.reader import FILE_NAME
from committee.providers.models import ModelSettings
from committee.providers.targets import Host
from verifier.api.options import CallOptions, JudgeOptions, LimitOptions, updated
from verifier.api.tasks import Tasks
from verifier.batch.session import Limits, Session
from verifier.tasks.task import Task

R = TypeVar("R", bound=Record)


@dataclass(frozen=True, slots=True)
class Plan(Generic[R]):
    task: Task[R]
    models: ModelSettings
    limits: Limits
    directory: Path | None

    async def open(self, stack: AsyncExitStack) -> Session:
        return await open_session(self.task.judges, self.models, self.limits, self.directory, stack)


async def open_session(
    judges: Sequence[Judge],
    models: ModelSettings,
    limits: Limits,
    directory: Path | None,
    stack: AsyncExitStack,
) -> Session:
    """An earlier journal may hold every answer, so with one a key is not asked for until a call needs it."""
    resumes = directory is not None and (directory / FILE_NAME).exists()
    return await Session.open(judges, replace(models, needs_keys=not resumes), limits, directory, stack)


def make_plan(
    task: str, options: Mapping[str, Any], environ: Mapping[str, str], stack: AsyncExitStack | None
) -> Plan[Any]:
    """`stack` ends the runner. Without one this is a dry run, and nothing is executed."""
    settings, limits = host_settings(options, environ)
    tasks = Tasks(options, settings, is_rehearsal=stack is None)
    if stack:
        stack.push_async_exit(tasks.runner)
    return Plan(tasks.named(task), tasks.models, limits, run_directory(options))


def run_directory(options: Mapping[str, Any]) -> Path | None:
    return None if options.get("journal") is None else expanded(options["journal"])


def expanded(path: str | Path) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111, which would raise for `~name` of no user


def host_settings(options: Mapping[str, Any], environ: Mapping[str, str]) -> tuple[ModelSettings, Limits]:
    """Addresses, prices, the cap and the budget, which no profile or challenge can set."""
    judges: JudgeOptions = updated(options.get("judges", JudgeOptions()), options)
    calls: CallOptions = updated(options.get("calls", CallOptions()), options)
    limits: LimitOptions = updated(options.get("limits", LimitOptions()), options)
    endpoints = {name.lower(): url for name, url in judges.endpoints.items()}
    host = Host(dict(environ), judges.base_url or environ.get("LLMV_BASE_URL"), endpoints)
    prices = {name: Price.flat(*rates) for name, rates in limits.prices.items()}
    budget = {} if limits.max_calls is None else {"max_calls": limits.max_calls}
    if limits.max_cost is not None:
        budget["max_nanos"] = round(limits.max_cost * NANO)
    return ModelSettings(host, prices, calls.context_tokens), Limits(limits.max_concurrent_calls, budget)
