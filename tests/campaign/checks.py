"""What must hold after every start, and after the last. Each check yields what it finds wrong."""

import math
import re
import signal
from collections import Counter

from tests.campaign.judges import STAMP
from tests.campaign.plans import CTRL_C, CTRL_C_TWICE, FULL_DISK, KILL, SERVICE, STOPS, WORKER_KILLED, WORKERS
from tests.campaign.replies import REFUSALS, STALLS

_VERDICTS = ("valid", "passed", "index")
OUTAGE_CODES = (
    "provider_server_error",
    "provider_timeout",
    "provider_connection_closed",
    "provider_unreachable",
)
_TURNED_AWAY = re.compile(r"HTTP (500|502|503|529)|Cannot reach")


def after_a_start(clean, starts):
    """`starts` is what was seen after each so far. The latest is checked."""
    checks = (
        *((_job, _end_of_the_service) if starts[-1].route == SERVICE else (_summary, _exit_status)),
        *(_results, _no_traceback, _budget, _outages_are_free, _an_outage_fails_no_row),
        *(_answers_are_kept, _nothing_is_asked_twice),
    )
    return [problem for check in checks for problem in check(clean, starts)]


def after_the_last(clean, seen, audit):
    problems = []
    is_a_service = seen.route == SERVICE
    if (seen.status and not is_a_service) or [row["status"] for row in seen.rows] != ["ok"] * len(clean.rows):
        problems.append("one more run did not make every row ok")
    if stray := seen.files - clean.files if is_a_service else seen.files ^ clean.files:
        problems.append(f"the files differ from the clean run's by {sorted(stray)}")
    if audit[0]:
        problems.append(f"audit failed: {audit[1]}")
    return problems


def shows_a_lost_call(result):
    """The two cases in which a verdict stands without a call that failed. The result must say so."""
    votes = (result.get("panel") or {}).get("votes", ())
    return any(vote.get("error") for vote in votes) or bool((result.get("escalation") or {}).get("error"))


def _agrees(result, right):
    if not shows_a_lost_call(result):
        return result == right
    if "escalation" in result:
        return result | {"escalation": None} == right | {"escalation": None}
    cast = {(vote["judge"], vote["repeat"], vote["candidate"]): vote for vote in right["panel"]["votes"]}
    return all(result.get(name) == right.get(name) for name in _VERDICTS) and all(
        vote.get("error") or cast.get((vote["judge"], vote["repeat"], vote["candidate"]), vote) == vote
        for vote in result["panel"]["votes"]
    )


def _results(clean, starts):
    seen, right = starts[-1], {row["id"]: row for row in clean.rows}
    if seen.rows and [(row["id"], row["extra"]) for row in seen.rows] != [
        (row["id"], row["extra"]) for row in clean.rows
    ]:
        yield "results.jsonl does not have the input's rows, in order"
    for place, rows in (("results.jsonl", seen.rows), ("the journal", seen.stored_rows)):
        for row in rows:
            if row["status"] != "ok" and row["result"] is not None:
                yield f"{row['id']} is {row['status']} in {place}, and has a result"
            if row["status"] == "ok" and not (
                row["result"] and _agrees(row["result"], right[row["id"]]["result"])
            ):
                yield f"{row['id']} in {place} is {row['result']}, not {right[row['id']]['result']}"
    for row in seen.rows:
        if (row["status"] == "error") != bool(row["error"]):
            yield f"{row['id']} is {row['status']}, with the error {row['error']}"
    judged = {row["id"] for row in seen.stored_rows if row["status"] == "ok"}
    for name, score in seen.scores.items():
        if name not in judged or score != clean.scores[name]:
            yield f"{name} has the score file {score}"


def _summary(clean, starts):
    seen = starts[-1]
    if not (summary := seen.summary):
        if not {KILL, CTRL_C, CTRL_C_TWICE, FULL_DISK} & set(seen.blows):
            yield "no summary was written"
        return
    counts = Counter(row["status"] for row in seen.rows)
    errors = {(row["error"]["code"], row["id"]) for row in seen.rows if row["error"]}
    agreements = {
        "counts": Counter(summary["counts"]) == counts and summary["rows"] == len(seen.rows),
        "errors": errors == {(code, name) for code, names in summary["errors"].items() for name in names},
        "calls": summary["usage"]["calls"] == sum(row["usage"]["calls"] for row in seen.rows),
        "reason for pending rows": bool(summary["stopped"]) or not counts["pending"],
    }
    if [row["result"] for row in seen.rows] == [row["result"] for row in clean.rows]:
        figures = clean.summary.keys() - {"usage", "budget", "judges", "stopped"}
        agreements |= {name: summary.get(name) == clean.summary[name] for name in figures}
    yield from (
        f"the summary disagrees with the rows: {name}" for name, holds in agreements.items() if not holds
    )


