"""All that a seed decides."""

import random
from dataclasses import dataclass, field

from tests.campaign.replies import REPLY_FAULTS
from tests.campaign.scenarios import PROVIDERS, SCENARIOS, Setting

KILL, CTRL_C, CTRL_C_TWICE, FULL_DISK = STOPS = ("SIGKILL", "Ctrl-C", "Ctrl-C twice", "full disk")
ENGINE_GONE, ENGINE_BLINKS = OUTAGES = ("engine gone", "engine gone and back")
CALLS_SPENT, COST_SPENT = "--max-calls reached", "--max-cost reached"
FAULTS = (*REPLY_FAULTS, *STOPS, *OUTAGES, CALLS_SPENT, COST_SPENT)

_WITH_DOCKER = [name for name, scenario in SCENARIOS.items() if scenario.needs_docker]
_WITHOUT_DOCKER = [name for name in SCENARIOS if name not in _WITH_DOCKER]
_DOCKER_EVERY = 20  # containers are slow
_MOST_REPLY_FAULTS = 10  # a start, so that they cannot spend a challenge's own totals


@dataclass(frozen=True)
class Blow:
    """It falls after `share` of as many events of its kind as the clean run had."""

    fault: str
    counts: str  # "request" at the server, "file" that the command opens or renames, or "engine" message
    share: float
    free_bytes: int = 0  # that a full disk has left


@dataclass(frozen=True)
class Start:
    cap: int = 4
    attempts: int = 3
    replies: dict = field(default_factory=dict)  # a fault, by the number of the request
    blows: tuple = ()
    budget: dict = field(default_factory=dict)  # `calls` and `nanos`, as shares of the clean run's
    is_calm: bool = False


@dataclass(frozen=True)
class Plan:
    setting: Setting
    starts: tuple


def plan_of(seed):
    """Scenarios take turns, so that any 60 seeds in a row have them all."""
    draw, (turn, place) = random.Random(seed), divmod(seed, _DOCKER_EVERY)
    names = _WITHOUT_DOCKER if place else _WITH_DOCKER
    name = names[(seed - turn - 1 if place else turn) % len(names)]
    setting = Setting(name, draw.choice(list(PROVIDERS)), streamed=draw.random() < 0.5)
    limited = draw.choice([(), ("calls",), ("nanos",), ("calls", "nanos")])
    budget, starts = {limit: draw.uniform(0.3, 1.2) for limit in limited}, []
    for _ in range(draw.randint(1, 4)):
        blows = _blows(draw, has_engine=not place)
        starts.append(Start(draw.choice([1, 3, 8, 32]), draw.randint(1, 3), _replies(draw), blows, budget))
        budget = {limit: share + draw.choice([0, 0.4]) for limit, share in budget.items()}
    return Plan(setting, tuple(starts))


def _replies(draw):
    """Now and then in a burst, which is what uses up a call's attempts."""
    kinds = draw.sample(list(REPLY_FAULTS), draw.randint(1, 6))
    numbers = draw.sample(range(draw.choice([_MOST_REPLY_FAULTS, 24])), draw.randint(0, _MOST_REPLY_FAULTS))
    faults = {number: draw.choice(kinds) for number in numbers}
    stalls = [number for number, fault in faults.items() if fault == "stall"]
    return {number: fault for number, fault in faults.items() if number not in stalls[2:]}  # each takes time


def _blows(draw, *, has_engine):
    blows = []
    for stop in draw.sample(STOPS, draw.choice([0, 0, 1] if has_engine else [0, 1, 1, 1, 2])):
        counts = draw.choice(["request", "file", *["engine"] * has_engine])
        share = draw.random() * (0.7 if counts == "request" else 1)  # a later start has fewer to make
        blows.append(Blow(stop, counts, share, draw.choice([0, 0, 0, 4096, 40_000, 200_000])))
    if has_engine:
        blows.append(Blow(draw.choice(OUTAGES), "engine", draw.random() * 0.7))
    return tuple(blows)
