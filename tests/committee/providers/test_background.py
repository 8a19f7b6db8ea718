"""Responses that OpenAI makes in the background."""

import json

import pytest

from committee.providers import background
from tests.support.challenges import code_of, read
from tests.support.command import wait_until
from tests.support.fake_server import Raw, error
from tests.support.fake_wires import Responses
from tests.support.schema_judge import agreeable

ONE = "/v1/responses/resp_1"
QUEUED = {"id": "resp_1", "status": "queued"}


@pytest.fixture
def made(challenge, server, monkeypatch):
    """`server.polls` lists the answers to polls. After them, the response is finished."""

    def poll(method, path):
        server.others.append((method, path))
        if method != "GET":
            return Raw(200, {})
        if server.polls:
            return server.polls.pop(0)
        wire = Responses()
        return Raw(
            200,
            wire.whole(json.dumps(agreeable(server.requests[-1])), "stop", wire.usage(9, 4, 0))
            | {"id": "resp_1"},
        )

    monkeypatch.setattr(background, "FIRST_POLL_SECONDS", 0.001)
    server.respond, server.respond_to_other, server.others, server.polls = (
        lambda asked: Raw(200, QUEUED),
        poll,
        [],
        [],
    )
    return challenge(
        "proof-only", {"config.provider": {"model": "judge", "background": True, "max_attempts": 1}}
    )


def test_one_response_is_polled_through_faults_and_deleted_once_it_is_safe(made, server):
    server.polls = [Raw(200, QUEUED | {"status": "in_progress"}), error(500, "Oops"), error(429, "Wait")]

    made.ready().through("review-initial", "finalize")

    (asked,) = server.requests
    assert (asked.path, asked.body["background"], asked.body["store"]) == ("/v1/responses", True, False)
    assert server.others == [("GET", ONE)] * 4 + [("DELETE", ONE)]
    told = read("initial-review")["data"]["provenance"]
    assert (told["endpoint"], told["request_id"], told["attempts"]) == (
        f"{server.url}/responses",
        "resp_1",
        1,
    )


@pytest.mark.parametrize("still_kept", [True, False])
def test_after_a_kill_the_same_response_is_collected(made, cli, server, still_kept):
    server.polls = [Raw(200, QUEUED)] * 1000
    process = cli.spawn(*made.ready().arguments("review-initial"))
    wait_until(lambda: server.others)
    process.kill()
    cli.finish(process)
    server.polls = [] if still_kept else [error(404, "No such response")]

    made.through("review-initial")

    assert len(server.requests) == (1 if still_kept else 2)


def test_a_response_that_outlasts_its_time_is_cancelled(made, server):
    server.polls = [Raw(200, QUEUED)] * 1000

    assert (
        code_of(made.edit({"config.provider.timeout_seconds": 1}).ready().run("review-initial"))
        == "provider_timeout"
    )
    assert server.others[-2:] == [("POST", f"{ONE}/cancel"), ("DELETE", ONE)]


@pytest.mark.parametrize(
    ("code", "answer"),
    [
        ("provider_background_failed", Raw(200, QUEUED | {"status": "failed"})),
        ("provider_background_http_failed", error(404, "No such response")),
        ("provider_background_invalid_envelope", Raw(200, "<html>")),
        ("provider_background_invalid_identity", Raw(200, QUEUED | {"id": "resp_2"})),
        ("provider_background_invalid_status", Raw(200, QUEUED | {"status": "thinking"})),
        ("provider_background_invalid_output", Raw(200, QUEUED | {"status": "completed"})),
        (
            "provider_background_invalid_message",
            Raw(200, Responses().whole("No.", "refusal", None) | {"id": "resp_1"}),
        ),
    ],
)
def test_each_fault_has_its_code(made, server, code, answer):
    server.polls = [answer]

    assert code_of(made.ready().run("review-initial")) == code
    assert server.others[-1] == ("DELETE", ONE)
