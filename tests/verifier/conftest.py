from contextlib import AsyncExitStack

import pytest

from verifier import Verifier


@pytest.fixture
async def make(server):
    """Makes verifiers on the fake server, and closes them."""
    async with AsyncExitStack() as stack:

        def make(model="compatible:judge", **options):
            verifier = Verifier(model, base_url=server.url, **options)
            stack.push_async_callback(verifier.aclose)
            return verifier

        yield make
