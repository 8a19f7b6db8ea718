"""What each provider is sent, and how its replies are read, over real HTTP."""

import json

import pytest

from committee.providers.quirks import PROVIDERS
from tests.support.command import SINGLE, proofs
from tests.support.fake_server import Answer, Raw, report, slowly

CHAT, BEARER = "chat/completions", "authorization"
WIRES = pytest.mark.parametrize("provider", ["openai", "openai-responses", "anthropic"])
STREAMING = pytest.mark.parametrize("limit", [1000, 30_000], ids=["whole", "streamed"])


@pytest.fixture(autouse=True)
def keys(no_host_settings, monkeypatch):
    for quirks in PROVIDERS.values():
        for variable in quirks.key_variables:
            monkeypatch.setenv(variable, f"value-of-{variable}")


@pytest.fixture
def sent(cli, server):
    def first_request(model, *options):
        ran = cli.batch(proofs(1), *SINGLE, *options, model=model)
        assert ran.code == 0, ran.out + ran.err
        return server.requests[0]

    return first_request


@pytest.mark.parametrize(
    ("provider", "path", "header", "variable", "limit_field"),
    [
        ("openai", CHAT, BEARER, "OPENAI_API_KEY", "max_completion_tokens"),
        ("openai-responses", "responses", BEARER, "OPENAI_API_KEY", "max_output_tokens"),
        ("azure", CHAT, "api-key", "AZURE_OPENAI_API_KEY", "max_completion_tokens"),
        ("anthropic", "messages", "x-api-key", "ANTHROPIC_API_KEY", "max_tokens"),
        ("gemini", CHAT, BEARER, "GEMINI_API_KEY", "max_tokens"),
        ("deepseek", CHAT, BEARER, "DEEPSEEK_API_KEY", "max_tokens"),
        ("groq", CHAT, BEARER, "GROQ_API_KEY", "max_completion_tokens"),
        ("mistral", CHAT, BEARER, "MISTRAL_API_KEY", "max_tokens"),
        ("xai", "responses", BEARER, "XAI_API_KEY", "max_output_tokens"),
        ("openrouter", CHAT, BEARER, "OPENROUTER_API_KEY", "max_tokens"),
        ("vllm", CHAT, BEARER, "VLLM_API_KEY", "max_tokens"),
        ("sglang", CHAT, BEARER, "SGLANG_API_KEY", "max_tokens"),
        ("llamacpp", CHAT, BEARER, "LLAMA_API_KEY", "max_tokens"),
        ("ollama", CHAT, BEARER, "OLLAMA_API_KEY", "max_tokens"),
        ("compatible", CHAT, BEARER, None, "max_tokens"),
    ],
)
def test_each_provider_gets_its_own_key_and_no_unset_field(
    sent, provider, path, header, variable, limit_field
):
    asked = sent(f"{provider}:maker/name:tag", "--max-output-tokens", 8192, "--context-tokens", 32_768)

    value = variable and f"{'Bearer ' * (header == BEARER)}value-of-{variable}"
    assert (asked.path, asked.headers.get(header)) == (f"/v1/{path}", value)
    assert json.dumps(asked.headers).count("value-of-") == bool(value)
    assert (asked.body["model"], asked.body[limit_field]) == ("maker/name:tag", 8192)
    assert not {"temperature", "stream", "reasoning", "reasoning_effort", "thinking"} & asked.body.keys()


@pytest.mark.parametrize(
    ("provider", "effort", "fields"),
    [
        ("openai", "low", {"reasoning_effort": "low"}),
        ("openai-responses", "low", {"reasoning": {"effort": "low"}, "store": False}),
        ("openrouter", "low", {"reasoning": {"effort": "low"}}),
        ("deepseek", "none", {"thinking": {"type": "disabled"}, "response_format": {"type": "json_object"}}),
        ("anthropic", "low", {"thinking": {"type": "adaptive"}}),
        ("compatible", "high", {"stream": True, "stream_options": {"include_usage": True}}),
    ],
)
def test_effort_is_spelled_as_the_provider_wants(sent, provider, effort, fields):
    assert fields.items() <= sent(f"{provider}:m", "--reasoning-effort", effort).body.items()


def test_anthropic_gets_no_bounds_and_a_temperature_is_refused(cli, sent):
    asked = sent("anthropic:m")

    assert "maxLength" not in json.dumps(asked.body["output_config"]["format"]["schema"])
    assert asked.headers["anthropic-version"]
    assert "temperature_unsupported" in cli.batch(proofs(1), "--temperature", 0, model="anthropic:m").err


@WIRES
@STREAMING
def test_a_reply_is_read_with_its_usage_and_cost(cli, server, provider, limit):
    def respond(asked):
        reply = report(asked, False)
        reply["ruling"]["reason"] = "One line\u2028and \U0001d53d the next."
        text = json.dumps(reply, ensure_ascii=False)
        return Answer(text, input_tokens=1000, cached_tokens=400, output_tokens=50)

    server.respond = respond

    (row,) = cli.batch(
        proofs(1), *SINGLE, "--max-output-tokens", limit, "--price", "m=2,10", model=f"{provider}:m"
    ).rows

    assert server.requests[0].body.get("stream", False) == (limit > 8192)
    assert row["result"]["reason"] == "One line\u2028and \U0001d53d the next."
    assert row["usage"] == {
        "calls": 1,
        "input_tokens": 1000,
        "cached_input_tokens": 400,
        "output_tokens": 50,
        "reasoning_tokens": 0,
        "cost_usd": 0.0025,
        "unconfirmed_usd": 0,
    }


