"""Chat Completions."""

from collections.abc import Iterable

from committee.calls.model import Fault, Reply
from committee.calls.money import Tokens
from committee.calls.shapes import Json
from committee.calls.tagged import Tagged
from committee.providers.wire.common import Sending, count, refused, reply_of, truncated, unfinished
from committee.providers.wire.constraints import PREFILL_FIELDS, grammar

PATH = "/chat/completions"


def encode(sending: Sending) -> Json:
    request = sending.request
    body = sending.common_fields()
    body["messages"] = sending.messages("text", _image)
    body[sending.quirks.limit_field] = request.output_limit
    if form := sending.tagged:
        _ask_for_tags(body, form, sending)
    elif schema := sending.schema:
        named = {"name": request.schema.name, "strict": True, "schema": schema}
        body["response_format"] = {"type": "json_schema", "json_schema": named}
    else:
        body["response_format"] = {"type": "json_object"}
    if sending.stream:
        body["stream_options"] = {"include_usage": True}
    match request.judge.reasoning_effort, sending.quirks.effort_style:
        case None, _:
            pass
        case "none", "thinking_switch":
            body["thinking"] = {"type": "disabled"}
        case effort, "thinking_switch":
            body |= {"thinking": {"type": "enabled"}, "reasoning_effort": effort}
        case effort, "nested":
            body["reasoning"] = {"effort": effort}
        case effort, _:
            body["reasoning_effort"] = effort
    return body


def _image(url: str) -> Json:
    return {"type": "image_url", "image_url": {"url": url}}


def _ask_for_tags(body: Json, form: Tagged, sending: Sending) -> None:
    if form.alternatives:
        body |= {"logprobs": True, "top_logprobs": form.alternatives}
    if sending.switches_thinking:
        body["chat_template_kwargs"] = {"enable_thinking": False}
    if form.prefill is not None:
        body["messages"].append({"role": "assistant", "content": form.prefill})
        body |= PREFILL_FIELDS
    elif sending.quirks.takes_grammar and sending.request.judge.reasoning_effort in (None, "none"):
        body["grammar"] = grammar(form.tags, sending.request.output_limit)


def fold(events: Iterable[Json]) -> Json | None:
    content, refusal, finish, usage = [], [], None, None
    names: Json = {}
    for event in events:
        if event.get("error"):
            return event
        usage = event.get("usage") or usage
        names = names or {key: event[key] for key in ("id", "model") if event.get(key)}
        for choice in event.get("choices") or ():
            delta = choice.get("delta") or {}
            content.append(_text(delta.get("content")))
            refusal.append(delta.get("refusal") or "")
            finish = choice.get("finish_reason") or finish
    message = {"content": "".join(content), "refusal": "".join(refusal)}
    choices = [{"message": message, "finish_reason": finish}]
    return {**names, "choices": choices, "usage": usage} if finish else None


def decode(body: Json, output_limit: int) -> Reply | Fault:
    choice = body["choices"][0]
    message = choice.get("message") or {}
    logprobs = (choice.get("logprobs") or {}).get("content")
    reply = reply_of(_text(message.get("content")), _tokens(body.get("usage")), logprobs)
    finish = choice.get("finish_reason")
    if message.get("refusal") or finish == "content_filter":
        return refused(reply, message.get("refusal") or finish)
    if finish == "length":
        return truncated(reply, output_limit)
    if finish in ("error", "abort", "tool_calls", "insufficient_system_resource"):
        return unfinished(reply, finish)
    return reply  # servers have many words for a normal end; the reply must still be whole JSON


def _text(content: str | list[Json] | None) -> str:
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part["type"] == "text")
    return content or ""


def _tokens(usage: object) -> Tokens:
    prompt = count(usage, "prompt_tokens")
    return Tokens(
        input=prompt,
        # Gemini bills for thinking that shows only in the total.
        output=max(count(usage, "completion_tokens"), count(usage, "total_tokens") - prompt),
        cached=count(usage, "prompt_tokens_details", "cached_tokens")
        or count(usage, "prompt_cache_hit_tokens"),
        cache_written=count(usage, "prompt_tokens_details", "cache_write_tokens"),
        reasoning=count(usage, "completion_tokens_details", "reasoning_tokens"),
    )
