"""Output that cannot be written. Exit status 1 would say that too few rows passed."""

import os
from pathlib import Path

import pytest

from tests.support.command import SINGLE, proofs


@pytest.fixture(autouse=True)
def _buffered(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


def test_output_to_a_full_disk_is_an_error_and_the_results_are_kept(cli):
    with Path("/dev/full").open("w") as full:
        ran = cli.finish(cli.start(proofs(1), *SINGLE, stdout=full))

    assert (ran.code, ran.statuses) == (2, ["ok"])
    assert ran.err.endswith("(No space left on device). Send it to a place that has room.\n")


def test_a_reader_that_has_gone_leaves_the_exit_status_as_it_is(cli):
    reader, writer = os.pipe()
    os.close(reader)

    ran = cli.finish(cli.start(proofs(1), *SINGLE, stdout=writer, stderr=writer))
    os.close(writer)

    assert (ran.code, ran.statuses) == (0, ["ok"])