def _exit_status(clean, starts):
    seen = starts[-1]
    allowed = {0 if seen.summary and all(row["status"] == "ok" for row in seen.rows) else 2}
    if FULL_DISK in seen.blows and "error: output_write_failed" in seen.output:
        allowed = {2}
    if {CTRL_C, CTRL_C_TWICE} & set(seen.blows):
        # One that comes when the judging is over, or the disk full, may find nothing left to interrupt.
        stopped = seen.summary and seen.summary["stopped"]
        was_heeded = stopped and stopped["code"] == "interrupted"
        was_in_time = {CTRL_C, CTRL_C_TWICE} & set(seen.blows_in_a_call) and FULL_DISK not in seen.blows
        allowed = {130} | (set() if was_heeded or was_in_time else allowed)
    if KILL in seen.blows:
        allowed.add(-signal.SIGKILL)
    if seen.status not in allowed:
        yield f"the exit status is {seen.status}, not one of {sorted(allowed)}"


def _job(clean, starts):
    seen = starts[-1]
    if not (job := seen.job):
        if not {*STOPS} & set(seen.blows):
            yield "the job did not end"
        return
    counts = Counter(row["status"] for row in seen.rows)
    agreements = {
        "counts": Counter(job["counts"]) == counts and job["rows"] == len(seen.rows),
        "state": (job["state"] == "finished") == (not counts["pending"]) or FULL_DISK in seen.blows,
        "reason for pending rows": bool(job["stopped"]) or not counts["pending"],
    }
    yield from (f"the job disagrees with the rows: {name}" for name, holds in agreements.items() if not holds)


def _end_of_the_service(clean, starts):
    """It is sent SIGTERM once its job has ended."""
    seen = starts[-1]
    by_blow = {KILL: -signal.SIGKILL, CTRL_C: 130, CTRL_C_TWICE: 130}
    if seen.status not in (allowed := {0, *(by_blow.get(blow, 0) for blow in seen.blows)}):
        yield f"the exit status is {seen.status}, not one of {sorted(allowed)}"


def _no_traceback(clean, starts):
    if "Traceback" in starts[-1].output or "a fault of ours" in starts[-1].output:
        yield "there is a traceback"


def _budget(clean, starts):
    """By the server's count, over all starts."""
    seen, bills = starts[-1], [one.nanos for start in starts for one in start.served if one.nanos]
    billed = {"calls": len(bills), "nanos": sum(bills)}
    for name, limit in seen.limits.items():
        if billed[name] > limit:
            yield f"the budget is passed: {billed[name]} {name} of {limit}"
    charged = _charged(seen)
    if charged and (charged["calls"] < billed["calls"] or charged["nanos"] < billed["nanos"]):
        yield f"the server billed {billed}, more than the run has charged: {charged}"


def _charged(seen):
    """What the run says of itself, if it has ended in order."""
    if seen.summary and not (seen.route == WORKERS and _was_cut_short(seen)):
        budget = seen.summary["budget"]
        return {"calls": budget["charged_calls"], "nanos": round(budget["charged_usd"] * 10**9)}
    if seen.spending and (usage := seen.spending["usage"])["cost_usd"] is not None:
        return {
            "calls": usage["calls"],
            "nanos": round((usage["cost_usd"] + usage["unconfirmed_usd"]) * 10**9),
        }
    return None


def _was_cut_short(seen):
    """Whether the command may have left before it had copied all that its workers did."""
    return bool(
        {KILL, CTRL_C_TWICE, FULL_DISK} & set(seen.blows) or {CTRL_C, CTRL_C_TWICE} <= set(seen.blows)
    )


