"""The options of the command and of the library, in five groups."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict, TypeVar

import httpx
from pydantic import ConfigDict, Field, SkipValidation, ValidationError, field_validator
from pydantic_core import PydanticCustomError

from committee.calls.call import Effort, Record
from committee.calls.errors import InputError
from committee.calls.text import shortened
from committee.providers.function import JudgeFunction
from verifier.scoring.evidence.images import Image
from verifier.scoring.results import Mode
from verifier.scoring.rubric import Criteria
from verifier.scoring.settings import MOST_EVALUATIONS, MOST_SEED, Overflow
from verifier.tasks.runner import DEFAULT_IMAGE

Models = str | JudgeFunction | Sequence[str | JudgeFunction]
HttpClients = httpx.AsyncClient | Mapping[str, httpx.AsyncClient]
Headers = Mapping[str, str] | Mapping[str, Mapping[str, str]]
Secrets = Literal["error", "redact"]
# The options of one call that choose its task. The others are fields of its row.
OF_THE_TASK = ("mode", "overflow", "secrets")
_Positive = Annotated[int, Field(ge=1, le=10**9)]
_Dollars = Annotated[float, Field(ge=0, le=10**9)]
# USD per million tokens. No model is this cheap, and none costs this much for one token.
_LOWEST_RATE = 0.001
_CEILING_VARIABLES = {"max_cost": "LLMV_MAX_COST", "max_calls": "LLMV_MAX_CALLS"}
_FLAGS = {
    "prices": "--price",
    "endpoints": "--endpoint",
    "judge_commands": "--judge-command",
    "headers": "--header",
}
_WITHOUT_A_FLAG = ("api_key", "http_client")


def flag_of(option: str) -> str:
    return _FLAGS.get(option) or f"--{option.replace('_', '-')}"


class _Group(Record):
    def __init__(self, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as invalid:
            error = invalid.errors()[0]
            name = str(error["loc"][0])
            named = name if name in _WITHOUT_A_FLAG else f"{name} ({flag_of(name)})"
            raise InputError("invalid_option", f"{named}: {error['msg']}.") from None


GroupT = TypeVar("GroupT", bound=_Group)


def updated(group: GroupT, options: Mapping[str, Any]) -> GroupT:
    own = {name: value for name, value in options.items() if name in type(group).model_fields}
    return type(group)(**{name: getattr(group, name) for name in group.model_fields_set} | own)


def chosen_in(*groups: _Group) -> frozenset[str]:
    """The options that were given a value, even if that is the default."""
    return frozenset(
        name for group in groups for name in group.model_fields_set if getattr(group, name) is not None
    )


class JudgeOptions(_Group):
    """Who judges.

    Several models hold a vote. `rules` is the standard of acceptance, as text or as the `Path` of a file.
    Each of `api_key`, `headers`, `extra_body` and `http_client` may be a mapping from providers' names.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    model: Models | None = None
    base_url: str | None = None
    endpoints: Mapping[str, str] = Field(default_factory=dict)
    api_key: str | Mapping[str, str] | None = Field(default=None, repr=False)
    headers: Mapping[str, Any] = Field(default_factory=dict, repr=False)
    extra_body: Mapping[str, Any] = Field(default_factory=dict, repr=False)
    http_client: SkipValidation[HttpClients | None] = None
    keep_answers: bool = False
    profile: str | Path | None = None
    rules: str | Path | None = None
    panel: str | Path | Mapping[str, Any] | None = None
    all_votes: bool = False
    force_panel: bool = False
    escalate_model: str | JudgeFunction | None = None
    escalate_profile: str | Path | None = None


def asks_for_a_vote(options: Mapping[str, Any]) -> bool:
    """From the fields of `JudgeOptions`, among any others."""
    models = options.get("model") or ()
    has_several = not isinstance(models, str) and not callable(models) and len(models) > 1
    return has_several or options.get("panel") is not None or bool(options.get("all_votes"))


class CallOptions(_Group):
    """How each judge is called, where its profile does not say."""

    timeout: Annotated[float, Field(gt=0, le=86_400)] | None = None
    max_attempts: Annotated[int, Field(ge=1, le=100)] = 3
    max_output_tokens: _Positive | None = None
    reasoning_effort: Effort | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    context_tokens: _Positive | None = None
    service_tier: Literal["flex"] | None = None


class LimitOptions(_Group):
    """The cap and the budget. `prices` maps a model to USD per million input and output tokens."""

    max_concurrent_calls: Annotated[int, Field(ge=1, le=10_000)] = 32
    max_cost: _Dollars | None = None
    max_calls: Annotated[int, Field(ge=0, le=10**12)] | None = None
    prices: Mapping[str, tuple[_Dollars, _Dollars]] = Field(default_factory=dict)

    @field_validator("prices")
    @classmethod
    def _are_per_million(cls, prices: Mapping[str, tuple[float, float]]) -> object:
        for model, rates in prices.items():
            if any(0 < rate < _LOWEST_RATE for rate in rates):
                meant = ",".join(f"{rate * 10**6 if rate < _LOWEST_RATE else rate:g}" for rate in rates)
                said = f"This looks like a price per token. Give USD per million tokens: {model}={meant}"
                raise PydanticCustomError("price", "{said}", {"said": said})
        return prices


