"""From options to the task of a given name, and from a stored setup back to its task."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from committee.calls.call import Block, Judge
from committee.calls.errors import InputError
from committee.calls.secrets import Screen, configured_secrets
from committee.calls.shapes import located, within
from committee.calls.text import encodable
from committee.providers.command import command_name, parse_command
from committee.providers.function import function_name
from committee.providers.models import ModelSettings
from committee.providers.quirks import Quirks
from committee.providers.targets import resolve_targets
from committee.review.escalation import SALT_VARIABLE
from committee.review.files import read_text
from committee.review.profiles import load_profile
from verifier.api.options import CallOptions, JudgeOptions, ScoringOptions
from verifier.review.task import ReviewTask
from verifier.scoring.evidence.intake import Intake
from verifier.scoring.grade import GradeTask
from verifier.scoring.picks import CompareTask, SelectTask
from verifier.scoring.progress import TrackerTask, TrackTask
from verifier.scoring.rubric_files import load_rubric
from verifier.scoring.settings import Settings
from verifier.scoring.task import ScoringTask, screened
from verifier.tasks import values
from verifier.tasks.task import Task

SCORING: Mapping[str, type[ScoringTask[Any]]] = {
    "grade": GradeTask,
    "compare": CompareTask,
    "select": SelectTask,
    "track": TrackTask,
    "tracker": TrackerTask,
}
_THINKING_OUTPUT_TOKENS = 65_536


class Tasks:
    """Mistakes in the options are raised on construction, and those of one task when it is asked for."""

    def __init__(self, options: Mapping[str, Any], host: ModelSettings) -> None:
        self._judges: JudgeOptions = options.get("judges", JudgeOptions()).updated(options)
        self._calls: CallOptions = options.get("calls", CallOptions()).updated(options)
        self._scoring: ScoringOptions = options.get("scoring", ScoringOptions()).updated(options)
        self._environ = host.host.environ
        commands = {command_name(words): words for words in map(parse_command, self._scoring.judge_commands)}
        model = self._judges.model or (None if commands else self._environ.get("LLMV_MODEL"))
        self._model = function_name(model) if callable(model) else model
        functions = {function_name(model): model} if callable(model) else {}
        self.models = replace(host, commands=commands, functions=functions)
        self._rules = _rules(self._judges.rules)
        with located("--criteria"):
            self._rubric = None if self._scoring.criteria is None else load_rubric(self._scoring.criteria)
        with located("--scale"):
            self._scale = None if self._scoring.scale is None else values.scale(self._scoring.scale)
        self.may_fetch = (
            self._scoring.allow_url_images or self._environ.get("PI_VERIFIER_ALLOW_URL_IMAGES") == "1"
        )
        self._made: dict[object, Task[Any]] = {}

    def all_judges(self) -> list[Judge]:
        """Those of every task. Where only commands are named, there is no committee."""
        committee = self.named("review").judges if self._model or not self.models.commands else ()
        return [*committee, *self._scorers()]

    def named(self, name: str, **for_this_call: object) -> Task[Any]:
        if name != "review" and name not in SCORING:
            advice = f"Use one of review, {', '.join(SCORING)}; the batch command also has challenge."
            raise InputError("unknown_task", f"There is no task {name!r}. {advice}")
        if (key := (name, repr(sorted(for_this_call.items())))) not in self._made:
            scoring = self._scoring.updated(for_this_call)
            self._made[key] = self._review() if name == "review" else self._scoring_task(name, scoring)
        return self._made[key]

    def _review(self) -> ReviewTask:
        defaults = self._defaults() | ({"model": self._model} if self._model else {})
        judging = load_profile(self._judges.profile, defaults)
        return ReviewTask(judging, self._rules, self._environ.get(SALT_VARIABLE) or None)

    def _defaults(self) -> dict[str, Any]:
        return self._calls.model_dump(exclude={"context_tokens"})

    def _scorers(self) -> list[Judge]:
        names = [*filter(None, [self._model]), *self.models.commands]
        return [Judge(model=name, **self._defaults()) for name in names]

    def _scoring_task(self, name: str, options: ScoringOptions) -> Task[Any]:
        if not (judges := self._scorers()):
            raise InputError(
                "model_missing", f"{name} needs a model. Give --model PROVIDER:NAME, or set LLMV_MODEL."
            )
        by_logprobs, prefill = name != "grade" and options.mode == "logprobs", False
        if by_logprobs:
            quirks = self._quirks_for_logprobs()
            judges = [_for_logprobs(judges[0], quirks, self._environ)]
            prefill = _uses_prefill(options.prefill, quirks)
        screen = Screen(configured_secrets(self._environ), redacts=options.secrets == "redact")
        intake = Intake(screen, self.may_fetch)
        with located("the options"):
            with within("criteria"):
                rubric = self._rubric and screened(self._rubric, intake)
            with within("rules"):
                rules = self._rules and screen.passed(self._rules)
        given = options.model_dump(
            include={"pass_at", "n_evaluations", "pivots", "seed", "mode", "top_logprobs", "overflow"}
        )
        given["context_tokens"] = self._calls.context_tokens
        settings = Settings(
            judges=tuple(judges), rules=rules, rubric=rubric, scale=self._scale, prefill=prefill, **given
        )
        return SCORING[name](settings, intake)

    def _quirks_for_logprobs(self) -> Quirks:
        model, quirks = self._model, Quirks()
        if model and model not in self.models.functions:
            quirks = resolve_targets([model], self.models.host)[model].quirks
        if self.models.commands or not quirks.gives_logprobs:
            who = "A --judge-command" if self.models.commands else model
            advice = "Ask for --mode discrete, which reads each letter as text."
            raise InputError("logprobs_unsupported", f"{who} gives no logprobs. {advice}")
        return quirks


def _uses_prefill(asked: bool | None, quirks: Quirks) -> bool:
    """A server without it may begin a new reply, whose first word would be read as a score."""
    may_have_it = quirks.takes_template_arguments
    if asked and not may_have_it:
        advice = "It is for vllm, sglang, llamacpp, local, compatible and your own endpoints. Drop it."
        raise InputError("invalid_option", f"This provider has no --prefill. {advice}")
    return quirks.takes_prefill if asked is None else asked


def _for_logprobs(judge: Judge, quirks: Quirks, environ: Mapping[str, str]) -> Judge:
    """Some servers apply the temperature before they report logprobs, and 1 leaves them as they are."""
    settings: dict[str, Any] = {"temperature": 1.0} | judge.model_dump(exclude_none=True)
    if quirks.thinking_variables:
        effort_variable, limit_variable = quirks.thinking_variables
        effort = environ.get(effort_variable, "").strip().lower() or "high"
        limit = environ.get(limit_variable, "").strip() or _THINKING_OUTPUT_TOKENS
        if effort not in ("low", "high", "max", "off", "disabled", "none"):
            raise InputError("invalid_option", f"Set {effort_variable} to low, high, max or off.")
        settings.setdefault("reasoning_effort", "none" if effort in ("off", "disabled") else effort)
        with located(limit_variable):
            settings.setdefault("max_output_tokens", values.whole(limit, 1, 10**9))
    return Judge(**settings)


def task_of_setup(setup: Block) -> Task[Any]:
    name = json.loads(setup.text)["task"]
    if name == ReviewTask.name:
        return ReviewTask.from_setup(setup)
    if name in SCORING:
        return SCORING[name].from_setup(setup)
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
