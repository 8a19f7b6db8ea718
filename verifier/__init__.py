"""Verify proofs, answers and agent runs with committees of model judges. Only the names here are public."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from committee.calls.errors import BudgetExhausted, CallFailed, InputError, RunStopped, VerifierError
    from committee.providers.function import JudgeRequest
    from committee.review.verdict import Finding, Verdict
    from verifier.api import phases
    from verifier.api.options import CallOptions, CodeOptions, JudgeOptions, LimitOptions, ScoringOptions
    from verifier.api.sync import SyncVerifier
    from verifier.api.tracker import SyncTracker, Tracker
    from verifier.api.verifier import Verifier
    from verifier.batch.rows import RowResult
    from verifier.scoring.results import Comparison, Mark, Progress, Selection
    from verifier.steps.results import StepReview
    from verifier.steps.turns import Impasse, Solution, Turn

__all__ = [
    "BudgetExhausted",
    "CallFailed",
    "CallOptions",
    "CodeOptions",
    "Comparison",
    "Finding",
    "Impasse",
    "InputError",
    "JudgeOptions",
    "JudgeRequest",
    "LimitOptions",
    "Mark",
    "Progress",
    "RowResult",
    "RunStopped",
    "ScoringOptions",
    "Selection",
    "Solution",
    "StepReview",
    "SyncTracker",
    "SyncVerifier",
    "Tracker",
    "Turn",
    "Verdict",
    "Verifier",
    "VerifierError",
    "phases",
]

# Cheapest first. Nothing is imported until a name is used, so that `--help` stays quick.
_MODULES = (
    "committee.calls.errors",
    "committee.providers.function",
    "committee.review.verdict",
    "verifier.scoring.results",
    "verifier.steps.results",
    "verifier.steps.turns",
    "verifier.batch.rows",
    "verifier.api.options",
    "verifier.api.tracker",
    "verifier.api.verifier",
    "verifier.api.sync",
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'verifier' has no attribute {name!r}")
        if name == "phases":
            return import_module("verifier.api.phases")
        return next(getattr(module, name) for module in map(import_module, _MODULES) if hasattr(module, name))