def ceilings_in(environ: Mapping[str, str]) -> LimitOptions:
    ceilings = {}
    for name, variable in _CEILING_VARIABLES.items():
        if text := environ.get(variable, "").strip():
            try:
                ceilings[name] = getattr(updated(LimitOptions(), {name: text}), name)
            except InputError:
                message = f"{variable} is {shortened(text, 40)!r}. Set it to a number from 0, or unset it."
                raise InputError("invalid_option", message) from None
    return LimitOptions(**ceilings)


class ScoringOptions(_Group):
    """For the tasks that give scores, and `secrets` for all. A row's own value wins over the one here."""

    criteria: SkipValidation[Criteria | None] = None
    scale: SkipValidation[tuple[int, int] | str | None] = None
    pass_at: float | None = None
    n_evaluations: Annotated[int, Field(ge=1, le=MOST_EVALUATIONS)] | None = None
    pivots: _Positive = 2
    seed: Annotated[int, Field(ge=-MOST_SEED, le=MOST_SEED)] = 0
    mode: Mode = "logprobs"
    judge_commands: Sequence[str | Sequence[str]] = ()
    prefill: bool | None = None
    top_logprobs: Annotated[int, Field(ge=1, le=20)] = 20
    overflow: Overflow = "error"
    secrets: Secrets = "error"
    allow_url_images: bool = False


class CodeOptions(_Group):
    """Whether a step review may run the code of an `[easy-verify]` claim, and where."""

    run_code: bool = False
    code_seconds: Annotated[int, Field(ge=1, le=600)] = 600
    runtime_image: Annotated[str, Field(pattern=r"@sha256:[0-9a-f]{64}$")] = DEFAULT_IMAGE
    runner: str | Path | None = None


class ServiceOptions(TypedDict, total=False):
    """What a service lets its client choose. The judges and the limits are the service's own."""

    criteria: Criteria | None
    scale: tuple[int, int] | str | None
    pass_at: float | None
    n_evaluations: int | None
    pivots: int
    seed: int
    mode: Mode
    overflow: Overflow
    secrets: Secrets


class Options(ServiceOptions, total=False):
    """Each option may be given by itself or in its group. By itself, it wins."""

    journal: str | Path | None
    judges: JudgeOptions
    calls: CallOptions
    limits: LimitOptions
    scoring: ScoringOptions
    code: CodeOptions

    base_url: str | None
    endpoints: Mapping[str, str]
    api_key: str | Mapping[str, str] | None
    headers: Headers
    extra_body: Mapping[str, Any]
    http_client: HttpClients | None
    keep_answers: bool
    profile: str | Path | None
    rules: str | Path | None
    panel: str | Path | Mapping[str, Any] | None
    all_votes: bool
    force_panel: bool
    escalate_model: str | JudgeFunction | None
    escalate_profile: str | Path | None
    timeout: float
    max_attempts: int
    max_output_tokens: int | None
    reasoning_effort: Effort | None
    temperature: float | None
    service_tier: Literal["flex"] | None
    context_tokens: int | None
    max_concurrent_calls: int
    max_cost: float | None
    max_calls: int | None
    prices: Mapping[str, tuple[float, float]]
    judge_commands: Sequence[str | Sequence[str]]
    prefill: bool | None
    top_logprobs: int
    allow_url_images: bool
    run_code: bool
    code_seconds: int
    runtime_image: str
    runner: str | Path | None


class LoopArguments(TypedDict, total=False):
    max_rounds: int
    max_timeouts: int
    max_steps: int
    max_trace_backs: int
    max_replans: int
    reasoner_seconds: float


class ScoreArguments(TypedDict, total=False):
    """What every scoring method takes by name. Each wins over the verifier's option."""

    id: str | int | None
    images: Image | Sequence[Image] | None
    n_evaluations: int | None
    ground_truth_note: str | None
    mode: Mode
    overflow: Overflow
    secrets: Secrets


class CompareArguments(ScoreArguments, total=False):
    criteria: Criteria | None


class TrackArguments(CompareArguments, total=False):
    checkpoint_steps: Sequence[int] | None


class SelectArguments(CompareArguments, total=False):
    pivots: int | None
    seed: int | None


class GradeArguments(CompareArguments, total=False):
    scale: tuple[int, int] | str | None
    pass_at: float | None
    reference_solution: str | None
    grading_guidelines: str | None


def check_names(given: Collection[str], known: Collection[str]) -> None:
    if unknown := [name for name in given if name not in known]:
        (nearest,) = difflib.get_close_matches(unknown[0], known, n=1, cutoff=0)
        raise TypeError(f"There is no option {unknown[0]!r}. Did you mean {nearest!r}?")


class ReviewOptions(TypedDict, total=False):
    """What the host decides. The challenge decides the rest."""

    failure_out: str | Path | None
    resume: str | Path | None
    model: JudgeFunction | None  # stands in for every member's model, and makes the review a simulation
    base_url: str | None
    endpoints: Mapping[str, str]
    api_key: str | Mapping[str, str] | None
    headers: Headers
    extra_body: Mapping[str, Any]
    http_client: HttpClients | None
    keep_answers: bool
    context_tokens: int | None
    max_concurrent_calls: int
    max_cost: float | None
    max_calls: int | None
    prices: Mapping[str, tuple[float, float]]
