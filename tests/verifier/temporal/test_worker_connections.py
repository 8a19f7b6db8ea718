"""Headers and extra bodies on workers."""

from tests.support.command import SINGLE, proofs

HEADER, BODY = ("--header", "X-Pass: hush-hush"), ("--extra-body", '{"top_k": 20}')


def test_headers_are_a_workers_own_and_an_extra_body_must_be_the_runs(cluster, cli, server):
    cluster.start("judge", flags=(*HEADER, *BODY))

    def batch(*flags):
        return cli.batch(proofs(1), *SINGLE, *cluster.flags, *flags)

    assert "Give --header to each judge worker" in batch(*HEADER, *BODY).err
    assert "--extra-body" in batch().summary["stopped"]["message"]
    assert batch(*BODY).statuses == ["ok"]
    assert [(asked.headers["x-pass"], asked.body["top_k"]) for asked in server.requests] == [
        ("hush-hush", 20)
    ]


def test_a_worker_that_may_call_any_provider_must_be_told_whose_a_header_is(cluster, cli):
    assert "provider_ambiguous" in cli("worker", "--role", "judge", *cluster.flags, *HEADER).err
