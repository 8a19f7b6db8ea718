"""The shapes of profile files and catalogs."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from committee.calls.call import Effort

Stage = Literal["review", "defense", "adjudication", "planning", "region"]
ProtocolName = Literal["single-v1", "review-defense-adjudication-v1", "decomposed-review-v1"]

PERSONA_CHARACTERS = 16_000
_ID = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"


def _named_model(name: str) -> str:
    if name.lower() in ("auto", "default"):
        raise PydanticCustomError("model_name", "Name a real model, as PROVIDER:NAME")
    return name


Id = Annotated[str, Field(pattern=f"^{_ID}$")]
Ref = Annotated[str, Field(pattern=f"^(builtin|local):{_ID}$")]
ModelName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][^\x00-\x1f]{0,399}$"), AfterValidator(_named_model)]
Regions = Annotated[int, Field(ge=1, le=16)]


class Definition(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _no_nulls(cls, value: object) -> object:
        if isinstance(value, dict) and (keys := [key for key in value if value[key] is None]):
            raise PydanticCustomError("object_fields", "{key} cannot be null; leave it out", {"key": keys[0]})
        return value


class Provider(Definition):
    """A member's own settings. Endpoints and keys are not among them."""

    model: ModelName | None = None
    reasoning_effort: Effort | None = None
    max_completion_tokens: Annotated[int, Field(ge=128, le=32768)] | None = None
    timeout_seconds: Annotated[float, Field(ge=1, le=1200)] | None = None
    max_attempts: Annotated[int, Field(ge=1, le=3)] | None = None
    max_response_bytes: Annotated[int, Field(ge=1024, le=1048576)] | None = None
    response_format: Literal["json_schema", "json_object"] | None = None
    background: bool | None = None


class MemberDefinition(Definition):
    id: Id
    persona: Ref
    stage: Stage
    provider: Provider = Provider()


Members = Annotated[list[MemberDefinition], Field(min_length=1, max_length=8)]


class Override(Definition):
    persona: Ref | None = None
    provider: Provider = Provider()


class PersonaDefinition(Definition):
    id: Ref
    instructions: str | None = None
    instructions_path: str | None = None


class ProfileDefinition(Definition):
    id: Ref
    protocol: ProtocolName
    members: Members
    max_regions: Regions | None = None


class Catalog(Definition):
    version: Annotated[int, Field(ge=1, le=1)]
    personas: Annotated[list[PersonaDefinition], Field(max_length=32)]
    profiles: Annotated[list[ProfileDefinition], Field(max_length=32)]


class _Judging(Definition):
    catalogs: Annotated[list[str], Field(max_length=8)] = []
    max_regions: Regions | None = None


class Selection(_Judging):
    profile: Ref
    add_members: Members | None = None
    overrides: Annotated[dict[str, Override], Field(max_length=8)] = {}


class Explicit(_Judging):
    protocol: ProtocolName
    members: Members


class Pointer(Definition):
    path: str
