"""The work that is measured: rows of 4 reviewers, a defender and an adjudicator, with prompts near 4.3 KB.

The peers' environments import this, so it uses the standard library alone.
"""

import json
import math
import random
import re
from dataclasses import dataclass, replace
from pathlib import Path

PROFILE = "builtin:math-committee-v1"
CALLS_A_ROW = 6
MARK = "ROW<{}>"


@dataclass(frozen=True)
class Job:
    url: str
    folder: str  # of the inputs
    out: str  # for whatever the contender keeps
    rows: int
    cap: int
    warms_up: bool = False
    resumes: bool = False  # it may be killed, and begun again
    writes_report: bool = False

    @property
    def rows_file(self):
        return Path(self.folder, f"rows-{self.rows}.jsonl")

    def bodies(self):
        """The requests that we make for the first row, so that the others send the same."""
        return json.loads(Path(self.folder, "bodies.json").read_text())

    def of_one_row(self, out):
        return replace(self, out=out, rows=1)


def write_rows(path, count):
    with path.open("w") as file:
        for number in range(count):
            proof = (
                f"{MARK.format(number)} "
                + "Then x + y is even, so the claim holds for n + 1.\n" * 10
                + "FLAW"
            )
            file.write(
                json.dumps({"id": number, "problem": "Show that the sum is even.", "proof": proof}) + "\n"
            )


def messages_of(body, number):
    """Those of a request about the first row, made to be about another."""
    system, user = body["messages"]
    return [system, {**user, "content": user["content"].replace(MARK.format(0), MARK.format(number))}]


def call_of(asked):
    """The row and the member that a request is for."""
    return re.search(r"ROW<(\d+)>", asked.user)[1], asked.role


def latency(asked, member=None):
    """Log-normal with a median of 200 ms and a sigma of 0.8, seeded by the row and the member."""
    row, role = call_of(asked)
    return random.Random(row + (member or role)).lognormvariate(math.log(0.2), 0.8)
