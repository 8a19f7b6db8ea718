"""Models that are down or unusable, as workers meet them. The fault campaign has every kind of outage."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor

from tests.support.command import SINGLE, number_of, proofs, wait_until
from tests.support.fake_server import Answer, by_the_script, error, held
from tests.support.outages import outage
from tests.support.votes import models, verdict


def test_workers_with_one_row_each_tell_an_outage_from_a_faulty_row(cluster, cli, server, caplog):
    cluster.start("judge", 2, flags=("--at-once", 1))
    fail, release = held(lambda _: True, lambda _: error(500, "It broke."))
    server.respond = fail

    def strike():
        wait_until(lambda: server.in_flight == 2)
        release()
        wait_until(lambda: "compatible:judge is down" in caplog.text and len(server.requests) >= 6)
        server.respond = by_the_script

    with ThreadPoolExecutor() as pool:
        striking = pool.submit(strike)
        ran = cli.batch(proofs(6), *SINGLE, "--max-attempts", 1, "--price", "judge=1,1", *cluster.flags)
        striking.result()

    assert (ran.statuses, ran.summary["usage"]["calls"]) == (["ok"] * 6, 6)
    assert cluster.ask("SELECT calls, unconfirmed FROM llmv.accounts") == [(6, 0)]

    server.respond = lambda asked: error(500, "It broke.") if number_of(asked) == 2 else by_the_script(asked)
    ran = cli.batch(proofs(6), *SINGLE, "--max-attempts", 2, *cluster.flags, out="faulty")
    assert ran.statuses == ["ok"] * 2 + ["error"] + ["ok"] * 3


def test_a_new_worker_waits_for_an_address_that_has_answered_another(cluster, cli, server):
    (first,) = cluster.start("judge", flags=("--at-once", 1))
    server.respond, release = held(lambda asked: len(server.requests) > 1)
    process = cli.start(proofs(8), *SINGLE, *cluster.flags)
    wait_until(lambda: len(server.requests) == 2)
    first.terminate()
    release()
    wait_until(lambda: first.poll() is not None)

    with outage(server, "refused"):
        cluster.start("judge")
        wait_until(lambda: "is down" in cluster.log or process.poll() is not None)

    assert cli.finish(process).statuses == ["ok"] * 8


def test_a_dead_judge_of_three_is_noted_and_leaves_only_split_votes_pending(cluster, cli, server):
    server.respond = lambda asked: verdict(asked, asked.body["model"] == "b" or number_of(asked) != 3)
    with type(server)() as own, outage(own, "refused"):
        addresses = ("--endpoint", f"own={own.url}", "--endpoint", f"compatible={server.url}")
        cluster.start("judge", flags=addresses)
        judges = ("--model", "own:a", *models("b", "c"), *addresses)

        ran = cli.batch(proofs(20), *judges, "--max-concurrent-calls", 1, *cluster.flags, model=None)

    assert ran.statuses == ["ok"] * 3 + ["pending"] + ["ok"] * 16, ran.err
    assert (ran.code, ran.summary["stopped"]["code"]) == (2, "provider_unreachable")
    assert "own:a was down, so finished rows were settled without 19 of its calls" in ran.out
    assert cli("audit", "run").code == 0


def test_unusable_calls_are_counted_over_all_workers_and_one_usable_reply_clears_a_model(
    cluster, cli, server
):
    cluster.start("judge", 2)
    flags = (*SINGLE, "--max-concurrent-calls", 4, *cluster.flags)
    server.respond = lambda _: Answer(None, "length")

    ran = cli.batch(proofs(300), *flags)

    assert ran.summary["stopped"]["code"] == "reply_truncated"
    assert "--max-output-tokens" in ran.summary["stopped"]["message"]
    assert 20 <= len(server.requests) <= 20 + 2 * 4

    # The one usable reply is the first to be asked for, and comes when the others have been held back.
    server.requests = []
    server.respond, release = held(
        lambda asked: asked is server.requests[0],
        lambda asked: by_the_script(asked) if asked is server.requests[0] else Answer(None, "length"),
    )
    logged = len(cluster.log)
    process = cli.start(proofs(50), *flags, out="hard")
    wait_until(lambda: len(server.requests) > 20 and server.in_flight == 1)
    release()

    assert sorted(cli.finish(process, "hard").statuses) == ["error"] * 49 + ["ok"], cluster.log[logged:]


def test_a_full_disk_under_the_command_stops_the_workers_and_loses_no_answer(
    cluster, cli, server, monkeypatch
):
    def fail(*_):
        raise sqlite3.OperationalError("database or disk is full")

    cluster.start("judge")
    with monkeypatch.context() as patch:
        patch.setattr("committee.journal.writer.Writer.take_in", fail)
        ran = cli.batch(proofs(4), *SINGLE, *cluster.flags)

    assert (ran.code, "journal_write_failed" in ran.out + ran.err) == (2, True)
    assert cluster.ask("SELECT count(*) FROM llmv.orders WHERE stop IS NULL") == [(0,)]
    assert cli.batch(proofs(4), *SINGLE, *cluster.flags).statuses == ["ok"] * 4
    assert len(server.requests) == 4
