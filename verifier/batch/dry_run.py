"""What a batch would send and cost, with nothing sent and nothing written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from committee.calls.call import Call, Prompt
from committee.calls.errors import CallFailed
from committee.calls.model import Model, Request, likely_input_tokens, token_bound
from committee.calls.money import Charge, Tokens
from committee.calls.scope import untagged
from committee.journal.interface import History
from committee.journal.reader import Reader
from verifier.batch.reading.staging import StagedRows
from verifier.batch.survey import Survey
from verifier.tasks.task import Task

# A guess, and shown as one: nothing tells how long a model thinks until it has been asked.
LIKELY_OUTPUT_TOKENS = 2000
_LIKELY_REPORT_TOKENS = 400
# Another model's tokenizer may need more tokens for a reply than its author's did.
_RETOKENIZED = 4


@dataclass(slots=True)
class Forecast:
    survey: Survey = field(default_factory=lambda: Survey(rehearsal=True))
    first_prompt: Prompt | None = None
    too_long: list[str] = field(default_factory=list)
    likely: Charge = field(default_factory=Charge)
    worst: Charge = field(default_factory=Charge)


async def forecast(
    task: Task[Any], rows: StagedRows, models: Mapping[str, Model], journals: Sequence[Reader]
) -> Forecast:
    seen = Forecast()
    for row in rows:
        history = History(row.id)
        for stored in (journal.history(row.id) for journal in journals):
            history.replies |= stored.replies
            history.facts |= stored.facts
        history.record = journals[-1].row(row.id) if journals else None
        result, run = await seen.survey.replay(task, row, history, models)
        if not run.missing or (result and run.lasting):
            continue
        seen.first_prompt = seen.first_prompt or next(iter(run.missing.values())).prompt
        try:
            ready = {untagged(name): _request(call, models) for name, call in run.missing.items()}
        except CallFailed:
            seen.too_long.append(row.id)
        else:
            _add_costs(seen, task, models, ready, answered=set(map(untagged, run.used)))
    return seen


def _request(call: Call[Any], models: Mapping[str, Model]) -> Request:
    return models[call.judge.model].request(call.judge, call.prompt, call.schema)


def _add_costs(
    seen: Forecast,
    task: Task[Any],
    models: Mapping[str, Model],
    ready: Mapping[str, Request],
    answered: set[str],
) -> None:
    """A call whose prompt is not known yet is taken as a known one, plus every reply before it."""
    earlier_calls = earlier_output = 0
    for name, judge in task.calls.items():
        model = models[judge.model]
        limit = judge.max_output_tokens or model.default_output_tokens
        if name not in answered:
            like, waits = ready.get(name) or next(iter(ready.values())), name not in ready
            likely = Tokens(
                likely_input_tokens(like.prompt) + waits * earlier_calls * _LIKELY_REPORT_TOKENS,
                min(limit, LIKELY_OUTPUT_TOKENS),
            )
            worst = Tokens(token_bound(like).input + waits * earlier_output * _RETOKENIZED, limit)
            seen.likely += Charge(1, model.price().cost(likely) if model.price else 0)
            seen.worst += Charge(1, model.dearest.worst(worst) if model.dearest else 0) * judge.max_attempts
        earlier_calls, earlier_output = earlier_calls + 1, earlier_output + limit
