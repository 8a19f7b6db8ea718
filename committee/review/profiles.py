"""From a profile's name or file to a committee."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from committee.calls.call import Judge
from committee.calls.errors import InputError
from committee.review.catalogs import ESCALATION_PROFILE, Definitions, full_ref, load_definitions
from committee.review.definitions import (
    Explicit,
    MemberDefinition,
    Override,
    Pointer,
    ProfileDefinition,
    ProtocolName,
    Selection,
)
from committee.review.files import read_json, validated
from committee.review.team import Committee, Member

_JUDGE_FIELD = {
    "max_completion_tokens": "max_output_tokens",
    "timeout_seconds": "timeout",
    "background": "long_running",
}


def load_committee(profile: str | Path, defaults: Mapping[str, Any]) -> Committee:
    """`defaults` are fields of `Judge`, for members that do not set their own."""
    if isinstance(profile, str) and _is_ref(profile):
        where, folder = "--profile", Path()
        judging = _judging({"profile": full_ref(profile)}, where)
    else:
        where, folder = str(profile), Path(profile).parent
        judging = _judging(_from_file(Path(profile)), where)
    definitions = load_definitions(folder, judging.catalogs)

    chosen: Explicit | ProfileDefinition
    if isinstance(judging, Selection):
        ref, chosen, overrides = (
            judging.profile,
            definitions.profile(judging.profile, where),
            judging.overrides,
        )
        members = [*chosen.members, *_added(judging, where)]
    else:
        ref, chosen, overrides, members = None, judging, {}, judging.members
    _check_members(chosen.protocol, members, overrides, where)
    if judging.max_regions or chosen.max_regions:
        message = f"{where}: max_regions belongs to the decomposed protocol only. Remove it."
        raise InputError("max_regions_requires_decomposed_protocol", message)
    resolved = [
        _member(member, overrides.get(member.id, Override()), definitions, defaults, folder, where)
        for member in members
    ]
    return Committee(profile=ref, protocol=chosen.protocol, members=tuple(resolved))


def _is_ref(name: str) -> bool:
    looks_like_file = "/" in name or "." in name or Path(name).is_file()
    return name.startswith(("builtin:", "local:")) or not looks_like_file


def _from_file(path: Path) -> object:
    value = read_json(path)
    if isinstance(value, dict) and list(value) == ["judging"]:
        value = value["judging"]
    if isinstance(value, dict) and "path" in value:
        return read_json(path.parent / validated(Pointer, value, path).path)
    return value


def _judging(value: object, where: str) -> Selection | Explicit:
    if not isinstance(value, dict) or "profile" not in value:
        return validated(Explicit, value, where)
    if value["profile"] == ESCALATION_PROFILE:
        raise _not_available("Escalation", where)
    return validated(Selection, value, where)


def _not_available(what: str, where: str) -> InputError:
    message = f"{where}: {what} cannot be run by this release. Use builtin:proof-committee-v1."
    return InputError("judge_protocol_unavailable", message)


def _added(selection: Selection, where: str) -> list[MemberDefinition]:
    for member in selection.add_members or ():
        if member.stage != "review":
            message = f"{where}: the added member {member.id} must have the stage 'review'."
            raise InputError("only_reviewers_may_be_added", message)
    return selection.add_members or []


def _check_members(
    protocol: ProtocolName, members: list[MemberDefinition], overrides: Mapping[str, Override], where: str
) -> None:
    ids = [member.id for member in members]
    if len(ids) > 8:
        raise InputError("judge_member_count", f"{where}: there are {len(ids)} members. Keep at most 8.")
    if twice := [name for name in ids if ids.count(name) > 1]:
        raise InputError("duplicate_judge_member", f"{where}: two members are named {twice[0]}. Rename one.")
    if unknown := [name for name in overrides if name not in ids]:
        message = f"{where}: overrides names {unknown[0]!r}, but the members are {', '.join(ids)}."
        raise InputError("unknown_judge_override", message)
    stages = Counter[str](member.stage for member in members)
    reviewers = stages.pop("review", 0)
    if protocol == "decomposed-review-v1":
        raise _not_available("Review by regions", where)
    if protocol == "single-v1":
        if reviewers != 1 or stages:
            raise InputError(
                "single_judge_members", f"{where}: single-v1 takes one reviewer and nobody else."
            )
    elif not reviewers or stages != {"defense": 1, "adjudication": 1}:
        message = (
            f"{where}: {protocol} takes 1 to 6 members for review, 1 for defense and 1 for adjudication."
        )
        raise InputError("committee_required_stages", message)


def _member(
    member: MemberDefinition,
    override: Override,
    definitions: Definitions,
    defaults: Mapping[str, Any],
    folder: Path,
    where: str,
) -> Member:
    own = member.provider.model_dump(exclude_none=True) | override.provider.model_dump(exclude_none=True)
    model = own.get("model", "")
    if model.startswith("local:") and (file := folder / model.removeprefix("local:")).is_file():
        own["model"] = f"local:{file}"
    settings = {**defaults, **{_JUDGE_FIELD.get(name, name): value for name, value in own.items()}}
    persona = override.persona or member.persona
    instructions = definitions.persona(persona, where)
    if "model" not in settings:
        message = (
            f"No model is named for the member {member.id}. Give --model PROVIDER:NAME, or set LLMV_MODEL."
        )
        raise InputError("model_missing", message)
    return Member(
        id=member.id, persona=persona, stage=member.stage, instructions=instructions, judge=Judge(**settings)
    )
