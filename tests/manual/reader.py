"""Someone who follows a page from top to bottom, in a fresh clone."""

import contextlib
import os
import re
import shlex
import subprocess
import sys
from unittest.mock import patch

import pytest

from tests.manual.not_run import is_run
from tests.manual.pages import steps

# Any other program could do anything to the machine, so someone has to look at it first.
_PROGRAMS = ("cat", "cp", "curl", "mkdir", "python", "sed")


def split(command):
    """The variables that it sets, its words, and the file that takes its output."""
    words, variables = shlex.split(command, comments=True), {}
    while words and re.match(r"[A-Z_]+=", words[0]):
        name, _, variables[name] = words.pop(0).partition("=")
    return (variables, words[:-2], words[-1]) if words[-2:-1] == [">"] else (variables, words, None)


class Reader:
    """`stand_ins` maps text of the page, such as an address, to what the test has in its place.

    `before` and `instead` map the start of a command to a function. One in `instead` gets the arguments,
    and is for a command that does not end by itself.
    """

    def __init__(self, cli, monkeypatch):
        self.cli, self._monkeypatch = cli, monkeypatch
        self.stand_ins, self.before, self.instead = {}, {}, {}

    def follow(self, page):
        """Every step must succeed. Gives what each printed."""
        return [self._take(step) for step in steps(page) if is_run(step)]

    def type(self, command):
        variables, (program, *arguments), output = split(command)
        if program == "export":
            for name, _, value in (one.partition("=") for one in arguments):
                self._monkeypatch.setenv(name, value)
            return ""
        with patch.dict(os.environ, variables) if variables else contextlib.nullcontext():
            printed = self._run(program, arguments)
        if output:
            self.cli.write(output, printed)
        return printed

    def _take(self, step):
        text = step.text
        for written, ours in self.stand_ins.items():
            text = text.replace(written, ours)
        if step.language == "python":
            printed, complaints = _process(sys.executable, "-c", text)
            assert (bool(printed), complaints) == (True, ""), text
            return printed
        for start, prepare in self.before.items():
            if text.startswith(start):
                prepare()
        for start, begin in self.instead.items():
            if text.startswith(start):
                begin(shlex.split(text)[1:])
                return ""
        return self.type(text)

    def _run(self, program, arguments):
        if program == "llm-verifier":
            ran = self.cli(*arguments)
            assert ran.code == 0, f"llm-verifier {shlex.join(arguments)}\n{ran.out}{ran.err}"
            return ran.out
        if program not in _PROGRAMS:
            pytest.fail(f"Let tests/manual/reader.py run `{program}`, or list it in tests/manual/not_run.py.")
        return _process(sys.executable if program == "python" else program, *arguments)[0]


def _process(*words):
    ended = subprocess.run(words, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=300)
    assert ended.returncode == 0, f"{shlex.join(words)}\n{ended.stdout}{ended.stderr}"
    return ended.stdout, ended.stderr
