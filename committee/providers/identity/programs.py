"""The fingerprint of a judge's command: the files that it names, and the Python modules beside them."""

import ast
import hashlib
import os
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from committee.calls.text import digest
from committee.providers.identity.tracking import Fingerprint, Unknowable

_MAX_HASHED_BYTES = 2**20
_SCRIPTS = (".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl")


def command_fingerprint(command: Sequence[str]) -> Fingerprint:
    """Raises `Unknowable` if one of the files cannot be read."""
    program = Path(shutil.which(command[0]) or command[0])
    waiting, contents = [program, *_named_files(command[1:])], dict[Path, str]()
    for path in waiting:
        if path not in contents and _is_file(path):
            try:
                contents[path] = _content(path)
            except OSError as error:
                raise Unknowable(f"a file that it names cannot be read ({error.strerror})") from None
            waiting += _imported_files(path)
    code: dict[object, object] = {
        path: content for path, content in contents.items() if path == program or path.suffix in _SCRIPTS
    }
    return Fingerprint(digest(list(contents.values())), code)


def _named_files(arguments: Sequence[str]) -> Iterator[Path]:
    """Also in `--config=FILE`, `-m MODULE` and `sh -c "LINE"`. A log is the program's own output."""
    words = list(arguments)
    for argument in arguments:
        with suppress(ValueError):
            words += shlex.split(argument)
    for before, word in pairwise(["", *words]):
        if before == "-m":
            yield from _module_files(Path(), f"{word}.__main__")
        elif not word.endswith(".log"):
            yield from (Path(word), Path(word.partition("=")[2]))


def _content(path: Path) -> str:
    """An interpreter or a model's weights would take too long to read for each row."""
    status = path.stat()
    if status.st_size > _MAX_HASHED_BYTES:
        return f"{status.st_size} {status.st_mtime_ns}"
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _imported_files(script: Path) -> Iterator[Path]:
    if script.suffix not in (".py", "") or script.stat().st_size > _MAX_HASHED_BYTES:
        return
    try:
        tree = ast.parse(script.read_bytes())
    except (SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
            above = script.resolve().parents
            for folder in above[level - 1 : level] if level else [*above[:1], Path.cwd()]:
                for alias in node.names:
                    yield from _module_files(folder, f"{module}.{alias.name}")


def _module_files(folder: Path, dotted: str) -> Iterator[Path]:
    for name in filter(None, dotted.split(".")):
        yield from (folder / f"{name}.py", folder / name / "__init__.py")
        folder /= name


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113, which would raise for an argument that is too long
