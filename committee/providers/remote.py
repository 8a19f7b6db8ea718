"""One model behind HTTP: encode, exchange, decode."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import anyio
import httpx

from committee.calls.model import DEFAULT_OUTPUT_TOKENS, Fault, Remedy, Reply, Request
from committee.calls.text import shortened
from committee.providers.faults import ServerError, sort_error
from committee.providers.http import Connection, Response
from committee.providers.targets import Target
from committee.providers.wire import chat, messages, responses
from committee.providers.wire.common import Json, Sending, Wire, count
from committee.providers.wire.events import parse_events

_WIRES: Mapping[str, Wire] = {"chat": chat, "responses": responses, "messages": messages}
_MOST_BYTES = 4 * 2**20
_MOST_STREAMED_BYTES = 64 * 2**20  # every token comes in an envelope of its own
_WRONG_SHAPE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


@dataclass(frozen=True, slots=True)
class Description:
    """What a server says of itself."""

    slots: int | None = None
    context_tokens: int | None = None
    parameters: int | None = None


class Remote:
    def __init__(
        self, target: Target, connection: Connection, *, marks_cache: bool, window: int | None
    ) -> None:
        self._target = target
        self._connection = connection
        self._marks_cache = marks_cache
        self._window = window
        self._who = f"{target.provider}:{target.model}"
        self._wire = _WIRES[target.quirks.wire]
        self._url = httpx.URL(target.url(self._wire.PATH))
        usual = {"content-type": "application/json", "user-agent": "committee-verifier"}
        # Without compression, the limit on bytes read is a limit on memory.
        self._headers = httpx.Headers({**usual, "accept-encoding": "identity", **target.headers})
        # llama.cpp hangs up after a stream without saying so, and a long call gains nothing from reuse.
        self._stream_headers = httpx.Headers({**self._headers, "connection": "close"})

    async def send(self, request: Request) -> Reply | Fault:
        stream = _may_take_long(request)
        sending = Sending(request, self._target.model, self._target.quirks, stream, self._marks_cache)
        body = json.dumps(self._wire.encode(sending)).encode()
        if stream:
            headers, most_bytes = self._stream_headers, _MOST_STREAMED_BYTES
        else:
            headers, most_bytes = self._headers, request.judge.max_response_bytes or _MOST_BYTES
        response = await self._connection.exchange(self._url, headers, body, most_bytes)
        if isinstance(response, Fault):
            return response
        result = self._read(response, request)
        return self._unless_cut(result, request) if isinstance(result, Reply) else result

    async def describe(self) -> Description:
        """Empty where the server does not say, so that a finished run still opens without it."""
        style = self._target.quirks.describes_itself
        if style is None:
            return Description()
        listed = await self._get(self._target.url("/models"))
        data = listed.get("data")
        entries = [entry for entry in data if isinstance(entry, dict)] if isinstance(data, list) else []
        if style == "models":
            windows = [
                count(entry, "max_model_len") for entry in entries if entry.get("id") == self._target.model
            ]
            return Description(context_tokens=max(windows, default=0) or None)
        props = await self._get(self._target.base_url.removesuffix("/v1") + "/props")
        return Description(
            slots=count(props, "total_slots") or None,
            context_tokens=count(props, "default_generation_settings", "n_ctx") or None,
            parameters=count(entries[0], "meta", "n_params") or None if len(entries) == 1 else None,
        )

    async def _get(self, url: str) -> Json:
        with anyio.move_on_after(5):
            response = await self._connection.exchange(httpx.URL(url), self._headers, None, _MOST_BYTES)
            if isinstance(response, Response) and response.status == 200:
                try:
                    return dict(json.loads(response.body))
                except _WRONG_SHAPE:
                    pass
        return {}

    def _read(self, response: Response, request: Request) -> Reply | Fault:
        if not 200 <= response.status < 300:
            error = ServerError(response.status, self._quotable(response.body), response.headers)
            return sort_error(error, self._who, time.time())
        streamed = "event-stream" in response.headers.get("content-type", "")
        try:
            body: Any = (
                self._wire.fold(parse_events(response.body)) if streamed else json.loads(response.body)
            )
            if streamed and body is None:
                message = f"The stream from {self._who} ended before the reply did."
                return Fault(Remedy.RETRY, "provider_connection_closed", message)
            if not body.get("error"):
                return self._wire.decode(body, request.output_limit)
            inside = ServerError.inside_success(body["error"], response.headers)
        except _WRONG_SHAPE:
            start = shortened(self._quotable(response.body), 120)
            message = f"{self._who} answered 200, but not in its wire format: {start!r}. Check the address."
            return Fault(Remedy.RETRY, "provider_response_invalid", message)
        fault = sort_error(replace(inside, body=self._quotable(inside.body.encode())), self._who, time.time())
        # Tokens may have been made before the error, and are billed if so.
        return replace(fault, billed=True) if streamed or body.get("usage") else fault

    def _quotable(self, body: bytes) -> str:
        """Servers echo a key that they reject, and it must reach neither the screen nor the journal."""
        text, key = body[:65536].decode(errors="replace"), self._target.key
        # A stand-in such as "x" or "none" is no secret, and masking it would garble the message.
        return text.replace(key, "[key]") if key and len(key) > 5 else text

    def _unless_cut(self, reply: Reply, request: Request) -> Reply | Fault:
        if not (self._target.quirks.silent_window and self._window and reply.tokens):
            return reply
        words = sum(len(block.text.split()) for block in request.prompt.blocks)
        if 0.9 * words <= reply.tokens.input < self._window - 8:  # a word is a token at the least
            return reply
        message = (
            f"{self._who} read {reply.tokens.input:,} tokens, so it cut the prompt. Start the server with a "
            "larger window, and give that window with --context-tokens."
        )
        return Fault(Remedy.FAIL_CALL, "prompt_cut", message, partial=reply)


def _may_take_long(request: Request) -> bool:
    """A stream keeps a long call's connection alive, but costs several times the CPU."""
    judge = request.judge
    thinks_hard = judge.reasoning_effort in ("high", "xhigh", "max")
    return judge.long_running or thinks_hard or request.output_limit > DEFAULT_OUTPUT_TOKENS
