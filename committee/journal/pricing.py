"""Keeping the ledger at the prices that the user gives."""

from collections.abc import Mapping

from committee.calls.money import Price, Tokens
from committee.journal.reader import BILLED
from committee.journal.writer import Writer

_ATTEMPTS = f"""
    SELECT number, number IN (SELECT attempt FROM provider_batch_items), input_bound, output_limit,
           input_tokens, output_tokens, cached_tokens, cache_written_tokens
    FROM attempts WHERE model = ? AND {BILLED} AND (reserved IS NULL OR ?) AND number > ?
    ORDER BY number LIMIT 1000"""


def given_prices(writer: Writer) -> dict[str, Price]:
    rows = writer.db.execute("SELECT model, input, output FROM given_prices")
    return {model: Price.flat(*rates) for model, *rates in rows}


def update_prices(
    given: Mapping[str, Price], in_use: Mapping[str, Price], writer: Writer, *, anew: bool = False
) -> bool:
    """Returns whether any attempt was charged anew. `in_use` has the open models' prices, given or listed.

    A given price may have been mistyped, so a new one reprices every attempt of its model, as `anew` makes
    any do. The list's own changes are real ones, and price only the attempts that had no price.
    """
    before, unpriced, count = {} if anew else given_prices(writer), writer.unpriced_models(), 0
    for model, price in {**given, **in_use}.items():
        if is_corrected := model in given and given[model] != before.get(model):
            rates = given[model].tiers[0]
            values = (model, rates.input, rates.output)
            writer.db.execute("INSERT OR REPLACE INTO given_prices VALUES (?, ?, ?)", values)
        if is_corrected or model in unpriced:
            count += _reprice(writer, model, price, every_attempt=is_corrected)
    return count > 0


def _reprice(writer: Writer, model: str, live: Price, *, every_attempt: bool) -> int:
    number = count = 0
    while attempts := writer.db.execute(_ATTEMPTS, (model, every_attempt, number)).fetchall():
        for number, is_in_batch, input_bound, output_limit, *counts in attempts:
            price = live.in_a_batch() if is_in_batch else live
            cost = None if counts[0] is None else price.cost(Tokens(*counts))
            values = (price.worst(Tokens(input_bound, output_limit)), cost, number)
            writer.db.execute("UPDATE attempts SET reserved = ?, cost = ? WHERE number = ?", values)
        count += len(attempts)
    return count
