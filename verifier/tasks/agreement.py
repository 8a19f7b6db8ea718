"""How verdicts agree with labels."""

import math
import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

_RESAMPLES = 1000
_LARGEST_DRAW = 2000
_BITS = 48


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


Measure = Callable[[Confusion], float | None]


def intervals(problems: Sequence[Confusion], measures: Sequence[Measure]) -> list[list[float] | None]:
    """95% bootstrap intervals. Proofs of one problem stand or fall together, so problems are drawn whole.

    Past 2,000 problems the draws are of that size, and their spread is scaled to the true size.
    """
    if len(problems) < 2:
        return [None] * len(measures)
    size = min(len(problems), _LARGEST_DRAW)
    # Four counts in one integer, so that a draw is summed in one step. Sorted, so that order is moot.
    packed = sorted(sum(count << (_BITS * cell) for cell, count in enumerate(table)) for table in problems)
    generator = random.Random(0)
    sums = [sum(generator.choices(packed, k=size)) for _ in range(_RESAMPLES)]
    draws = [Confusion(*((value >> (_BITS * cell)) % 2**_BITS for cell in range(4))) for value in sums]
    scale, whole = math.sqrt(size / len(problems)), total(problems)

    def interval(measure: Measure) -> list[float] | None:
        values = sorted(value for value in map(measure, draws) if value is not None)
        if (point := measure(whole)) is None or not values:
            return None
        tail = len(values) // 40
        return [round(point + scale * (value - point), 6) for value in (values[tail], values[-1 - tail])]

    return [interval(measure) for measure in measures]
