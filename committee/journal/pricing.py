"""Keeping the ledger at the prices that the user gives."""

from collections.abc import Mapping
from dataclasses import astuple

from committee.calls.money import Price, Tokens
from committee.calls.text import digest
from committee.journal.reader import BILLED
from committee.journal.writer import Writer

_ATTEMPTS = f"""
    SELECT number, number IN (SELECT attempt FROM provider_batch_items), input_bound, output_limit,
           input_tokens, output_tokens, cached_tokens, cache_written_tokens
    FROM attempts WHERE model = ? AND {BILLED} AND (reserved IS NULL OR ?) AND number > ?
    ORDER BY number LIMIT 1000"""


def update_prices(given: Mapping[str, Price], listed: Mapping[str, Price], writer: Writer) -> bool:
    """Returns whether any attempt was charged anew. `listed` has the prices of the other models in use.

    A given price may have been mistyped, so a new one, or the list's in its place, reprices every attempt
    of its model. The list's own changes are real ones, and price only the attempts that had no price.
    """
    before = dict(writer.db.execute("SELECT model, digest FROM given_prices"))
    unpriced, count = writer.unpriced_models(), 0
    for model, price in {**listed, **given}.items():
        now = digest(astuple(price)) if model in given else None
        if (is_corrected := now != before.get(model)) or model in unpriced:
            count += _reprice(writer, model, price, every_attempt=is_corrected)
            writer.db.execute("DELETE FROM given_prices WHERE model = ?", (model,))
            if now:
                writer.db.execute("INSERT INTO given_prices VALUES (?, ?)", (model, now))
    return count > 0


def doubt_prices(writer: Writer) -> None:
    """The next update then reprices every attempt that has a given price."""
    writer.db.execute("UPDATE given_prices SET digest = ''")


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
