"""Which of the scoring options a task has a use for."""

from collections.abc import Mapping
from typing import Any

from committee.calls.errors import InputError

_ON_PAIRS = ("compare", "select")


def check_used(task: str, given: Mapping[str, Any], *, is_vote: bool) -> None:
    """Raise `InputError` for an option that was given for this one task and would change nothing."""
    only_votes = is_vote and not given.get("escalate_model")
    reads_letters = task != "grade" and not only_votes
    has_logprobs = reads_letters and given.get("mode") != "discrete"
    holds_tournament = task == "select" and not only_votes
    uses = {
        "--pivots": (given.get("pivots") is not None, holds_tournament, "the tournament of select"),
        "--seed": (given.get("seed") is not None, holds_tournament, "the tournament of select"),
        "--mode logprobs": (given.get("mode") == "logprobs", reads_letters, "scores that are letters"),
        "--top-logprobs": (given.get("top_logprobs") is not None, has_logprobs, "scores from logprobs"),
        "--prefill": (given.get("prefill"), has_logprobs and task in _ON_PAIRS, "pairs scored by logprobs"),
    }
    for flag, (is_given, is_used, purpose) in uses.items():
        if is_given and not is_used:
            what = f"a vote on {task}" if only_votes else task
            mode = " in discrete mode" if reads_letters and not has_logprobs else ""
            raise InputError("invalid_option", f"{flag} is not for {what}{mode}, but for {purpose}. Drop it.")
