"""Weights by conditional logistic regression. Judges that err together have to share one weight."""

import numpy as np

from committee.panel.fitting.table import Flags, Floats

_STEPS = 40
_SETTLED = 1e-3  # in nats


def chances(scores: Floats, among: Flags) -> Floats:
    scores = np.where(among, scores, -np.inf)
    powers: Floats = np.exp(scores - scores.max(1, keepdims=True))
    powers /= powers.sum(1, keepdims=True)
    return powers


def fit_weights(
    features: Floats, present: Flags, right: Flags, ridge: Floats, signed: Flags, start: Floats
) -> tuple[Floats, float]:
    """The weights that make a right option likeliest, and their penalised loss.

    `features` is by item, option and weight. Only a `signed` weight may be negative: a judge that is
    wrong more often than not is ignored, since nothing says that it will stay so on other items.
    """
    flat = features.reshape(-1, features.shape[-1])

    def at(weights: Floats) -> tuple[float, Floats]:
        chance = chances((flat @ weights).reshape(present.shape), present)
        loss = -np.log((chance * right).sum(1) + 1e-300).sum() + ridge @ weights**2 / 2
        return float(loss), chance

    weights, (loss, chance) = start, at(start)
    for _ in range(_STEPS):
        wanted = (chance + 1e-300) * right
        gradient = (chance - wanted / wanted.sum(1, keepdims=True)).ravel() @ flat + ridge * weights
        means = np.einsum("ik,ikw->iw", chance, features)
        curvature = (flat.T * chance.ravel()) @ flat - means.T @ means + np.diag(ridge)
        free, step = signed | (weights > 0) | (gradient < 0), np.zeros_like(weights)
        step[free] = np.linalg.solve(curvature[np.ix_(free, free)], gradient[free])
        if gradient @ step < _SETTLED:
            break
        for share in 0.5 ** np.arange(12):
            tried = np.where(signed, weights - share * step, np.maximum(weights - share * step, 0))
            if (found := at(tried))[0] < loss:
                weights, (loss, chance) = tried, found
                break
        else:
            break
    return weights, loss


def fit_line(log_odds: Floats, was_right: Flags) -> tuple[float, float]:
    """The intercept and slope that turn claimed log odds into true ones.

    Two made-up cases, one right and one wrong, keep a spotless record from reading as certainty.
    """
    if not len(log_odds):
        return 0.0, 0.0
    log_odds, was_right = np.append(log_odds, [log_odds.mean()] * 2), np.append(was_right, [True, False])
    features = np.zeros((len(log_odds), 2, 2))
    features[:, 1] = np.stack([np.ones_like(log_odds), log_odds], axis=1)
    right = np.stack([~was_right, was_right], axis=1)
    ridge, signed = np.array([0.1, 0.1]), np.array([True, False])
    (intercept, slope), _ = fit_weights(
        features, np.ones_like(right), right, ridge, signed, np.array([0, 0.5])
    )
    return float(intercept), float(slope)
