"""What each hosted model takes, as data. A model that is not listed is sent what the user asked for.

Efforts follow pydantic-ai's model profiles and the providers' SDKs, and a test holds them to the former.
Output limits follow those profiles and LiteLLM's table of models.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from types import MappingProxyType
from typing import Literal, get_args

from committee.calls.call import Effort

EFFORTS: tuple[Effort, ...] = get_args(Effort)  # in rising order
Family = Literal["openai", "anthropic", "gemini", "deepseek", "groq", "mistral", "xai"]


@dataclass(frozen=True, slots=True)
class Capabilities:
    max_output_tokens: int | None = None
    efforts: tuple[Effort, ...] = EFFORTS  # empty for a model that has no such setting
    reasons_by_default: bool = False
    max_top_logprobs: int = 20  # 0 for a model that gives none
    reasoning_bars_sampling: bool = False  # logprobs and a temperature go only with the effort `none`

    # For Anthropic's Messages: the `thinking.type` that turns it on and off, and `output_config.effort`.
    thinking_on: Literal["adaptive", "enabled"] = "adaptive"
    thinking_off: Literal["disabled", "between_tools"] = "disabled"
    takes_output_effort: bool = True


UNLISTED = Capabilities()

_GRADED: tuple[Effort, ...] = ("low", "medium", "high")
_TO_XHIGH: tuple[Effort, ...] = (*_GRADED, "xhigh")
_TO_MAX: tuple[Effort, ...] = (*_TO_XHIGH, "max")

# OpenAI documents 20 alternatives, but its reasoning models are reported to refuse more than 5.
_GPT = Capabilities(128_000, reasons_by_default=True, max_top_logprobs=5, reasoning_bars_sampling=True)
_CLAUDE = Capabilities(128_000, ("none", *_TO_MAX), max_top_logprobs=0)
_CLAUDE_5 = replace(_CLAUDE, reasons_by_default=True)
_CLAUDE_4_5 = replace(_CLAUDE, max_output_tokens=64_000, thinking_on="enabled")
_GEMINI = Capabilities(65_536, _GRADED, reasons_by_default=True, max_top_logprobs=0)
_GEMINI_4 = replace(_GEMINI, max_output_tokens=1_048_576)
_REASONER = Capabilities(reasons_by_default=True, max_top_logprobs=0)
_PLAIN = Capabilities(efforts=(), max_top_logprobs=0)

# A pattern matches at the start of a name, or after a prefix such as `openai/`. The first match wins.
_MODELS: Mapping[Family, Mapping[str, Capabilities]] = MappingProxyType({
    "openai": {
        r"gpt-6(\.[23])?-astra|gpt-6\.[12]-sol": replace(_GPT, efforts=_TO_MAX),
        r"gpt-6-(sol|luna)|gpt-6\.1-terra|gpt-5\.6": replace(_GPT, efforts=("none", *_TO_MAX)),
        r"gpt-5\.[245]-pro": replace(_GPT, efforts=("medium", "high", "xhigh")),
        r"gpt-5\.[123]-chat": replace(_GPT, max_output_tokens=16_384, efforts=("medium",)),
        r"gpt-5\.5": replace(_GPT, efforts=("none", *_TO_XHIGH)),
        r"gpt-5\.[234]": replace(_GPT, efforts=("none", *_TO_XHIGH), reasons_by_default=False),
        r"gpt-5\.1(?!-codex)": replace(_GPT, efforts=("none", *_GRADED), reasons_by_default=False),
        r"gpt-5-pro": replace(_GPT, max_output_tokens=272_000, efforts=("high",)),
        r"gpt-5(-mini|-nano)?(-20|$)": replace(_GPT, efforts=("minimal", *_GRADED)),
        r"o[134](-mini|-pro)?(-20|$)": replace(_GPT, max_output_tokens=100_000, efforts=_GRADED),
        r"gpt-4\.1": Capabilities(32_768, ()),
        r"gpt-4o": Capabilities(16_384, ()),
    },
    "anthropic": {
        r"claude-(fable|mythos)-5|claude-opus-5[-.][56]\b|claude-sonnet-5[-.]6\b":
            replace(_CLAUDE_5, efforts=_TO_MAX),
        r"claude-sonnet-5[-.]5\b": replace(_CLAUDE_5, thinking_off="between_tools"),
        r"claude-(opus|sonnet|haiku)-5": _CLAUDE_5,
        r"claude-opus-4[-.][78]": _CLAUDE,
        r"claude-(opus|sonnet)-4[-.]6": replace(_CLAUDE, efforts=("none", *_GRADED, "max")),
        r"claude-opus-4[-.]5": replace(_CLAUDE_4_5, efforts=("none", *_GRADED)),
        r"claude-(sonnet|haiku)-4[-.]5": replace(_CLAUDE_4_5, efforts=EFFORTS, takes_output_effort=False),
        r"claude-": replace(_CLAUDE_5, max_output_tokens=None),
    },
    "gemini": {
        r"gemini-4-(hydrogen|neon)": replace(_GEMINI_4, efforts=_TO_XHIGH),
        r"gemini-4-(argon|carbon)": _GEMINI_4,
        r"gemini-3\.[78]-flash|gemini-3\.1-pro": _GEMINI,
        r"gemini-3": replace(_GEMINI, efforts=("minimal", *_GRADED)),
        r"gemini-2\.5-flash": Capabilities(65_536, ("none", "minimal", *_GRADED), reasons_by_default=True),
        r"gemini-([4-9]|[a-z]+(-lite)?-latest)": replace(_REASONER, efforts=_GRADED),
        r"gemma-4": Capabilities(32_768),
        r"gemma-3": Capabilities(8_192, ()),
    },
    "deepseek": {
        r"deepseek-(flash|v4)":
            Capabilities(393_216, ("none", "low", "high", "xhigh", "max"), reasons_by_default=True),
    },
    "groq": {
        r"gpt-oss": replace(_REASONER, max_output_tokens=65_536, efforts=_GRADED),
        r"qwen3\.8": replace(_REASONER, max_output_tokens=16_384, efforts=("none", *_GRADED)),
        r"llama-3": replace(_PLAIN, max_output_tokens=32_768),
    },
    "mistral": {
        r"mistral-large-(4|latest)": replace(_REASONER, max_output_tokens=1_048_576, efforts=_GRADED),
        r"(mistral|magistral)-(small|medium)(-latest|-26|-3|$)":
            replace(_PLAIN, max_output_tokens=262_144, efforts=("none", "high")),
        r"mistral-(large|medium|small)-2[45]|ministral|codestral": _PLAIN,
        r"zai-glm-5-3": Capabilities(131_072, ("low", "high", "max"), reasons_by_default=True),
    },
    "xai": {
        r"grok-4\.7": replace(_REASONER, max_output_tokens=500_000, efforts=_TO_XHIGH),
        r"grok-4\.[56]": replace(_REASONER, max_output_tokens=500_000, efforts=_GRADED),
        r"grok-4\.3|grok-latest": replace(_REASONER, max_output_tokens=500_000, efforts=("none", *_GRADED)),
        r"grok-4\.20.*non-reasoning": _PLAIN,
        r"grok-4\.20(?!-multi-agent)": replace(_REASONER, efforts=()),
    },
})  # fmt: skip


@lru_cache(maxsize=256)
def capabilities_of(model: str, families: tuple[Family, ...]) -> Capabilities:
    """The entry for `model` in the first of `families` that lists it, or else `UNLISTED`."""
    for family in families:
        for pattern, capabilities in _MODELS[family].items():
            if re.search(rf"(^|^ft:|[/.])({pattern})", model.lower()):
                return capabilities
    return UNLISTED
