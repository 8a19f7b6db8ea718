"""The blocking client."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.command import proofs
from tests.support.fake_server import by_the_script
from verifier import BudgetExhausted, InputError, RunStopped, SyncVerifier


@pytest.fixture
def make(server):
    return lambda **options: SyncVerifier(
        "compatible:judge", base_url=server.url, profile="single-v1", **options
    )


def test_many_threads_share_one_cap(make, server, tmp_path):
    async def slowly(asked):
        await asyncio.sleep(0.1)
        return by_the_script(asked)

    server.respond = slowly

    with make(max_concurrent_calls=4, journal=tmp_path) as v, ThreadPoolExecutor(12) as pool:
        verdicts = list(pool.map(lambda row: v.review(**row).valid, proofs(12)))

    assert (verdicts, server.peak) == ([True, False, True] * 4, 4)


async def test_it_works_where_a_loop_is_already_running(make):
    with make(max_calls=1) as v:
        assert v.review("P", "Q").valid
        with pytest.raises(BudgetExhausted):
            v.review("P", "Q")

    with pytest.raises(RunStopped, match="closed"):
        v.review("P", "Q")


def test_a_batch_can_be_read_whole_left_early_or_refused(make):
    with make() as v:
        with v.batch(proofs(5)) as results:
            assert sorted(row.index for row in results) == list(range(5))
        with v.batch(proofs(500)) as results:
            next(results)
        with pytest.raises(InputError, match="missing_column"), v.batch([{"problem": "P"}]):
            pass

    assert v.usage.calls < 500


def test_a_program_that_never_closes_it_ends_quietly(server, tmp_path):
    program = f"""
from verifier import SyncVerifier
v = SyncVerifier("compatible:judge", base_url={server.url!r}, journal="run")
print(v.review("P", "Q").valid)
"""

    ended = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, timeout=60
    )

    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "True\n", "")
