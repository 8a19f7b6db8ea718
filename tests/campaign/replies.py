"""The faults of a model server, and the server's own account of what it was asked and what it billed."""

import asyncio
import json
import random
from dataclasses import dataclass, replace

from tests.campaign.judges import answer_to, stamp_of
from tests.campaign.scenarios import PRICE
from tests.support.fake_server import HANG_UP, Answer, Cut, Raw, error
from tests.support.scoring import streamed

_PAGE = "<html><body><h1>Bad Gateway</h1><p>valid: true, score: 10</p></body></html>"
_HTML = {"content-type": "text/html"}


def _malformed(decoy, draw):
    if decoy.logprobs:
        words = draw.choice([["Hm."], ["\n<score_A>", " N/A", " </score_A>"], ["<think>", decoy.content]])
        return streamed(*words)
    text = json.dumps(decoy.content)
    return Answer(
        draw.choice([f"The text says {text}, but I doubt it.", text[:-1], text * 2, "{}", "", "null"])
    )


# Each is a function of the right answer, a well-formed wrong one, and a generator. The wrong one goes
# wherever the reply must not be used, so that using it changes a result.
REPLY_FAULTS = {
    "429": lambda *_: error(429, "Slow down."),
    "429 with Retry-After": lambda *_: error(429, "Slow down.", {"retry-after": "0.05"}),
    "529": lambda *_: error(529, "Overloaded."),
    "5xx": lambda _, __, draw: error(draw.choice([500, 502, 503]), "It broke."),
    "504": lambda *_: error(504, "It took too long."),
    "error inside a 200": lambda *_: error(200, "It broke."),
    "HTML with 200": lambda *_: Raw(200, _PAGE, _HTML),
    "HTML with 502": lambda *_: Raw(502, _PAGE, _HTML),
    "hang-up": lambda *_: HANG_UP,
    "stall": lambda *_: HANG_UP,  # once the command has ended
    "broken connection": lambda right, _, draw: Cut(right, draw.random(), breaks=True),
    "body that ends early": lambda right, _, draw: Cut(right, draw.random(), breaks=False),
    "malformed reply": lambda _, decoy, draw: _malformed(decoy, draw),
    "truncated reply": lambda _, decoy, __: replace(decoy, finish="length"),
    "refusal": lambda _, decoy, __: replace(decoy, finish="refusal"),
    "missing usage": lambda right, *_: replace(right, usage=False),
}
_OUTAGE_REPLIES = {
    **{f"outage of {status}": error(status, "It is down.") for status in (500, 502, 503, 529)},
    "outage of stalls": HANG_UP,
    "outage of refusals": HANG_UP,  # on the connections that are still open
}
*_OF_A_STATUS, STALLS, REFUSALS = MODEL_OUTAGES = tuple(_OUTAGE_REPLIES)
_TURNED_AWAY = (
    "429",
    "429 with Retry-After",
    "529",
    "5xx",
    "HTML with 502",
    "error inside a 200",
    *_OF_A_STATUS,
)


@dataclass(frozen=True)
class Served:
    stamp: str
    fault: str | None
    nanos: int  # what the server billed. It bills all that it does not turn away


class Provider:
    """What the fake server does during one start of the command."""

    def __init__(self, faults, output_limit, on_request):
        self._faults, self._output_limit, self._on_request = faults, output_limit, on_request
        self.served = []
        self.has_ended = False
        self.outage = None  # while there is one

    async def __call__(self, asked):
        number, stamp = len(self.served), stamp_of(asked)
        self._on_request(number)
        is_down = self.outage and self.outage.model in (None, asked.body["model"])
        fault = self.outage.fault if is_down else self._faults.get(number)
        draw = random.Random(f"{stamp} {number}")
        # Close to the most that a call can cost, so that a budget has no slack to hide an error in.
        read = len(asked.system.encode()) + len(asked.user.encode())
        written = self._output_limit - random.Random(stamp).randint(1, self._output_limit // 5)
        nanos = 0 if fault in _TURNED_AWAY else 1000 * (read * PRICE[0] + written * PRICE[1])
        self.served.append(Served(stamp, fault, nanos))
        await asyncio.sleep(draw.random() / 200)  # so that replies overtake each other
        while fault in ("stall", STALLS) and not self.has_ended:  # noqa: ASYNC110 (set by another thread)
            await asyncio.sleep(0.02)
        if is_down:
            return _OUTAGE_REPLIES[fault]
        bill = {"input_tokens": read, "output_tokens": written}
        right = replace(answer_to(asked, stamp), **bill)
        if not fault:
            return right
        reply = REPLY_FAULTS[fault](right, answer_to(asked, f"decoy-{number}"), draw)
        return replace(reply, **bill) if isinstance(reply, Answer) else reply
