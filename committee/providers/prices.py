"""Prices and windows from the offline list of genai-prices, looked up once for each model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from committee.calls.money import Price, Rates


@dataclass(frozen=True, slots=True)
class Tariff:
    now: Callable[[], Price]
    dearest: Price
    context_tokens: int | None = None
    charges_for_cache_writes: bool = False

    @classmethod
    def fixed(cls, price: Price) -> "Tariff":
        return cls(lambda: price, price)

    def halved(self) -> "Tariff":
        return replace(self, now=lambda: self.now().in_a_batch(), dearest=self.dearest.in_a_batch())


def listed_tariff(price_list: str | None, model: str) -> Tariff | None:
    from genai_prices.data_snapshot import get_snapshot  # 40 MB, which self-hosted models never need

    try:
        _, info = get_snapshot().find_provider_model(model, None, price_list, None)
    except LookupError:
        return None
    listed = [entry.prices for entry in info.prices] if isinstance(info.prices, list) else [info.prices]
    if any(getattr(entry, name, None) is None for entry in listed for name in ("input_mtok", "output_mtok")):
        return None
    prices = {id(entry): _price(entry) for entry in listed}
    return Tariff(
        now=lambda: prices[id(info.get_prices(datetime.now(UTC)))],
        dearest=_dearest(list(prices.values())),
        context_tokens=info.context_window,
        charges_for_cache_writes=any(getattr(entry, "cache_write_mtok", None) for entry in listed),
    )


def _price(listed: Any) -> Price:
    names = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")
    columns = [listed.input_mtok if (rate := getattr(listed, name, None)) is None else rate for name in names]
    starts = sorted({-1, *(tier.start for column in columns for tier in getattr(column, "tiers", ()))})
    return Price(tuple(_rates([_rate(column, start) for column in columns], start) for start in starts))


def _rate(column: Any, start: int) -> float:
    reached = [tier for tier in getattr(column, "tiers", ()) if tier.start <= start]
    return float(
        max(reached, key=lambda tier: tier.start).price if reached else getattr(column, "base", column)
    )


def _rates(values: list[float], start: int) -> Rates:
    fresh, output, cached, written = values
    return Rates(fresh, output, cached, written, above=start)


def _dearest(prices: list[Price]) -> Price:
    """The highest rate of each kind that a prompt of each size could meet, at any hour."""
    every = [rates for price in prices for rates in price.tiers]

    def highest(start: int) -> Rates:
        rows = [(r.input, r.output, r.cached, r.cache_written) for r in every if r.above <= start]
        return _rates([max(column) for column in zip(*rows, strict=True)], start)

    return Price(tuple(map(highest, sorted({rates.above for rates in every}))))
