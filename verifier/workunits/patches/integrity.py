"""Keeps the tests, and what runs them, out of a patch's reach."""

import posixpath
import sys
from pathlib import PurePosixPath

from verifier.workunits.documents.policy import Execution
from verifier.workunits.observations import Observation, fault, inline, judged
from verifier.workunits.patches.tree import Sources, Tree, tree_digest
from verifier.workunits.paths import covered, folders_above

_HOOKS = ("conftest", "sitecustomize", "usercustomize")
_MACHINERY = sys.stdlib_module_names | {"pytest", "_pytest", "pluggy"}
_PLUGIN_LISTS = (".dist-info", ".egg-info")
_COMPILED = (".pyc", ".pth", ".so")


def check_integrity(sources: Sources, paths: list[str], execution: Execution) -> Observation:
    faults = [
        fault("security", f"{path} {reason}.", path)
        for path in paths
        if (reason := _interference(path, sources, execution))
    ]
    evidence = inline("hidden-tree", "artifact_hash", tree_digest(sources.hidden))
    return judged("test-integrity", "security", "The patch leaves the hidden tests alone.", faults, evidence)


def with_pinned_tests(patched: Tree, pinned: Tree, execution: Execution) -> Tree:
    """A patch may bring tests or edit old ones, but it is judged by those that it found."""
    patterns = [*execution.test_paths, *execution.regression_tests]
    tests = {path: file for path, file in pinned.items() if covered(path, patterns)}
    folders = {folder for path in tests for folder in folders_above(path)}
    code = {
        path: file for path, file in patched.items() if not covered(path, patterns) and path not in folders
    }
    return code | tests


def _interference(path: str, sources: Sources, execution: Execution) -> str | None:
    places = {_module(place) for place in (path, *folders_above(path))}
    if path in sources.hidden:
        return "edits or replaces a hidden test"
    if any(_module(test) in places or test.startswith(f"{_module(path)}/") for test in sources.hidden):
        return "shadows a hidden test"
    if covered(path, execution.test_paths):
        return None  # it is undone before anything runs
    if posixpath.basename(_module(path)) in _HOOKS or path.endswith(_COMPILED):
        return "would be loaded unasked, or in place of source"
    for root in execution.import_roots:
        name = _top_name(path, root)
        elsewhere = [other for other in execution.import_roots if other != root]
        of_tests = {_top_name(test, other) for test in sources.hidden for other in elsewhere}
        # A folder without `__init__.py`, such as `locale/`, gives way to any real module of its name.
        is_module = name and PurePosixPath(path) in (
            PurePosixPath(root, f"{name}.py"),
            PurePosixPath(root, name, "__init__.py"),
        )
        taken = name and (
            (is_module and name in _MACHINERY) or name in of_tests or name.lower().endswith(_PLUGIN_LISTS)
        )
        if taken and all(_top_name(old, root) != name for old in sources.pinned):
            return "would be imported in place of the standard library, the test framework or the tests"
    return None


def _top_name(path: str, root: str) -> str | None:
    """The top-level module or package that the file belongs to, if it lies below this import root."""
    file = PurePosixPath(path)
    parts = file.relative_to(root).parts if file.is_relative_to(root) else ()
    return parts[0].removesuffix(".py") if parts else None


def _module(path: str) -> str:
    """What Python would import the file or folder as: `a/b.py`, `a/b.abi3.so` and `a/b` are rivals."""
    folder, name = posixpath.split(path)
    return posixpath.join(folder, name.partition(".")[0]) if name.endswith((".py", *_COMPILED)) else path
