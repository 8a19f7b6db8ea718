"""How sure a decision is, and how sure it must be. Both are learnt from items that the panel had not seen."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, expit

from committee.panel.fitting.regression import fit_line
from committee.panel.fitting.table import Floats
from committee.panel.panel import Confidence

_LEVEL = 0.9


@dataclass(frozen=True, slots=True)
class Caution:
    """Where no threshold is shown to keep the error, `decide_at` is the likeliest and `unmet` its bound."""

    confidence: Confidence
    decide_at: float
    unmet: float | None = None

    def decides(self, log_odds: Floats) -> Floats:
        sure = expit(self.confidence.intercept + self.confidence.slope * log_odds)
        decided: Floats = (sure >= self.decide_at).astype(float)
        return decided


def surest(log_odds: Floats, share: float) -> Floats:
    """1 for that share of the decisions, the surest first and ties last. Equals share the last places."""
    doubt = np.where(np.isnan(log_odds), np.inf, -log_odds).ravel()
    _, level, counts = np.unique(doubt, return_inverse=True, return_counts=True)
    taken: Floats = np.clip((share * doubt.size - (counts.cumsum() - counts)) / counts, 0, 1)
    return taken[level].reshape(log_odds.shape)


def error_bound(errors: Floats, among: Floats) -> Floats:
    """Clopper and Pearson's one-sided 90% bound."""
    bound: Floats = np.where(
        errors < among, betaincinv(errors + 1, np.maximum(among - errors, 1e-9), _LEVEL), 1
    )
    return bound


def fit_caution(log_odds: Floats, credit: Floats, max_error: float | None) -> Caution:
    sole = np.isfinite(log_odds)
    log_odds, was_right = log_odds[sole], credit[sole] == 1
    intercept, slope = (round(value, 4) for value in fit_line(log_odds, was_right))
    confidence = Confidence(intercept=intercept, slope=slope)
    if max_error is None or not sole.any():
        return Caution(confidence, 0.0, None if max_error is None else 1.0)
    # Rounded down, so that an item just like one that was counted is decided too.
    sure = np.floor(expit(intercept + slope * log_odds) * 1e6) / 1e6
    thresholds, level, counts = np.unique(-sure, return_inverse=True, return_counts=True)
    decided = counts.cumsum().astype(float)
    bounds = error_bound(np.bincount(level, ~was_right).cumsum(), decided)
    # Taking any threshold that happens to pass would overstate the 90%. So the tests run in one sequence,
    # from where the probabilities promise the lowest bound, and end at the first that fails.
    start = int(error_bound(np.bincount(level, 1 - sure).cumsum(), decided).argmin())
    passed = int(np.logical_and.accumulate(bounds[start:] <= max_error).sum())
    decide_at = float(-thresholds[start + max(passed, 1) - 1])
    return Caution(confidence, decide_at, None if passed else float(bounds[start]))
