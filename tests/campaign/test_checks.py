"""The campaign's checks must be able to fail: each is shown a real run that has been doctored."""

from copy import deepcopy

import pytest

from tests.campaign import checks
from tests.campaign.plans import CTRL_C, SERVICE, Outage, Plan, Start
from tests.campaign.scenarios import Setting

pytestmark = pytest.mark.xdist_group("doctored runs")
VOTES = Setting("vote on proofs", "chat", streamed=False)


@pytest.fixture(scope="module")
def played(campaign):
    """The first start leaves rows of each status."""
    first = Start(cap=1, replies={0: "refusal", 1: "refusal"}, budget={"calls": 0.7, "nanos": 2})
    starts, problems = campaign.play(Plan(VOTES, (first,)))
    assert (problems, {row["status"] for row in starts[0].rows}) == ([], {"ok", "error", "pending"})
    return campaign.clean_run(VOTES), starts


def row(rows, status):
    return next(one for one in rows if one["status"] == status)


def ok_result(seen):
    return row(seen.rows, "ok")["result"]


def flip(result, *, with_a_lost_ballot=False):
    result["valid"] = not result["valid"]
    result["panel"]["votes"][0]["error"] = "provider_timeout" if with_a_lost_ballot else None


def answer(seen):
    return next(attempt for attempt in seen.attempts if attempt.ending == "answered")


def interrupt(seen):
    seen.blows.append(CTRL_C)
    seen.summary["stopped"]["code"] = "interrupted"


def in_an_outage(seen):
    seen.outage = Outage("outage of 503", 0)
    failed = row(seen.stored_rows, "error")["id"]
    in_order = sorted(seen.attempts, key=lambda one: one.call[0] == failed)  # so that it was not alone
    seen.attempts = [one._replace(code="provider_server_error") for one in in_order]


def stopped_by_an_outage(seen):
    seen.outage, seen.summary["stopped"]["code"] = Outage("outage of 503", 0), "provider_server_error"


def book_a_502(seen):
    seen.attempts.append(seen.attempts[0]._replace(message="It answered HTTP 502."))


def served(seen, status=0, **changes):
    """As if it had been the service's job."""
    job = {"state": "stopped", **{name: seen.summary[name] for name in ("counts", "rows", "stopped")}}
    seen.route, seen.status, seen.job = SERVICE, status, job | changes


@pytest.mark.parametrize(("doctor", "said"), [
    (in_an_outage, "and made errors of"),
    (stopped_by_an_outage, "a short outage stopped the run"),
    (book_a_502, "though the server turned it away"),
    (lambda seen: seen.summary["budget"].update(charged_calls=1000), "what was not turned away comes to"),
    (lambda seen: served(seen, counts={"ok": 6}), "job disagrees with the rows: counts"),
    (lambda seen: served(seen, state="finished"), "job disagrees with the rows: state"),
    (lambda seen: served(seen, stopped=None), "job disagrees with the rows: reason"),
    (lambda seen: served(seen, status=1), "exit status is 1"),
    (lambda seen: vars(seen).update(route=SERVICE), "the job did not end"),
    (lambda seen: flip(ok_result(seen)), "in results.jsonl is"),
    (lambda seen: flip(ok_result(seen), with_a_lost_ballot=True), "in results.jsonl is"),
    (lambda seen: flip(row(seen.stored_rows, "ok")["result"]), "in the journal is"),
    (lambda seen: ok_result(seen).update(reason="Another's."), "in results.jsonl is"),
    (lambda seen: row(seen.rows, "error").update(result=ok_result(seen)), "has a result"),
    (lambda seen: row(seen.rows, "pending").update(result=ok_result(seen)), "has a result"),
    (lambda seen: row(seen.rows, "error").update(error=None), "with the error None"),
    (lambda seen: seen.rows.reverse(), "in order"),
    (lambda seen: seen.scores.update({row(seen.rows, "error")["id"]: {}}), "score file"),
    (lambda seen: seen.summary["counts"].update(error=0), "disagrees with the rows: counts"),
    (lambda seen: seen.summary.update(errors={}), "disagrees with the rows: errors"),
    (lambda seen: seen.summary.update(stopped=None), "reason for pending rows"),
    (lambda seen: vars(seen).update(summary=None), "no summary"),
    (lambda seen: vars(seen).update(status=0), "exit status is 0"),
    (lambda seen: vars(seen).update(status=130), "exit status is 130"),
    (interrupt, "exit status is 2"),
    (lambda seen: vars(seen).update(blows=[CTRL_C], blows_in_a_call=[CTRL_C]), "exit status is 2"),
    (lambda seen: vars(seen).update(output="Traceback (most recent call last):"), "traceback"),
    (lambda seen: seen.served.append(seen.served[0]), "budget is passed"),
    (lambda seen: seen.limits.update(nanos=sum(one.nanos for one in seen.served) - 1), "budget is passed"),
    (lambda seen: seen.summary["budget"].update(charged_usd=0.01), "more than the run has charged"),
    (lambda seen: seen.attempts.remove(answer(seen)), "good replies and stalls were served"),
    (lambda seen: seen.attempts.append(answer(seen)), "attempted again"),
])  # fmt: skip
def test_a_doctored_start_is_caught(played, doctor, said):
    clean, (first, _) = deepcopy(played)

    doctor(first)

    assert said in "\n".join(checks.after_a_start(clean, [first]))


@pytest.mark.parametrize(("doctor", "said"), [
    (lambda first, last: last.served.append(first.served[2]), "though the journal held its answer"),
    (lambda first, last: last.attempts.remove(answer(first)), "has lost an answer"),
    (lambda _, last: last.summary.update(verdicts={}), "disagrees with the rows: verdicts"),
    (lambda _, last: last.rows[0].update(status="pending", result=None), "did not make every row ok"),
    (lambda _, last: last.files.add(".spare"), "files differ"),
])  # fmt: skip
def test_a_doctored_resume_is_caught(played, doctor, said):
    clean, starts = deepcopy(played)

    doctor(*starts)

    problems = checks.after_a_start(clean, starts) + checks.after_the_last(clean, starts[-1], (0, ""))
    assert said in "\n".join(problems)


def test_a_failed_audit_is_caught(played):
    clean, starts = played

    assert checks.after_the_last(clean, starts[-1], (2, "r0 differs")) == ["audit failed: r0 differs"]
