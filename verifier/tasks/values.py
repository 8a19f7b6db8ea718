"""Small values of a row, from JSON or from the text of a CSV cell. Each reader raises `Broken`."""

import json
import math
import re
from typing import Any

from committee.calls.shapes import Broken

Scale = tuple[int, int]

# The names under which a run's steps are kept, as a column or as a key.
RUN_KEYS = ("steps", "messages", "trajectory")
_WIDEST_SCALE = 1000


class Cell(str):
    """The text of a CSV cell that may be JSON, which is a table's only way to hold a list."""


def number(value: object) -> float:
    """A spreadsheet may write the decimal point as a comma."""
    try:
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise ValueError
        found = float(re.sub(r"^([-+]?\d+),(\d\d?)$", r"\1.\2", str(value).strip()))
    except ValueError:
        found = math.nan
    if not math.isfinite(found):
        raise Broken("invalid_field", "Write a number.")
    return found


def whole(value: object, least: int, most: int) -> int:
    # Not through a float, which would round a long seed.
    digits = re.fullmatch(r"([-+]?\d{1,30})(?:[.,]0+)?", str(value).strip()) if _is_plain(value) else None
    if not digits or not least <= int(digits[1]) <= most:
        raise Broken("invalid_field", f"Write a whole number from {least:,} to {most:,}.")
    return int(digits[1])


def _is_plain(value: object) -> bool:
    return isinstance(value, str | float) or (hasattr(value, "__index__") and not isinstance(value, bool))


def decoded(value: object) -> Any:
    """A list or an object, also where a cell holds it as JSON. Anything else comes back as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    return value


def listed(value: object, what: str, most: int) -> list[Any]:
    value = decoded(value)
    if not isinstance(value, list | tuple | range):
        raise Broken("invalid_field", f'Give a list of {what}. In a CSV cell, write it as JSON: ["a", "b"].')
    if not 1 <= len(value) <= most:
        raise Broken("invalid_field", f"There are {len(value):,} {what}. Give from 1 to {most:,}.")
    return list(value)


def scale(value: object) -> Scale:
    ends = decoded(value)
    if isinstance(ends, str) and (written := re.fullmatch(r"\s*(-?\d+)\s*(?:\.\.|-|:|,)\s*(-?\d+)\s*", ends)):
        ends = written.groups()
    try:
        low, high = (whole(end, -(10**6), 10**6) for end in listed(ends, "ends", 2))
    except ValueError:
        low = high = 0
    if not 0 < high - low <= _WIDEST_SCALE:
        advice = f"Write two whole numbers, the lower first and at most {_WIDEST_SCALE:,} apart, as in 0..7."
        raise Broken("invalid_scale", advice)
    return low, high
