import sqlite3
from contextlib import closing

import pytest

from committee.calls.errors import InputError, RunStopped
from committee.calls.model import Request
from committee.calls.money import Tokens
from committee.calls.usage import Outcome, Tally
from committee.journal.interface import Attempt
from committee.journal.reader import read_journal
from committee.journal.sqlite import SqliteJournal
from tests.support.simulation import call


def attempt(name):
    asked = call(name)
    request = Request(asked.judge, asked.prompt, asked.schema, 10)
    return Attempt("row", name, "key", "a", request, Tokens(5, 10), 1000, (), 0.0)


async def test_writes_survive_unawaited_and_only_a_valid_reply_is_served(tmp_path):
    outcomes = {
        "answered": Outcome("answered", '"yes"', Tokens(3, 2, 1), 70),
        "no usage": Outcome("answered", '"no"'),
        "invalid": Outcome("invalid", "{", Tokens(3, 1), 40, "reply_not_json", "Send JSON."),
        "failed": Outcome("failed", code="provider_timeout"),
        "refused": Outcome("unbilled", code="provider_rate_limited"),
    }
    journal, in_memory = SqliteJournal(tmp_path), Tally()
    for name, outcome in outcomes.items():
        journal.reserve(made := attempt(name))
        journal.settle(made, outcome, 1.0)
        in_memory.count(outcome, 1000)
    journal.reserve(attempt("killed"))
    in_memory.count(Outcome("failed"), 1000)
    journal.remember("row", "intake", "key", "[1]")
    await journal.aclose()

    with read_journal(tmp_path) as reader:
        history = reader.history("row")

    assert history.replies == {("answered", "key"): '"yes"', ("no usage", "key"): '"no"'}
    assert history.broken_rules == {("invalid", "key"): "Send JSON."}
    assert history.facts == {("intake", "key"): "[1]"}
    assert history.spent == in_memory
    assert (in_memory.calls, in_memory.confirmed, in_memory.unconfirmed) == (5, 110, 3000)


async def test_a_write_that_fails_takes_no_answer_with_it_and_stops_new_calls(tmp_path):
    journal = SqliteJournal(tmp_path)
    await journal.reserve(paid := attempt("paid"))

    failing = journal.run(lambda writer: writer.db.execute("INSERT INTO nowhere VALUES (1)"))
    await journal.settle(paid, Outcome("answered", "1"), 1.0)

    for refused in (failing, journal.reserve(attempt("next"))):
        with pytest.raises(RunStopped, match="journal_write_failed"):
            await refused
    assert (await journal.history("row")).replies == {("paid", "key"): "1"}
    await journal.aclose()


@pytest.mark.parametrize(
    ("statement", "code"),
    [
        ("PRAGMA user_version = 99", "journal_too_new"),
        ("PRAGMA application_id = 1", "journal_unreadable"),
        (None, "journal_unreadable"),
    ],
)
async def test_a_file_that_this_release_cannot_read_is_left_as_it_is(tmp_path, statement, code):
    await SqliteJournal(tmp_path).aclose()
    path = tmp_path / "journal.sqlite"
    if statement:
        with closing(sqlite3.connect(path)) as db:
            db.execute(statement)
    else:
        path.write_text("Somebody's notes. " * 100)
    before = path.read_bytes()

    with pytest.raises(InputError, match=code):
        SqliteJournal(tmp_path)

    assert path.read_bytes() == before
