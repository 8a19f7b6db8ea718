"""Which ready calls a wave can pay for. No clock, no I/O."""

from collections.abc import Sequence

from committee.calls.money import FREE, Charge
from committee.scheduling.limits import Account


class Funding:
    """For one wave, whose rows come oldest first. A row is begun only if those before it could be ended."""

    def __init__(self, budget: Account, charged: Charge) -> None:
        self.account = Account(max_calls=budget.max_calls, max_nanos=budget.max_nanos, charged=charged)
        self.unaffordable: Charge | None = None  # the first reservation that did not fit
        self._takes_new_rows = True
        self._promised = FREE  # to the later waves of the rows in this one
        self._is_empty = True

    @property
    def holds_calls_back(self) -> bool:
        return bool(self.unaffordable) or not self._takes_new_rows

    def grant(self, reservations: Sequence[Charge], calls_to_come: int, *, is_begun: bool) -> int:
        """How many of a row's ready calls go now."""
        if self.unaffordable:
            return 0
        later = max(reservations, key=lambda charge: charge.nanos) * calls_to_come
        if not (is_begun or self._is_empty):
            self._takes_new_rows &= self.account.affords(sum(reservations, self._promised + later))
            if not self._takes_new_rows:
                return 0
        self._promised += later
        self._is_empty = False
        for granted, reservation in enumerate(reservations):
            if not self.account.affords(reservation):
                self.unaffordable = reservation
                return granted
            self.account.charged += reservation
        return len(reservations)
