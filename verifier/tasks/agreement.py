"""How verdicts agree with labels."""

from collections.abc import Sequence
from typing import NamedTuple


class Confusion(NamedTuple):
    true_accepts: int = 0
    false_accepts: int = 0
    false_rejects: int = 0
    true_rejects: int = 0

    def with_row(self, *, accepted: bool, label: bool) -> "Confusion":
        cell = 2 * (not accepted) + (not label)
        return Confusion(*(count + (index == cell) for index, count in enumerate(self)))


def total(tables: Sequence[Confusion]) -> Confusion:
    return Confusion(*map(sum, zip(*tables, strict=True)))


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def accuracy(table: Confusion) -> float | None:
    return _share(table.true_accepts + table.true_rejects, sum(table))


def majority_baseline(table: Confusion) -> float | None:
    """The accuracy of giving every row the commoner label."""
    valid = table.true_accepts + table.false_rejects
    return _share(max(valid, sum(table) - valid), sum(table))


def false_accept_rate(table: Confusion) -> float | None:
    """The share of invalid proofs that were accepted."""
    return _share(table.false_accepts, table.false_accepts + table.true_rejects)


def false_reject_rate(table: Confusion) -> float | None:
    """The share of valid proofs that were rejected."""
    return _share(table.false_rejects, table.false_rejects + table.true_accepts)


def kappa(table: Confusion) -> float | None:
    """Cohen's kappa. None when chance alone would agree every time."""
    ta, fa, fr, tr = table
    return _share(2 * (ta * tr - fa * fr), (ta + fa) * (fa + tr) + (ta + fr) * (fr + tr))
