import pytest

from tests.verifier.workunits.bundles import answer_bundle, patch_bundle


@pytest.fixture
def answer(cli):
    return answer_bundle(cli)


@pytest.fixture
def patch(cli):
    return patch_bundle(cli)