def _outages_are_free(clean, starts):
    seen = starts[-1]
    booked = [one for one in seen.attempts if one.ending != "unbilled"]
    for one in booked:
        if _TURNED_AWAY.search(one.message or ""):
            yield f"{one.call[:2]} is booked, though the server turned it away: {one.message}"
    most = {"calls": len(booked), "nanos": sum(one.nanos for one in booked)}
    if (charged := _charged(seen)) and any(charged[name] > most[name] for name in most):
        yield f"the run has charged {charged}, and what was not turned away comes to {most}"


def _an_outage_fails_no_row(clean, starts):
    seen, before = starts[-1], starts[-2] if starts[1:] else None
    if not seen.outage:
        return
    old = before.attempts if before else []
    new, errors = seen.attempts[len(old) :], _errors(seen)
    has_no_answer = not any(one.ending == "answered" for one in new)
    if before and (seen.route == SERVICE or _was_cut_short(seen) or has_no_answer):
        errors -= _errors(before)  # which may just stand, as those of an earlier job do
    if failed := errors.keys() & _rows_in_a_clear_outage(old, new, seen.outage):
        yield f"the outage caught several rows, and made errors of {sorted(failed)}"
    may_be_mistyped = seen.outage.fault == REFUSALS and has_no_answer
    has_given_up = seen.stopped and seen.stopped["code"] in OUTAGE_CODES
    if has_given_up and seen.outage.length < math.inf and not may_be_mistyped:
        yield "a short outage stopped the run"


def _answers(seen):
    return [attempt for attempt in seen.attempts if attempt.ending == "answered"]


def _rows_in_a_clear_outage(old, new, outage):
    """Those that failed on a model once two rows had, or four whose 500s or stalls overlapped answers."""
    alike = (*OUTAGE_CODES, "provider_response_invalid_")
    known = {one.call for one in old if (one.code or "").startswith(alike)}  # perhaps their rows' own fault
    failures = [one for one in new if one.code in OUTAGE_CODES and one.call not in known]
    answers = [one.finished for one in new if one.ending == "answered"]
    is_vague, weights, rows = outage.fault in ("outage of 500", STALLS), {}, set()
    for one in failures:
        overlapped = any(one.started < at < failures[-1].finished for at in answers)
        by_row = weights.setdefault(one.model, {})
        by_row.setdefault(one.call[0], 1 if is_vague and overlapped else 2)
        if sum(by_row.values()) >= 4:
            rows.add(one.call[0])
    return rows


def _errors(seen):
    return Counter(row["id"] for row in seen.stored_rows if row["status"] == "error")


def _answers_are_kept(clean, starts):
    seen, before = starts[-1], starts[-2] if starts[1:] else None
    if before and not set(_answers(before)) <= set(_answers(seen)):
        yield "the journal has lost an answer"
    new, served = seen.attempts[len(before.attempts) if before else 0 :], seen.served
    if seen.route == WORKERS:  # which go on between the starts
        new, served = seen.attempts, [one for start in starts for one in start.served]
    if _was_cut_short(seen) if seen.route == WORKERS else KILL in seen.blows:
        return
    # A good reply may come too late. Stalls are counted too, so that their timeouts cannot cover for a loss.
    sent = sum(one.fault in (None, "missing usage", "stall", STALLS) for one in served)
    kept = sum(one.ending == "answered" or one.code in ("provider_timeout", "cancelled") for one in new)
    if any(WORKER_KILLED in start.blows for start in starts):
        kept += sum(one.ending is None for one in new)
    if kept < sent:
        yield f"{sent} good replies and stalls were served, and the journal accounts for {kept}"


def _nothing_is_asked_twice(clean, starts):
    answered = set()
    for attempt in starts[-1].attempts:
        if attempt.call in answered:
            yield f"{attempt.call[:2]} was attempted again after its answer"
        if attempt.ending == "answered":
            answered.add(attempt.call)
    if starts[1:]:
        # Repeats of one prompt are one question to the server, so it is settled once all have an answer.
        needed = Counter(one.stamp for one in clean.served)
        held = Counter(stamp for one in _answers(starts[-2]) for stamp in set(STAMP.findall(one.reply)))
        for one in starts[-1].served:
            if held[one.stamp] >= needed[one.stamp] > 0:
                yield f"the server was asked {one.stamp} again, though the journal held its answer"
