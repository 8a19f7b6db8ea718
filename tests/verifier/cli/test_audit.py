"""Every verdict can be derived again from the journal alone."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support.command import ROOT, SINGLE, proofs


def test_verdicts_follow_from_the_journal_after_every_prompt_file_has_changed(cli, server, tmp_path):
    cli.write("team/units.md", "Check the units.")
    persona = {"id": "local:units-v1", "instructions_path": "units.md"}
    cli.write("team/catalog.json", {"version": 1, "personas": [persona], "profiles": []})
    added = [{"id": "units", "persona": "local:units-v1", "stage": "review"}]
    profile = {"profile": "builtin:proof-committee-v1", "catalogs": ["catalog.json"], "add_members": added}
    arguments = cli.arguments(proofs(6), "--profile", cli.write("team/profile.json", profile))
    assert cli(*arguments).code == 0
    asked = len(server.requests)

    # A copy of the packages in the working directory is the one that `python -m` imports.
    for package in ("committee", "verifier"):
        for prompt in shutil.copytree(ROOT / package, tmp_path / package).rglob("*.md"):
            prompt.write_text(f"A new first line.\n{prompt.read_text()}")

    def changed(*words):
        return subprocess.run([sys.executable, "-m", "verifier", *words], capture_output=True, text=True)

    assert "0 reused, 26 voided" in changed(*arguments, "--dry-run").stdout
    (tmp_path / "alone").mkdir()
    shutil.move(tmp_path / "run/journal.sqlite", tmp_path / "alone")
    for name in ("team", "run"):
        shutil.rmtree(tmp_path / name)
    (tmp_path / "rows.jsonl").unlink()

    audited = changed("audit", "alone")

    assert (audited.returncode, len(server.requests)) == (0, asked)
    assert audited.stdout.startswith("6 verdicts follow")


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE rows SET result = replace(result, 'false', 'true') WHERE id = 'p1'",
        "UPDATE attempts SET reply = replace(reply, 'It does not hold', 'Hm') WHERE row_id = 'p1'",
        "DELETE FROM attempts WHERE row_id = 'p1'",
    ],
)
def test_a_result_that_does_not_follow_is_named(cli, tmp_path, edit):
    cli.batch(proofs(3), *SINGLE)
    with closing(sqlite3.connect(tmp_path / "run/journal.sqlite")) as db, db:
        db.execute(edit)

    ran = cli("audit", "run")

    assert ran.code == 2
    assert ran.err.endswith("do not follow: p1\n")
