import importlib.util
import sys
import time

import pytest

from tests.support.command import ROOT
from tests.support.fake_server import error
from tests.support.scoring import by_worth, criterion_ids, marks


def marks_unless_told(asked):
    """Marks an answer at the worth that it states. Words in it make the judge fail or abstain."""
    if "BREAK" in asked.user:
        return error(400, "The judge fell over.")
    if "ABSTAIN" in asked.user:
        return marks(dict.fromkeys(criterion_ids(asked)))
    return by_worth(asked)


@pytest.fixture(autouse=True)
def judge_on_loopback(no_host_settings, server, monkeypatch):
    server.respond = marks_unless_told
    monkeypatch.setenv("LLMV_MODEL", "compatible:judge")
    monkeypatch.setenv("LLMV_BASE_URL", server.url)


@pytest.fixture
def load(monkeypatch):
    """Imports a recipe by itself, as after copying it. Its framework is imported only by its own tests."""

    def loaded(name):
        spec = importlib.util.spec_from_file_location(name, ROOT / f"examples/recipes/{name}.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, name, module)
        spec.loader.exec_module(module)
        return module

    return loaded


@pytest.fixture
def calls_in_the_end(server):
    """Gives the calls that were left running time to show themselves."""

    def counted():
        time.sleep(0.5)
        return len(server.requests)

    return counted
