"""Relative POSIX paths, and the patterns that select them."""

from collections.abc import Sequence
from fnmatch import fnmatchcase


def stays_inside(path: str) -> bool:
    parts = path.split("/")
    return bool(parts[0]) and ".." not in parts and "\\" not in path and "\0" not in path


def matches(path: str, patterns: Sequence[str]) -> bool:
    """Case-sensitive fnmatch from the root, where `*` crosses folders and `dir/` means `dir/*`."""
    whole = (f"{pattern}*" if pattern.endswith("/") else pattern for pattern in patterns)
    return any(fnmatchcase(path, pattern.removeprefix("./").lstrip("/")) for pattern in whole)


def covered(path: str, patterns: Sequence[str]) -> bool:
    """Also true below a folder that matches. Too wide for a permission, and right for a ban."""
    return any(matches(place, patterns) for place in (path, *folders_above(path)))


def folders_above(path: str) -> list[str]:
    return [path[:index] for index, character in enumerate(path) if character == "/"]
