import pytest

from tests.support.scoring import by_worth


@pytest.fixture(autouse=True)
def scripted(server):
    server.respond = by_worth
