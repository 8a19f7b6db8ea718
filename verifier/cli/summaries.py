"""The words that end a run or a dry run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from committee.calls.money import NANO
from committee.calls.text import shortened
from verifier.batch.dry_run import LIKELY_OUTPUT_TOKENS, Forecast
from verifier.batch.outputs import RESULTS, SUMMARY
from verifier.batch.reading.staging import StagedRows
from verifier.cli.figures import group_line, some_rows, task_lines


def closing_summary(summary: Mapping[str, Any], directory: Path | None) -> str:
    rows, counts = summary["rows"], summary["counts"]
    lines = [
        ("Rows", "{ok:,} of {rows:,} ok, {error:,} error, {pending:,} pending".format(rows=rows, **counts)),
        *task_lines(summary),
        ("Usage", _usage(summary["usage"])),
    ]
    if by := summary.get("by"):
        lines += [
            ("By", f"{by['column']} = {shortened(name, 60)}: {group_line(by['groups'][name])}")
            for name in list(by["groups"])[:20]
        ]
    for code, ids in summary["errors"].items():
        lines += [("Error", f"{code} in {some_rows(ids)}"), ("", summary["first_errors"][code])]
    if stopped := summary["stopped"]:
        lines += [("Stopped", f"{stopped['code']}: {stopped['message']}")]
    if counts["ok"] < rows:
        lines += [("Next", "The same command again keeps every answer, and asks only for the rest.")]
    if directory:
        lines += [("Results", f"{directory / RESULTS} and {SUMMARY}")]
    return _table([*lines, *(("Note", notice) for notice in summary["notices"])])


def dry_run_summary(rows: StagedRows, seen: Forecast, unpriced: Sequence[str]) -> str:
    survey = seen.survey
    sent = [name if name == column else f"{name} (from {column})" for name, column in rows.sent.items()]
    cost = (
        f"likely ${seen.likely.nanos / NANO:,.2f}, guessing up to {LIKELY_OUTPUT_TOKENS:,} tokens a reply; "
        f"at worst ${seen.worst.nanos / NANO:,.2f}"
    )
    table = _table([
        ("Rows", f"{rows.count:,}, of which {survey.finished_rows:,} are finished"),
        ("Sent", ", ".join(sent)),
        ("Withheld", ", ".join(rows.withheld) or "nothing"),
        ("Too long", some_rows(survey.too_long) if survey.too_long else "no row, where the window is known"),
        ("Answers", f"{survey.reused:,} reused, {survey.voided:,} voided by changes"),
        ("New calls", f"up to {seen.likely.calls:,}, or {seen.worst.calls:,} if each needs every attempt"),
        ("Cost", f"unknown; give --price {unpriced[0]}=IN,OUT" if unpriced else cost),
    ])  # fmt: skip
    if not (prompt := seen.first_prompt):
        return table
    return f"--- First prompt: system\n{prompt.system.text}\n--- user\n{prompt.user_text}\n---\n\n{table}"


def _table(lines: Sequence[tuple[str, str]]) -> str:
    return "\n".join(f"{heading:<11}{' '.join(text.splitlines())}" for heading, text in lines)


def _usage(usage: Mapping[str, Any]) -> str:
    cost = "cost unknown" if usage["cost_usd"] is None else f"${usage['cost_usd']:,.4f}"
    if usage["unconfirmed_usd"]:
        cost += f", and up to ${usage['unconfirmed_usd']:,.4f} unconfirmed"
    tokens = f"{usage['input_tokens']:,} tokens in ({usage['cached_input_tokens']:,} cached)"
    return f"{usage['calls']:,} calls, {tokens}, {usage['output_tokens']:,} out, {cost}"
