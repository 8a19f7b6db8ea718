"""The personas and profiles that can be named: the built-in ones, and those of listed catalogs."""

import difflib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from committee.calls.errors import InputError
from committee.calls.text import encodable, packaged_text
from committee.review.definitions import PERSONA_CHARACTERS, Catalog, PersonaDefinition, ProfileDefinition
from committee.review.files import read_json, read_text, validated

T = TypeVar("T")

DEFAULT_PROFILE = "builtin:proof-committee-v1"
ESCALATION_PROFILE = "builtin:probabilistic-escalation-v1"


@dataclass(slots=True)
class Definitions:
    personas: dict[str, str] = field(default_factory=dict)
    profiles: dict[str, ProfileDefinition] = field(default_factory=dict)

    def persona(self, ref: str, where: object) -> str:
        return _look_up(self.personas, ref, "persona", where)

    def profile(self, ref: str, where: object) -> ProfileDefinition:
        return _look_up(self.profiles, ref, "profile", where)

    def add(self, catalog: Catalog, read: Callable[[str], str], where: object) -> None:
        for kind, known, ids in (
            ("persona", self.personas, [persona.id for persona in catalog.personas]),
            ("profile", self.profiles, [profile.id for profile in catalog.profiles]),
        ):
            for ref in ids:
                if ids.count(ref) > 1 or ref in known:
                    code = "duplicate_judge_definition" if ref in known else f"duplicate_judge_{kind}"
                    raise InputError(code, f"{where}: the {kind} {ref} is defined twice. Rename one.")
        self.personas |= {persona.id: _instructions(persona, read, where) for persona in catalog.personas}
        self.profiles |= {profile.id: profile for profile in catalog.profiles}


def builtin_listing() -> dict[str, Any]:
    listing = _builtin_catalog()
    wrapper = {
        "id": ESCALATION_PROFILE,
        "protocol": "probabilistic-escalation-v1",
        "probability": 0.1,
        "mode": "record-only",
        "seed": "organizer-default-v1",
        "primary": {"profile": "builtin:single-v1"},
        "escalation": {"profile": "builtin:math-decomposed-v1"},
    }
    return {**listing, "profiles": [*listing["profiles"], wrapper]}


def load_definitions(folder: Path = Path(), catalogs: Sequence[str] = ()) -> Definitions:
    """Every path, also one inside a catalog, starts at `folder`."""
    definitions = Definitions()
    builtin = Catalog.model_validate(_builtin_catalog())
    definitions.add(builtin, lambda path: packaged_text(__package__, path), "the built-in catalog")
    for name in catalogs:
        path = folder / name
        if catalogs.count(name) > 1:
            raise InputError("duplicate_judge_catalog", f"The catalog {path} is listed twice. List it once.")
        catalog = validated(Catalog, read_json(path), path)
        for ref in [persona.id for persona in catalog.personas] + [
            profile.id for profile in catalog.profiles
        ]:
            if not ref.startswith("local:"):
                raise InputError("judge_reference", f"{path}: {ref} must start with 'local:'. Rename it.")
        definitions.add(catalog, lambda relative: read_text(folder / relative), path)
    return definitions


def full_ref(name: str) -> str:
    """On a command line, `builtin:` may be left out."""
    return name if ":" in name else f"builtin:{name}"


def _builtin_catalog() -> dict[str, Any]:
    return dict(json.loads(packaged_text(__package__, "catalog.json")))


def _instructions(persona: PersonaDefinition, read: Callable[[str], str], where: object) -> str:
    if (persona.instructions is None) == (persona.instructions_path is None):
        message = f"{where}: {persona.id} needs either instructions or instructions_path, and not both."
        raise InputError("judge_persona_instructions", message)
    text = persona.instructions if persona.instructions is not None else read(persona.instructions_path or "")
    if not text.strip() or "\0" in text or len(text) > PERSONA_CHARACTERS:
        message = f"{where}: the instructions of {persona.id} must be 1 to {PERSONA_CHARACTERS:,} characters."
        raise InputError("bounded_text_required", message)
    return encodable(text)


def _look_up(known: Mapping[str, T], ref: str, kind: str, where: object) -> T:
    if ref in known:
        return known[ref]
    (nearest,) = difflib.get_close_matches(ref, known, n=1, cutoff=0)
    raise InputError(
        f"unknown_judge_{kind}",
        f"{where}: there is no {kind} {ref!r}. Did you mean {nearest}? `llm-verifier judges` lists the "
        "built-in ones, and a local one needs its catalog under `catalogs`.",
    )