def test_a_listed_model_is_priced_offline_with_its_cache_rate(cli, server):
    server.respond = lambda asked: Answer(
        report(asked, True), input_tokens=2000, cached_tokens=1000, output_tokens=100
    )

    ran = cli.batch(proofs(1), *SINGLE, "--max-cost", 1, model="gpt-4o")

    assert ran.summary["usage"]["cost_usd"] == pytest.approx((1000 * 2.5 + 1000 * 1.25 + 100 * 10) / 10**6)


@WIRES
@STREAMING
@pytest.mark.parametrize(("finish", "code"), [("length", "reply_truncated"), ("refusal", "provider_refusal")])
def test_a_reply_that_did_not_end_well_is_no_verdict_even_if_it_parses(
    cli, server, provider, limit, finish, code
):
    server.respond = lambda asked: Answer(report(asked, True), finish=finish)

    ran = cli.batch(proofs(1), *SINGLE, "--max-output-tokens", limit, model=f"{provider}:m")

    assert (ran.error_codes, len(server.requests)) == ([code], 1)
    assert ran.summary["usage"]["output_tokens"] == server.billed_output


@WIRES
def test_a_cut_stream_is_asked_again_and_its_cost_is_unconfirmed(cli, server, provider):
    server.respond = lambda asked: Answer(report(asked, True), cut_stream=len(server.requests) == 1)

    ran = cli.batch(
        proofs(1), *SINGLE, "--max-output-tokens", 30_000, "--price", "m=0,10", model=f"{provider}:m"
    )

    assert (ran.code, ran.summary["usage"]["calls"], ran.summary["usage"]["unconfirmed_usd"]) == (0, 2, 0.3)


@WIRES
def test_an_error_event_after_a_200_is_sorted_like_any_other(cli, server, provider, monkeypatch):
    monkeypatch.setattr("committee.scheduling.circuit.OUTAGE_PATIENCE", 0.05)
    event = json.dumps({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})
    server.respond = lambda _: Raw(200, f"data: {event}\n\n", {"content-type": "text/event-stream"})

    ran = cli.batch(proofs(1), *SINGLE, "--max-output-tokens", 30_000, model=f"{provider}:m")

    assert (ran.statuses, ran.summary["stopped"]["code"]) == (["pending"], "provider_server_error")
    assert "Overloaded" in ran.summary["stopped"]["message"]


@pytest.mark.parametrize(("model", "at_once"), [("anthropic:m", 3), ("compatible:m", 4)])
def test_reviewers_share_a_prefix_and_wait_for_the_one_who_pays_to_cache_it(cli, server, model, at_once):
    server.respond = slowly(0.2)

    cli.batch([{"problem": "P", "proof": "Step. " * 1000}], "--profile", "math-committee-v1", model=model)

    reviews = server.requests[:4]
    assert len({asked.system + asked.user.partition("## Your role")[0] for asked in reviews}) == 1
    assert server.peak == at_once
    if model.startswith("anthropic"):
        parts = reviews[0].body["messages"][0]["content"]
        assert ["cache_control" in part for part in parts] == [True, False]


@pytest.mark.parametrize("query", ["", "?code=hush"])
def test_llamacpp_takes_its_limits_from_the_server(cli, server, query):
    server.url += query
    server.pages["/props"] = {"total_slots": 2, "default_generation_settings": {"n_ctx": 4096}}

    server.respond = slowly(0.1)

    ran = cli.batch([*proofs(5), {"problem": "P", "proof": "word " * 4000}], *SINGLE, model="llamacpp:m")

    assert (server.peak, len(server.requests), ran.error_codes[-1]) == (2, 5, "context_length_exceeded")


def test_a_prompt_that_ollama_cut_in_silence_is_an_error(cli, server):
    server.respond = lambda asked: Answer(report(asked, True), input_tokens=2048)

    ran = cli.batch([{"problem": "P", "proof": "a " * 3000}], *SINGLE, model="ollama:m")

    assert ran.error_codes == ["prompt_cut"]


def test_each_member_may_have_its_own_provider(cli, server, monkeypatch):
    monkeypatch.setenv("LLMV_MY_LAB_API_KEY", "key-of-the-lab")
    overrides = {"skeptic": {"provider": {"model": "anthropic:doubter", "max_completion_tokens": 300}}}
    profile = cli.write("profile.json", {"profile": "builtin:proof-committee-v1", "overrides": overrides})
    endpoints = ("--endpoint", f"my-lab={server.url}", "--endpoint", f"anthropic={server.url}")

    assert "base_url_ambiguous" in cli.batch(proofs(1), "--profile", profile).err
    ran = cli.batch(proofs(1), "--profile", profile, "--model", "my-lab:m", *endpoints, model=None)

    seen = {
        (a.body["model"], a.headers.get("authorization"), a.headers.get("x-api-key")) for a in server.requests
    }
    assert ran.code == 0
    assert seen == {("m", "Bearer key-of-the-lab", None), ("doubter", None, "value-of-ANTHROPIC_API_KEY")}


def test_a_proxy_is_not_handed_a_call_to_loopback_and_a_redirect_is_not_followed(cli, server, monkeypatch):
    monkeypatch.setenv("http_proxy", "socks5://127.0.0.1:9")
    server.respond = lambda _: Raw(307, "", {"location": f"{server.url}/elsewhere/chat/completions"})

    ran = cli.batch(proofs(1), *SINGLE)

    assert ([asked.path for asked in server.requests], ran.statuses) == (
        ["/v1/chat/completions"],
        ["pending"],
    )
