"""The options of the command and of the library, in three groups."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self, TypedDict

from pydantic import Field, ValidationError

from committee.calls.call import Effort, Record
from committee.calls.errors import InputError
from committee.providers.function import JudgeFunction
from committee.review.catalogs import DEFAULT_PROFILE

_Positive = Annotated[int, Field(ge=1, le=10**9)]
_Dollars = Annotated[float, Field(ge=0, le=10**9)]
_FLAGS = {"prices": "--price", "endpoints": "--endpoint"}


class _Group(Record):
    def __init__(self, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as invalid:
            error = invalid.errors()[0]
            name = str(error["loc"][0])
            flag = _FLAGS.get(name) or f"--{name.replace('_', '-')}"
            raise InputError("invalid_option", f"{name} ({flag}): {error['msg']}.") from None

    def updated(self, options: Mapping[str, Any]) -> Self:
        own = {name: value for name, value in options.items() if name in type(self).model_fields}
        return type(self)(**{**dict(self), **own})


class JudgeOptions(_Group):
    """Who judges. `rules` is the standard of acceptance, as text or as the `Path` of a file."""

    model: str | JudgeFunction | None = None
    base_url: str | None = None
    endpoints: Mapping[str, str] = Field(default_factory=dict)
    profile: str | Path = DEFAULT_PROFILE
    rules: str | Path | None = None


class CallOptions(_Group):
    """How each judge is called, where its profile does not say."""

    timeout: Annotated[float, Field(gt=0, le=86_400)] = 900
    max_attempts: Annotated[int, Field(ge=1, le=100)] = 3
    max_output_tokens: _Positive | None = None
    reasoning_effort: Effort | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    context_tokens: _Positive | None = None


class LimitOptions(_Group):
    """The cap and the budget. `prices` maps a model to USD per million input and output tokens."""

    max_concurrent_calls: Annotated[int, Field(ge=1, le=10_000)] = 32
    max_cost: _Dollars | None = None
    max_calls: Annotated[int, Field(ge=0, le=10**12)] | None = None
    prices: Mapping[str, tuple[_Dollars, _Dollars]] = Field(default_factory=dict)


class Options(TypedDict, total=False):
    """Each option may be given by itself or in its group. By itself, it wins."""

    journal: str | Path | None
    judges: JudgeOptions
    calls: CallOptions
    limits: LimitOptions

    base_url: str | None
    endpoints: Mapping[str, str]
    profile: str | Path
    rules: str | Path | None
    timeout: float
    max_attempts: int
    max_output_tokens: int | None
    reasoning_effort: Effort | None
    temperature: float | None
    context_tokens: int | None
    max_concurrent_calls: int
    max_cost: float | None
    max_calls: int | None
    prices: Mapping[str, tuple[float, float]]


class ReviewOptions(TypedDict, total=False):
    """What the host decides. The challenge decides the rest."""

    failure_out: str | Path | None
    resume: str | Path | None
    model: JudgeFunction | None  # stands in for every member's model, and makes the review a simulation
    base_url: str | None
    endpoints: Mapping[str, str]
    context_tokens: int | None
    max_concurrent_calls: int
    max_cost: float | None
    max_calls: int | None
    prices: Mapping[str, tuple[float, float]]
