"""When to stop asking: trying margins on the fitted orders, and taking the best that the limits allow."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from committee.panel.fitting.ordering import Order, fit_order
from committee.panel.fitting.playing import Game, Played
from committee.panel.fitting.regression import chances
from committee.panel.fitting.table import Floats, Table

_ENOUGH_ROWS = 3500  # more copies of the items than make this many only cost time
_FIRST_MARGINS = np.geomspace(0.2, 6, 16)
_DECAYS = (0.5, 0.65, 0.8, 0.9, 1.0)
_THRIFT = (0.0, 0.5, 1.0, 3.0)  # the powers of a judge's cost by which its gain is divided
_ONE_SIDED_90 = 1.282
_NOT_WORTH_PAYING_FOR = 0.001  # of accuracy


class Limits(NamedTuple):
    """Means over items."""

    calls: float = math.inf
    usd: float = math.inf


@dataclass(frozen=True, slots=True)
class Plan:
    """`need` allows for the luck of the sample, so that a limit is likely to hold on other items."""

    order: Order
    margins: tuple[float, ...]
    merit: float
    need: Limits


def spent(table: Table, order: Order, played: Played) -> tuple[Floats, Floats]:
    """Calls and dollars by item. Dollars are NaN where a judge has no price."""
    seats = [table.judges[stage.asked] for stage in order.stages[: played.ballots.shape[1]]]
    prices = np.array([seat.usd_per_vote for seat in seats], float)
    return played.ballots @ np.array([seat.calls_per_vote for seat in seats]), played.ballots @ prices


def plans_for(items: Table, *, by_price: bool, anyway: bool = False) -> list[Plan]:
    """Empty if no judge's votes tell anything, unless one is wanted `anyway`."""
    table = items.rotated(max(1, min(4, round(_ENOUGH_ROWS / len(items)))))
    copies = len(table) // len(items)
    costs = np.array([(seat.usd_per_vote or 0) if by_price else seat.calls_per_vote for seat in items.judges])
    costs = np.maximum(costs, max(costs.max(), 1e-12) / 1000)
    orders = [
        fit_order(table, copies, costs**power, anyway=anyway)
        for power in (_THRIFT if np.ptp(costs) else _THRIFT[:1])
    ]
    if not orders[0].stages:
        return []
    games = [Game(table, order) for order in orders]
    # Half the label and half the whole panel's belief: labels alone are too noisy to rank close margins.
    belief = chances(np.nan_to_num(games[0].scores[-1].T), table.present) * table.right.sum(1, keepdims=True)
    worth = (np.minimum(belief, 1) + table.right) / 2

    def bound(amounts: Floats) -> float:
        return float(amounts.mean() + _ONE_SIDED_90 * amounts.std() / math.sqrt(len(items)))

    plans = []
    for game in games:
        for margins in _margins(len(game.scores)):
            played = game.play(margins)
            reached = int(played.ballots.any(0).sum())
            need = Limits(*map(bound, spent(table, game.order, played)))
            merit = float((played.guess * worth).sum(1).mean())
            plans.append(Plan(game.order, (*margins[: reached - 1], 0.0), merit, need))
    return plans


def _margins(rounds: int) -> list[list[float]]:
    """Each vote leaves less to learn, so margins shrink. The thriftiest plans go on only to break a tie."""
    shrinking = [
        [round(float(first * decay**n), 3) for n in range(rounds)]
        for first in _FIRST_MARGINS
        for decay in _DECAYS
    ]
    return [*([0.0] * depth for depth in sorted({1, min(2, rounds), rounds})), *shrinking]


def fits(plan: Plan, limits: Limits) -> bool:
    return not any(need > limit * (1 + 1e-9) for need, limit in zip(plan.need, limits, strict=True))


def cheapest(plans: Sequence[Plan], limits: Limits) -> Plan:
    return min(plans, key=lambda plan: plan.need.usd if limits.usd < math.inf else plan.need.calls)


def best_within(plans: Sequence[Plan], limits: Limits) -> Plan:
    """The cheapest of all, if none fits."""
    allowed = [plan for plan in plans if fits(plan, limits)]
    if not allowed:
        return cheapest(plans, limits)
    best = max(plan.merit for plan in allowed)
    return cheapest([plan for plan in allowed if plan.merit >= best - _NOT_WORTH_PAYING_FOR], limits)
