import os

import pytest
from hypothesis import HealthCheck, settings

from committee.providers.quirks import PROVIDERS
from committee.scheduling import retries
from tests.support.command import Command
from tests.support.fake_server import FakeServer

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_host_settings(monkeypatch):
    """No test may find a real key or address in the developer's environment."""
    usual = {name for quirks in PROVIDERS.values() for name in (quirks.url_variable, *quirks.key_variables)}
    for name in list(os.environ):
        if name in usual or (name.startswith("LLMV_") and name != "LLMV_CACHE_DIR"):
            monkeypatch.delenv(name)


@pytest.fixture
def server(monkeypatch):
    # The pauses between attempts are tested on a virtual clock, and need not be sat through here.
    monkeypatch.setattr(retries, "_FIRST_PAUSE", 0.001)
    with FakeServer() as fake:
        yield fake


@pytest.fixture
def cli(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Command(server, tmp_path) as command:
        yield command
