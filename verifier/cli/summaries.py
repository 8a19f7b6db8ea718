"""The words that end a run or a dry run."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from committee.calls.money import NANO
from committee.calls.text import shortened
from verifier.batch.dry_run import LIKELY_OUTPUT_TOKENS, Forecast
from verifier.batch.outputs import RESULTS, SUMMARY
from verifier.batch.reading.staging import StagedRows

_SHOWN = 10


def closing_summary(summary: Mapping[str, Any], directory: Path | None) -> str:
    rows, counts, verdicts = summary["rows"], summary["counts"], summary["verdicts"]
    lines = [
        ("Rows", "{ok:,} of {rows:,} ok, {error:,} error, {pending:,} pending".format(rows=rows, **counts)),
        ("Verdicts", f"{verdicts['valid']:,} valid, {verdicts['invalid']:,} invalid"),
        ("Usage", _usage(summary["usage"])),
    ]
    if second := summary.get("escalation"):
        lines += [("Escalated", f"{second['selected']:,} of the rows with a verdict")]
        if ids := second["disagreements"]:
            lines += [("", f"the committees disagree on {_some(ids)}")]
        if ids := second["failed"]:
            lines += [("", f"the second committee failed on {_some(ids)}")]
    if summary["agreement"]:
        lines += _agreement(summary["agreement"])
    if by := summary.get("by"):
        lines += [
            ("By", f"{by['column']} = {shortened(name, 60)}: {_group(by['groups'][name])}")
            for name in list(by["groups"])[:20]
        ]
    for code, ids in summary["errors"].items():
        lines += [("Error", f"{code} in {_some(ids)}"), ("", summary["first_errors"][code])]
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
        ("Too long", _some(seen.too_long) if seen.too_long else "no row, where the window is known"),
        ("Answers", f"{survey.reused:,} reused, {survey.voided:,} voided by changes"),
        ("New calls", f"up to {seen.likely.calls:,}, or {seen.worst.calls:,} if each needs every attempt"),
        ("Cost", f"unknown; give --price {unpriced[0]}=IN,OUT" if unpriced else cost),
    ])  # fmt: skip
    if not (prompt := seen.first_prompt):
        return table
    return f"--- First prompt: system\n{prompt.system.text}\n--- user\n{prompt.user_text}\n---\n\n{table}"


def _table(lines: Sequence[tuple[str, str]]) -> str:
    return "\n".join(f"{heading:<11}{' '.join(text.splitlines())}" for heading, text in lines)


def _some(ids: Sequence[str]) -> str:
    more = f" and {len(ids) - _SHOWN:,} more" if len(ids) > _SHOWN else ""
    shown = ", ".join(shortened(name, 60) for name in ids[:_SHOWN])
    return f"{len(ids):,} row{'s' * (len(ids) != 1)}: {shown}{more}"


def _usage(usage: Mapping[str, Any]) -> str:
    cost = "cost unknown" if usage["cost_usd"] is None else f"${usage['cost_usd']:,.4f}"
    if usage["unconfirmed_usd"]:
        cost += f", and up to ${usage['unconfirmed_usd']:,.4f} unconfirmed"
    tokens = f"{usage['input_tokens']:,} tokens in ({usage['cached_input_tokens']:,} cached)"
    return f"{usage['calls']:,} calls, {tokens}, {usage['output_tokens']:,} out, {cost}"


def _agreement(agreement: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    def figure(name: str, form: str) -> str:
        value, interval = agreement[name], agreement["intervals"].get(name)
        spread = f" (95%: {interval[0]:{form}} to {interval[1]:{form}})" if interval else ""
        return "undefined" if value is None else f"{value:{form}}{spread}"

    yield "Labels", f"{agreement['rows']:,} of {agreement['labelled_rows']:,} labelled rows have a verdict"
    if agreement["rows"]:
        table = agreement["confusion"]
        yield (
            "Accuracy",
            f"{figure('accuracy', '.1%')}; majority baseline {figure('majority_baseline', '.1%')}",
        )
        yield "Accepted", f"{table['true_accepts']:,} rightly, {table['false_accepts']:,} wrongly"
        yield "Rejected", f"{table['true_rejects']:,} rightly, {table['false_rejects']:,} wrongly"
        yield "Kappa", figure("kappa", ".2f")
    if agreement["disagreements"]:
        yield "Disagree", _some(agreement["disagreements"])


def _group(group: Mapping[str, Any]) -> str:
    text = f"{group['counts']['ok']:,} of {group['rows']:,} ok, {group['verdicts']['valid']:,} valid"
    agreement = group["agreement"]
    if agreement and agreement["rows"]:
        text += f", accuracy {agreement['accuracy']:.1%} over {agreement['rows']:,}"
    return text
