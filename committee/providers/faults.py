"""Sorting a server's errors into: retry, fail the call, or stop the run."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

from committee.calls.model import Fault, Remedy
from committee.calls.text import shortened

WITHOUT_LOGPROBS = "Use a model that gives them, or ask for --mode discrete, which reads letters as text."

_TOO_LONG = re.compile(
    r"context.(length|size|window|limit)|(prompt|input) is too long|too many (input )?tokens"
    r"|maximum.{0,20} tokens allowed|maximum model length|request.too.large|string_above_max_length"
)
_FILTERED = re.compile(r"content.?(filter|policy)|moderation|flagged|invalid_prompt")
_NO_CREDIT = re.compile(
    r"insufficient.(quota|balance|credits)|credit.balance|spend.limit|usage.limit|quotaid\W+\w*perday"
)
_BAD_KEY = re.compile(r"api.?key|authenticat")
_NO_MODEL = re.compile(
    r"model.{0,120}(not.found|not exist|not available)|(unknown|invalid|no such|not a valid) model"
)
_BAD_SETTING = re.compile(
    r"unsupported|not supported|does not support|unrecognized|unknown (name|field|param)|not permitted"
    r"|schema|response_format|temperature|reasoning.effort|max_(completion_|output_)?tokens"
)
# The model may have gone on working after whoever stood between gave up. Other errors cost nothing.
_TIMEOUTS = (408, 504, 524)
_STATUS_OF_TYPE = (
    ("overloaded", 529),
    ("rate_limit", 429),
    ("quota", 429),
    ("authentication", 401),
    ("invalid", 400),
    ("context_length", 400),
)


@dataclass(frozen=True, slots=True)
class ServerError:
    """An error as a server gave it."""

    status: int
    body: str
    headers: Mapping[str, str]

    @classmethod
    def inside_success(cls, error: object, headers: Mapping[str, str]) -> "ServerError":
        """Some servers answer 200 and put the error in the body, or in an event."""
        body = json.dumps({"error": error})
        code = error.get("code") if isinstance(error, dict) else None
        if str(code).isdecimal() and 400 <= int(str(code)) < 600:
            return cls(int(str(code)), body, headers)
        return cls(next((status for word, status in _STATUS_OF_TYPE if word in body), 500), body, headers)


def sort_error(error: ServerError, who: str, now: float) -> Fault:
    remedy, code, advice = _diagnose(error.status, error.body[:8000].lower())
    match error.headers.get("x-should-retry"):
        case "true" if remedy in (Remedy.FAIL_CALL, Remedy.STOP_RUN):
            remedy = Remedy.RETRY
        case "false" if remedy in (Remedy.RETRY, Remedy.WAIT):
            remedy = Remedy.FAIL_CALL
    will_retry = remedy in (Remedy.RETRY, Remedy.WAIT)
    return Fault(
        remedy,
        code,
        f"{who} answered HTTP {error.status}: {_reason(error.body).rstrip('.')}. {advice}".strip(),
        billed=error.status in _TIMEOUTS,
        overloaded=will_retry and error.status in (429, 503, 529),
        retry_after=_retry_after(error, now) if will_retry else None,
    )


def _diagnose(status: int, text: str) -> tuple[Remedy, str, str]:
    rejected = status in (400, 422)
    if status == 402 or (status < 500 and _NO_CREDIT.search(text)):
        return Remedy.STOP_RUN, "provider_quota_exhausted", "Add credit or raise the provider's limit."
    if status == 413 or (status in (400, 422, 500) and _TOO_LONG.search(text)):
        return Remedy.FAIL_CALL, "context_length_exceeded", "Use a model with a larger window."
    if status == 429 and re.search("request.too.large", text):
        return Remedy.FAIL_CALL, "provider_request_too_large", "No wait helps; raise the provider's limit."
    if status == 429:
        return Remedy.WAIT, "provider_rate_limited", ""
    if status in (408, 409) or status >= 500:
        return Remedy.RETRY, "provider_server_error", ""
    if status in (400, 403) and _FILTERED.search(text):
        return Remedy.FAIL_CALL, "provider_refusal", ""
    if status in (400, 403, 422) and "logprob" in text:
        advice = "A reasoning model may need --reasoning-effort none, and some a lower --top-logprobs."
        return Remedy.STOP_RUN, "logprobs_unsupported", f"{WITHOUT_LOGPROBS} {advice}"
    if status in (401, 403, 407) or (rejected and _BAD_KEY.search(text)):
        return Remedy.STOP_RUN, "provider_unauthorized", "Check the API key."
    if status == 404 or (rejected and _NO_MODEL.search(text)):
        return Remedy.STOP_RUN, "provider_model_unknown", "Check the model's name and the address."
    if rejected and not _BAD_SETTING.search(text):
        return Remedy.FAIL_CALL, "provider_http_failed", ""
    return Remedy.STOP_RUN, "provider_request_unsupported", "Check the address and the call settings."


def _reason(body: str) -> str:
    value: Any
    try:
        value = json.loads(body)
    except (ValueError, RecursionError):
        return shortened(re.sub(r"<[^<>]*>", " ", body[:8000])) or "no reason given"
    if isinstance(value, list) and value:
        value = value[0]
    for key in ("error", "detail", "message"):
        if isinstance(value, dict) and value.get(key):
            value = value[key]
    return shortened(value if isinstance(value, str) else json.dumps(value), 500)


def _retry_after(error: ServerError, now: float) -> float | None:
    header = error.headers.get("retry-after", "")
    in_body = re.search(r'"retryDelay"\s*:\s*"([\d.]+)s"', error.body)
    candidates = (
        _number(error.headers.get("retry-after-ms", "")) / 1000,
        _number(header),
        _date(header) - now,
        _number(in_body[1] if in_body else ""),
    )
    return next((seconds for seconds in candidates if 0 <= seconds < math.inf), None)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _date(text: str) -> float:
    try:
        return parsedate_to_datetime(text).timestamp()
    except (ValueError, OverflowError):
        return math.nan
