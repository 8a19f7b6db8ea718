"""The identity of a model that can change while it is in use."""

import logging
import uuid
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace

from committee.calls.model import Fault, Reply, Request

log = logging.getLogger(__name__)


class Unknowable(Exception):
    """Something that the answers may depend on cannot be read. The message quotes no value."""


@dataclass(frozen=True, slots=True)
class Fingerprint:
    """`digest` covers all that the answers depend on. `settings` are the parts that calls do not change."""

    digest: str
    settings: Mapping[object, object] = field(default_factory=dict, repr=False)


class TrackedModel:
    """A model that gets a new identity when its owner changes it, but not when its own calls do."""

    def __init__(
        self,
        name: str,
        ask: Callable[[Request], Awaitable[Reply | Fault]],
        fingerprint: Callable[[], Fingerprint],
    ) -> None:
        self._name, self._ask, self._fingerprint = name, ask, fingerprint
        self._in_flight = 0
        self._is_watched = False
        self._has_explained = False
        self._last = self._read()
        self.identity = f"{name} {self._last.digest}"

    def identify(self) -> str:
        """Look at the model again, and return its identity."""
        self._is_watched = True
        now, before = self._read(), self._last.settings
        is_reconfigured = any(before.get(name, value) != value for name, value in now.settings.items())
        if is_reconfigured or (not self._in_flight and now.digest != self._last.digest):
            self._last, self.identity = now, f"{self._name} {now.digest}"
        return self.identity

    async def send(self, request: Request) -> Reply | Fault:
        self._in_flight += 1
        try:
            return await self._ask(request)
        finally:
            self._in_flight -= 1
            if self._is_watched and not self._in_flight:
                self._last = replace(self._last, digest=self._read().digest)

    def _read(self) -> Fingerprint:
        try:
            return self._fingerprint()
        except Unknowable as reason:
            if not self._has_explained:
                log.info("No stored answer of %s is reused, because %s.", self._name, reason)
                self._has_explained = True
            unique = uuid.uuid4().hex
            return Fingerprint(unique, {Unknowable: unique})
