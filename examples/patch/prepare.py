"""Sets up both sides of a patch's verification: `python prepare.py PATCH FOLDER`.

The verifier's side is a git repository, hidden tests and a plan. The worker's is a patch and a manifest.
"""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def canonical_digest(document):
    return digest(json.dumps(document, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode())


def commit(repository):
    settings = ("user.name=Example", "user.email=example@example.invalid", "commit.gpgsign=false")
    git = ["git", "-C", repository, *(word for setting in settings for word in ("-c", setting))]
    for words in (["init"], ["add", "."], ["commit", "-m", "Add averages"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


def plan_for(unit, revision):
    return {
        "schema_version": "0.4",
        "id": "example/median/plan",
        "binding": {
            "work_unit_id": unit["id"],
            "work_unit_version": unit["version"],
            "work_unit_digest": canonical_digest(unit),
            "source_revision": revision,
        },
        "candidate_artifact_id": "patch",
        "required_validator_ids": [],
        "backend": {
            "type": "unified_diff",
            "max_candidate_bytes": 100_000,
            "max_log_bytes": 100_000,
            "required_log_types": [],
        },
        "execution": {
            "test_paths": ["tests/"],
            "regression_tests": ["tests/test_*.py"],
            "hidden_directory": "hidden",
            "hidden_tests": ["tests/test_*.py"],
            "hidden_test_count": 2,
            "limits": {"run_seconds": 10},
        },
    }


def manifest_for(unit, revision, patch):
    return {
        "schema_version": "0.1",
        "id": "example/median/attempt-1",
        "work_unit_id": unit["id"],
        "work_unit_version": unit["version"],
        "attempt": 1,
        "worker": {"id": "example-worker", "type": "agent", "adapter": "example"},
        "status": "succeeded",
        "started_at": "2026-01-01T12:00:00Z",
        "finished_at": "2026-01-01T12:01:00Z",
        "produced_artifacts": [
            {"id": "patch", "type": "patch", "locator": "fix.diff", "digest": digest(patch)}
        ],
        "logs": [],
        "metrics": {},
        "resources": {"wall_seconds": 60},
        "self_report": {"summary": "Fixed the median.", "claims": ["All tests pass."]},
        "provenance": {
            "work_unit_digest": canonical_digest(unit),
            "source_revision": revision,
            "environment": {},
        },
        "verification_request": {
            "expected_validator_ids": [validator["id"] for validator in unit["validators"]],
            "evidence_artifact_ids": ["patch"],
        },
    }


def prepare(patch, folder):
    (folder / "candidate").mkdir(parents=True)
    (folder / "candidate/fix.diff").write_bytes(patch)
    for name in ("repository", "hidden"):
        shutil.copytree(HERE / name, folder / name)
    unit, revision = json.loads((HERE / "work-unit.json").read_text()), commit(folder / "repository")
    for name, document in (
        ("work-unit", unit),
        ("plan", plan_for(unit, revision)),
        ("manifest", manifest_for(unit, revision, patch)),
    ):
        (folder / f"{name}.json").write_text(json.dumps(document, indent=2) + "\n")


if __name__ == "__main__":
    if len(sys.argv) != 3 or Path(sys.argv[2]).exists():
        sys.exit("Give a patch, and a folder that does not exist yet.")
    prepare(Path(sys.argv[1]).read_bytes(), Path(sys.argv[2]))
