"""From options to a task, its models' settings and its limits. Mistakes are raised here, before any call."""

import difflib
import json
import re
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from committee.calls.call import Block, Record
from committee.calls.errors import InputError
from committee.calls.money import NANO, Price
from committee.calls.text import encodable
from committee.providers.function import function_name
from committee.providers.models import ModelSettings
from committee.providers.targets import Host
from committee.review.escalation import SALT_VARIABLE
from committee.review.files import read_text
from committee.review.profiles import load_profile
from committee.review.verdict import Verdict
from verifier.api.options import CallOptions, JudgeOptions, LimitOptions, Options
from verifier.batch.session import Limits, Session
from verifier.review.task import ReviewTask
from verifier.tasks.task import Task

R = TypeVar("R", bound=Record)


@dataclass(frozen=True, slots=True)
class Plan(Generic[R]):
    task: Task[R]
    models: ModelSettings
    limits: Limits
    directory: Path | None

    async def open(self, stack: AsyncExitStack) -> Session:
        judges = list(self.task.calls.values())
        return await Session.open(judges, self.models, self.limits, self.directory, stack)


def make_plan(options: Mapping[str, Any], environ: Mapping[str, str]) -> Plan[Verdict]:
    known = ["model", *Options.__annotations__]
    if unknown := [name for name in options if name not in known]:
        (nearest,) = difflib.get_close_matches(unknown[0], known, n=1, cutoff=0)
        raise TypeError(f"There is no option {unknown[0]!r}. Did you mean {nearest!r}?")
    judges: JudgeOptions = options.get("judges", JudgeOptions()).updated(options)
    calls: CallOptions = options.get("calls", CallOptions()).updated(options)

    model = judges.model or environ.get("LLMV_MODEL")
    defaults = calls.model_dump(exclude={"context_tokens"})
    if model:
        defaults["model"] = function_name(model) if callable(model) else model
    judging = load_profile(judges.profile, defaults)
    task = ReviewTask(judging, _rules(judges.rules), environ.get(SALT_VARIABLE) or None)
    settings, limits = host_settings(options, environ)
    if callable(model):
        settings = replace(settings, functions={function_name(model): model})
    directory = None if options.get("journal") is None else Path(options["journal"]).expanduser()
    return Plan(task, settings, limits, directory)


def host_settings(options: Mapping[str, Any], environ: Mapping[str, str]) -> tuple[ModelSettings, Limits]:
    """Addresses, prices, the cap and the budget, which no profile or challenge can set."""
    judges: JudgeOptions = options.get("judges", JudgeOptions()).updated(options)
    calls: CallOptions = options.get("calls", CallOptions()).updated(options)
    limits: LimitOptions = options.get("limits", LimitOptions()).updated(options)
    endpoints = {name.lower(): url for name, url in judges.endpoints.items()}
    host = Host(dict(environ), judges.base_url or environ.get("LLMV_BASE_URL"), endpoints)
    prices = {name: Price.flat(*rates) for name, rates in limits.prices.items()}
    budget = {} if limits.max_calls is None else {"max_calls": limits.max_calls}
    if limits.max_cost is not None:
        budget["max_nanos"] = round(limits.max_cost * NANO)
    return ModelSettings(host, prices, calls.context_tokens), Limits(limits.max_concurrent_calls, budget)


def task_of_setup(setup: Block) -> Task[Any]:
    if json.loads(setup.text)["task"] == ReviewTask.name:
        return ReviewTask.from_setup(setup)
    from verifier.challenge.task import ChallengeTask

    return ChallengeTask.from_setup(setup)


def _rules(rules: str | Path | None) -> str | None:
    if isinstance(rules, str) and re.fullmatch(r"\S+\.(md|txt)", rules):
        message = f"rules={rules!r} would be taken as the text of the rules. Write rules=Path({rules!r})."
        raise InputError("invalid_option", message)
    text = read_text(rules) if isinstance(rules, Path) else rules
    if text is not None and not text.strip():
        raise InputError(
            "bounded_text_required", f"The rules ({rules}) are empty. Write them, or leave them out."
        )
    return text and encodable(text)
