import json

import pytest

from committee.calls.model import Remedy
from committee.providers.faults import ServerError, sort_error

RETRY, WAIT, FAIL, STOP = Remedy.RETRY, Remedy.WAIT, Remedy.FAIL_CALL, Remedy.STOP_RUN


def sort(status, body="", **headers):
    text = body if isinstance(body, str) else json.dumps(body)
    return sort_error(ServerError(status, text, {k.replace("_", "-"): v for k, v in headers.items()}), "m", 0)


@pytest.mark.parametrize(
    ("status", "error", "remedy"),
    [
        (408, "", RETRY),
        (409, "", RETRY),
        (500, "", RETRY),
        (503, {"code": "server_is_overloaded"}, RETRY),
        (529, {"type": "overloaded_error"}, RETRY),
        (429, {"code": "rate_limit_exceeded"}, WAIT),
        (429, {"code": "rate_limit_exceeded", "message": "Too many tokens, please wait"}, WAIT),
        (429, {"details": [{"violations": [{"quotaId": "RequestsPerMinutePerProject"}]}]}, WAIT),
        (429, {"details": [{"violations": [{"quotaId": "RequestsPerDayPerProject"}]}]}, STOP),
        (429, {"type": "insufficient_quota"}, STOP),
        (429, {"code": "project_spend_limit_exceeded"}, STOP),
        (429, {"details": {"error_code": "enforced_spend_limit_reached"}}, STOP),
        (400, {"message": "Your credit balance is too low"}, STOP),
        (402, "", STOP),
        (401, "", STOP),
        (403, "", STOP),
        (400, {"message": "API key not valid"}, STOP),
        (404, "", STOP),
        (400, {"message": "Model Not Exist"}, STOP),
        (400, {"message": "Unsupported parameter: 'temperature'"}, STOP),
        (400, {"code": "content_filter"}, FAIL),
        (403, {"message": "Input was flagged by moderation"}, FAIL),
        (400, {"message": "prompt is too long: 210000 tokens"}, FAIL),
        (400, {"message": "'max_tokens' is too large. This model's maximum context length is 4096"}, FAIL),
        (400, {"message": "input length and `max_tokens` exceed context limit: 198157 + 8192"}, FAIL),
        (429, {"message": "Request too large for m on tokens per min: Limit 30000, Requested 45000"}, FAIL),
        (503, "", RETRY),
        (504, "", RETRY),
        (524, "", RETRY),
        (413, "", FAIL),
        (422, "Something about this one request", FAIL),
    ],
)
def test_each_error_has_its_remedy(status, error, remedy):
    fault = sort(status, {"error": error})

    assert (fault.remedy, fault.billed) == (remedy, status in (408, 504, 524))


def test_the_server_may_overrule_whether_to_retry():
    assert sort(400, x_should_retry="true").remedy is RETRY
    assert sort(500, x_should_retry="false").remedy is FAIL


@pytest.mark.parametrize(
    ("body", "headers", "seconds"),
    [
        ("", {"retry_after": "2.5"}, 2.5),
        ("", {"retry_after": "9", "retry_after_ms": "250"}, 0.25),
        ("", {"retry_after": "Thu, 01 Jan 1970 00:00:30 GMT"}, 30),
        ([{"error": {"details": [{"retryDelay": "27s"}]}}], {}, 27),
        *[("", {"retry_after": nonsense}, None) for nonsense in ("-1", "inf", "nan", "soon")],
    ],
)
def test_how_long_to_wait(body, headers, seconds):
    assert sort(429, body, **headers).retry_after == seconds


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"message": "Why"}},
        [{"error": {"message": "Why"}}],
        {"error": "Why"},
        {"detail": "Why"},
        "<p>Why</p>",
    ],
)
def test_the_servers_reason_is_found_in_any_shape(body):
    assert sort(500, body).message == "m answered HTTP 500: Why."
