"""The program that runs in the container. The host only reads this file, and never imports it.

It reports on the real stdout, one JSON line an event, and sends all that tests print to stderr. An exit
status proves nothing, since the patched code can choose it: only a test reported by name counts.
"""

import importlib.util
import json
import os
import sys
import tarfile
import traceback
import unittest
from collections.abc import Callable
from pathlib import Path
from types import CodeType
from typing import Any

Report = Callable[[str, str], None]


def run_unittest(files: list[str], report: Report) -> None:
    class Result(unittest.TextTestResult):
        def addSuccess(self, test: unittest.TestCase) -> None:
            report("passed", test.id())

        def stopTest(self, test: unittest.TestCase) -> None:
            """At once, since a later test may hang."""
            super().stopTest(test)
            if any(getattr(failed, "test_case", failed) is test for failed, _ in self.failures + self.errors):
                report("failed", test.id())

    suite = unittest.TestSuite()
    # All are read before any patched code runs, which could otherwise rewrite the later ones.
    for path, code in [(path, compile(Path(path).read_bytes(), path, "exec")) for path in files]:
        try:
            suite.addTests(_tests_in(path, code))
        except unittest.SkipTest:
            report("skipped", path)
        except Exception:
            traceback.print_exc()
            report("failed", path)
    runner: Any = unittest.TextTestRunner()
    runner.resultclass = Result
    result = runner.run(suite)
    for test in (*(test for test, _ in result.failures + result.errors), *result.unexpectedSuccesses):
        report("failed", getattr(test, "test_case", test).id())  # a subtest counts as its test
    for test, _ in result.skipped + result.expectedFailures:
        report("skipped", test.id())


def _tests_in(path: str, code: CodeType) -> unittest.TestSuite:
    """Loads by path, so that no module of the same name can stand in."""
    file = Path(path).absolute()
    roots = [root for root in os.environ["PYTHONPATH"].split(os.pathsep) if file.is_relative_to(root)]
    name = ".".join(file.relative_to(max(roots, key=len, default=Path.cwd())).with_suffix("").parts)
    if roots and "." in name and (file.parent / "__init__.py").exists():
        importlib.import_module(name.rpartition(".")[0])  # as unittest does, since it may set things up
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    exec(code, vars(module))
    return unittest.defaultTestLoader.loadTestsFromModule(module)


def run_pytest(files: list[str], report: Report) -> None:
    def pass_on(event: Any) -> None:
        if not event.passed or event.when == "call":
            report(event.outcome, event.nodeid)

    class Plugin:
        def pytest_collectreport(self, report: Any) -> None:
            pass_on(report)

        def pytest_runtest_logreport(self, report: Any) -> None:
            pass_on(report)

    # No configuration is read, since the patch may have edited it.
    options = ["-q", "-c", os.devnull, "--rootdir=.", "--confcutdir=.", "-p", "no:cacheprovider"]
    paths = [f"./{path}" for path in files]
    sys.modules["pytest"].main([*options, "--continue-on-collection-errors", *paths], plugins=[Plugin()])


def main(archive: str, folder: str) -> None:
    request = json.load(sys.stdin)
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def report(event: str, test: str = "") -> None:
        print(json.dumps([event, test]), file=channel, flush=True)

    with tarfile.open(archive) as tar:
        tar.extraction_filter = lambda member, _: member  # the verifier made it, and checked its paths
        tar.extractall(folder)
    os.chdir(folder)
    importlib.import_module(request["framework"])  # while the repository cannot be imported from
    roots = [str(Path(root).absolute()) for root in request["import_roots"]]
    sys.path[:0] = roots
    os.environ["PYTHONPATH"] = os.pathsep.join(roots)

    report("started")
    (run_pytest if request["framework"] == "pytest" else run_unittest)(request["files"], report)
    report("finished")
    sys.stdout.flush()
    os._exit(0)  # a thread that a test left behind must not turn a result into a timeout


if __name__ == "__main__":
    main("/snapshot/files/repository.tar.gz", "/tmp/repository")
