"""The rule of `weighted`, for all items at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from committee.panel.ballots import EQUAL_WITHIN
from committee.panel.fitting.ordering import Order, Stage
from committee.panel.fitting.table import Floats, Table
from committee.panel.weighted import SUREST_LOG_ODDS


@dataclass(frozen=True, slots=True)
class Played:
    """By item. `log_odds` is NaN for a tie, and where a candidate is still unrated."""

    guess: Floats  # 1/k for each of k leaders
    log_odds: Floats
    ballots: Floats  # by item and round


class Game:
    """One order on one table, to be played with many margins."""

    def __init__(self, table: Table, order: Order) -> None:
        self.table, self.order = table, order
        # By option and then item, which numpy reduces far faster.
        self.scores = [_scores(table, order, stage).T.copy() for stage in order.stages]

    def play(self, margins: Sequence[float]) -> Played:
        standing, going = self.table.present.T.copy(), np.arange(len(self.table))
        odds, leaders, unrated = standing.astype(float), standing.copy(), np.ones(len(going), bool)
        ballots = np.zeros((len(going), len(margins)))
        for number, (scores, margin) in enumerate(zip(self.scores, margins, strict=False)):
            alive = standing[:, going]
            ballots[going, number] = alive.sum(0) if self.table.kind == "rating" else 1
            own = scores[:, going]
            known = alive & np.isfinite(own)
            any_known = known.any(0)
            behind = np.where(known, np.where(known, own, -np.inf).max(0) - own, 0)
            odds[:, going] = np.where(alive & any_known, np.exp(-behind), odds[:, going])
            leaders[:, going] = np.where(any_known, known & (behind <= EQUAL_WITHIN), alive)
            unrated[going] = (alive & ~known).any(0)
            standing[:, going] = alive = alive & (behind <= margin + EQUAL_WITHIN)
            going = going[alive.sum(0) > 1]
        against = np.maximum((odds * ~leaders).sum(0), np.exp(-SUREST_LOG_ODDS))
        log_odds = np.where((leaders.sum(0) > 1) | unrated, np.nan, -np.log(against))
        return Played((leaders / leaders.sum(0)).T, log_odds, ballots)


def _scores(table: Table, order: Order, stage: Stage) -> Floats:
    weights = np.array([*stage.weights.values()])
    evidence = np.stack(
        [table.evidence(judge, stage.counts[judge], order.centres[judge]) for judge in stage.weights], -1
    )
    heard, total = np.isfinite(evidence) @ weights, np.nan_to_num(evidence) @ weights
    heard[heard == 0] = np.nan
    scores: Floats = (
        total * weights.sum() / heard if table.kind == "rating" else total + [0, stage.bias] + 0 * heard
    )
    return scores
