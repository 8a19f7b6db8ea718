"""The stored list of what is public. `python -m tests.compatibility.snapshot` adds what is new to it."""

import json
import sys
from pathlib import Path

STORED = Path(__file__).with_name("public.json")
INSIDE = " > "
REQUIRED = "required"
# JSON Schema's words, each with the sign of a change that lets more through.
BOUNDS = {
    **dict.fromkeys(("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties"), 1),
    **dict.fromkeys(("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties"), -1),
}


def read(path=STORED):
    return {name: set(facts) for name, facts in json.loads(path.read_text()).items()}


def _bounds(facts):
    """Each with its word and its room, which is greater where it lets more through."""
    for fact in facts:
        word, _, number = fact.partition(" ")
        if word in BOUNDS:
            yield fact, word, BOUNDS[word] * float(number)


def _promises(facts):
    return facts - {REQUIRED} - {fact for fact, _, _ in _bounds(facts)}


def _tightened(before, facts):
    for fact, word, room in _bounds(facts):
        if not any(old == word and had <= room for _, old, had in _bounds(before)):
            yield fact


def breaks(stored, now):
    """What would stop a program that was written against `stored`."""
    found = [f"{name} is gone" for name in stored if name not in now]
    for name, facts in now.items():
        lost = _promises(stored.get(name, set())) - facts
        found += [f"{name} has lost: {fact}" for fact in lost]
        if name in stored:
            found += [f"{name} is newly held to: {fact}" for fact in _tightened(stored[name], facts)]
        is_in_use = name.rpartition(INSIDE)[0] in stored
        if is_in_use and REQUIRED in facts - stored.get(name, set()):
            found.append(f"{name} is newly required")
    return sorted(found)


def extended(stored, now):
    """Every stored entry and promise stays. Only a demand may lapse or widen, and that is for good."""
    promised = {name: _promises(facts) for name, facts in stored.items()}
    return stored | {name: facts | promised.get(name, set()) for name, facts in now.items()}


def additions(stored, now):
    return sorted(name for name, facts in extended(stored, now).items() if stored.get(name) != facts)


def extend(path, now):
    stored = read(path)
    if found := breaks(stored, now):
        sys.exit("\n".join(["Nothing was written, since these changes break users' programs:", *found]))
    entries = sorted(extended(stored, now).items())
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(sorted(facts))}" for name, facts in entries)
    path.write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    from tests.compatibility.surface import surface

    extend(STORED, surface())
