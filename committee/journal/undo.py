"""Putting a batch's rows back as they were before a start that came to nothing."""

from dataclasses import dataclass
from typing import Self

from committee.journal.writer import Writer

_SAVE = (
    "CREATE TEMP TABLE listing_before AS SELECT * FROM listing",
    """CREATE TEMP TABLE finished_before AS
       SELECT id FROM listing JOIN rows ON id = row_id WHERE result IS NOT NULL""",
    """CREATE TEMP TABLE unanswered_before AS
       SELECT number FROM attempts WHERE coalesce(ending, '') NOT IN ('answered', 'reused')""",
    "CREATE TEMP TABLE rows_before AS SELECT * FROM rows WHERE false",
    "CREATE UNIQUE INDEX rows_before_by_id ON rows_before (id)",
    # Only the rows that change are copied, which on a plain resume is next to none.
    """CREATE TEMP TRIGGER save_row BEFORE UPDATE ON main.rows
       WHEN NOT EXISTS (SELECT 1 FROM rows_before WHERE id = old.id)
       BEGIN INSERT INTO rows_before SELECT * FROM rows WHERE id = old.id; END""",
)
_RESTORE = (
    "DROP TRIGGER save_row",
    "INSERT OR REPLACE INTO rows SELECT * FROM rows_before",
    "DELETE FROM listing",
    "INSERT INTO listing SELECT * FROM listing_before",
)
_LAST_ATTEMPT = "SELECT coalesce(max(number), 0) FROM attempts"
# A provider's batch, or a worker, may answer an attempt of an earlier start.
_ANSWERED_SINCE = """SELECT DISTINCT status FROM attempts JOIN rows ON id = row_id
                     WHERE ending = 'answered' AND (number > ? OR number IN unanswered_before)"""
_ASKED_SINCE = "SELECT 1 FROM attempts WHERE number > ? AND ending IS NOT 'reused'"
_LOST = """SELECT 1 FROM finished_before
           WHERE id NOT IN (SELECT id FROM listing JOIN rows ON id = row_id WHERE result IS NOT NULL)"""
_STATUSES = "SELECT DISTINCT status FROM listing JOIN rows ON id = row_id"


@dataclass(frozen=True, slots=True)
class Undo:
    """It lasts as long as the journal is open."""

    last_attempt: int

    @classmethod
    def begin(cls, writer: Writer) -> Self:
        for statement in _SAVE:
            writer.db.execute(statement)
        return cls(*writer.db.execute(_LAST_ATTEMPT).fetchone())

    def is_due(self, writer: Writer) -> bool:
        """Whether this start judged no row, and failed where an earlier one had results.

        A start that needs no call is no failure: it may drop a row, or refuse one for its own content.
        """
        if not writer.db.execute(_LOST).fetchone():
            return False
        if any(status != "pending" for (status,) in writer.db.execute(_ANSWERED_SINCE, (self.last_attempt,))):
            return False
        statuses = {status for (status,) in writer.db.execute(_STATUSES)}
        has_asked = writer.db.execute(_ASKED_SINCE, (self.last_attempt,)).fetchone() is not None
        return has_asked or "pending" in statuses or "ok" not in statuses

    def restore(self, writer: Writer) -> None:
        for statement in _RESTORE:
            writer.db.execute(statement)
