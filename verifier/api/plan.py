"""From options to a task, its models' settings and its limits. Mistakes are raised here, before any call."""

import difflib
import re
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from committee.calls.errors import InputError
from committee.calls.money import NANO, Price
from committee.calls.text import encodable
from committee.providers.function import function_name
from committee.providers.models import ModelSettings
from committee.providers.targets import Host
from committee.review.escalation import SALT_VARIABLE
from committee.review.files import read_text
from committee.review.profiles import load_profile
from verifier.api.options import CallOptions, JudgeOptions, LimitOptions, Options
from verifier.batch.session import Limits, Session
from verifier.review.task import ReviewTask


@dataclass(frozen=True, slots=True)
class Plan:
    task: ReviewTask
    models: ModelSettings
    limits: Limits
    directory: Path | None

    async def open(self, stack: AsyncExitStack) -> Session:
        return await Session.open(self.task, self.models, self.limits, self.directory, stack)


def check_task(name: str) -> None:
    if name != ReviewTask.name:
        raise InputError("unknown_task", f"There is no task {name!r}. Use {ReviewTask.name!r}.")


def make_plan(options: Mapping[str, Any], environ: Mapping[str, str]) -> Plan:
    known = ["model", *Options.__annotations__]
    if unknown := [name for name in options if name not in known]:
        (nearest,) = difflib.get_close_matches(unknown[0], known, n=1, cutoff=0)
        raise TypeError(f"There is no option {unknown[0]!r}. Did you mean {nearest!r}?")
    judges: JudgeOptions = options.get("judges", JudgeOptions()).updated(options)
    calls: CallOptions = options.get("calls", CallOptions()).updated(options)
    limits: LimitOptions = options.get("limits", LimitOptions()).updated(options)

    model = judges.model or environ.get("LLMV_MODEL")
    functions = {function_name(model): model} if callable(model) else {}
    defaults = calls.model_dump(exclude={"context_tokens"})
    if model:
        defaults["model"] = function_name(model) if callable(model) else model
    task = ReviewTask(
        load_profile(judges.profile, defaults), _rules(judges.rules), environ.get(SALT_VARIABLE) or None
    )

    endpoints = {name.lower(): url for name, url in judges.endpoints.items()}
    host = Host(dict(environ), judges.base_url or environ.get("LLMV_BASE_URL"), endpoints)
    prices = {name: Price.flat(*rates) for name, rates in limits.prices.items()}
    budget = {} if limits.max_calls is None else {"max_calls": limits.max_calls}
    if limits.max_cost is not None:
        budget["max_nanos"] = round(limits.max_cost * NANO)
    return Plan(
        task,
        ModelSettings(host, prices, calls.context_tokens, functions),
        Limits(limits.max_concurrent_calls, budget),
        None if options.get("journal") is None else Path(options["journal"]).expanduser(),
    )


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
