"""What follows a failed attempt. Time is passed in."""

import random
from dataclasses import dataclass, field

from committee.calls.errors import CallFailed, RunStopped
from committee.calls.model import Fault, Remedy

RATE_LIMIT_PATIENCE = 600.0
# A server that has answered before may be restarting. One that never has is probably mistyped.
OUTAGE_PATIENCE = 30.0
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 30.0


@dataclass(slots=True)
class Health:
    """What an endpoint has done lately."""

    has_answered: bool = False
    refusing_since: float | None = None
    last_refusal: float = 0.0
    _reported: set[str] = field(default_factory=set)

    def is_news(self, code: str) -> bool:
        """True once for each kind of fault, so that a user learns of it without a flood."""
        news = code not in self._reported
        self._reported.add(code)
        return news

    def answered(self) -> None:
        self.has_answered = True
        self.refusing_since = None

    def refused(self, now: float) -> float:
        """Note a refusal, and return for how long there has been nothing else."""
        if self.refusing_since is None or now - self.last_refusal > RATE_LIMIT_PATIENCE:
            self.refusing_since = now
        self.last_refusal = now
        return now - self.refusing_since


@dataclass(slots=True)
class Attempts:
    """The attempts of one call."""

    name: str
    allowed: int
    used: int = 0
    pauses: int = 0

    def use(self, code: str, message: str) -> None:
        self.used += 1
        if self.used >= self.allowed:
            tries = f" (after {self.used} attempts)" if self.used > 1 else ""
            raise CallFailed(code, f"{self.name}{tries}: {message}")

    def pause_after(self, fault: Fault, health: Health, now: float) -> float:
        """The seconds to wait before the next attempt. Raises when there is to be none."""
        match fault.remedy:
            case Remedy.STOP_RUN:
                raise RunStopped(fault.code, fault.message)
            case Remedy.FAIL_CALL:
                raise CallFailed(fault.code, f"{self.name}: {fault.message}")
            case Remedy.RETRY:
                self.use(fault.code, fault.message)
            case Remedy.WAIT:
                if health.refused(now) + (fault.retry_after or 0) > RATE_LIMIT_PATIENCE:
                    advice = "It would have been rate limited for over 10 minutes; run again later."
                    raise RunStopped(fault.code, f"{fault.message} {advice}")
            case Remedy.RECONNECT:
                patience = OUTAGE_PATIENCE if health.has_answered else 0
                if health.refused(now) >= patience and self.pauses + 1 >= self.allowed:
                    raise RunStopped(fault.code, fault.message)
        self.pauses += 1
        longest = _LONGEST_PAUSE if fault.remedy is not Remedy.RECONNECT else OUTAGE_PATIENCE / 6
        # Jitter keeps calls that failed together from coming back together.
        return min(_FIRST_PAUSE * 2.0 ** min(self.pauses - 1, 10), longest) * random.uniform(0.75, 1)
