"""Figures over items, with 95% intervals that allow for items of one problem going together."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from committee.panel.fitting.table import Floats

_Z = 1.96


class Figure(NamedTuple):
    value: float
    low: float
    high: float


class Estimator:
    def __init__(self, problems: NDArray[np.intp]) -> None:
        self._problems = problems

    def mean(self, values: Floats, weights: Floats | None = None) -> Figure | None:
        """`values` holds the sums over what `weights` counts.

        None if that is nothing, or a value is unknown.
        """
        weights = np.ones_like(values) if weights is None else weights
        if not weights.sum() or np.isnan(values).any():
            return None
        mean = float(values.sum() / weights.sum())
        by_problem = np.bincount(self._problems, values - mean * weights)
        error = math.sqrt((by_problem**2).sum() * len(by_problem) / (len(by_problem) - 1)) / float(
            weights.sum()
        )
        return Figure(mean, max(0, mean - _Z * error), mean + _Z * error)

    def share(self, values: Floats, weights: Floats | None = None) -> Figure | None:
        """Wilson's interval for as many independent items as would give the same spread.

        It is never a point.
        """
        if not (plain := self.mean(values, weights)):
            return None
        share, variance = min(plain.value, 1), ((plain.high - plain.value) / _Z) ** 2
        count = len(values) if weights is None else float(weights.sum())
        count = min(count, len(np.unique(self._problems)))
        size = share * (1 - share) / variance if variance > 1e-12 and 0 < share < 1 else count
        middle = (share + _Z**2 / (2 * size)) / (1 + _Z**2 / size)
        half = _Z * math.sqrt(share * (1 - share) / size + _Z**2 / (4 * size**2)) / (1 + _Z**2 / size)
        return Figure(share, max(0, middle - half), min(1, middle + half))
