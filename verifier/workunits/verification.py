"""`verify` and `check-binding` from end to end: read, check, and write."""

import json
import os
import platform
import sysconfig
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from committee.calls.errors import InputError
from committee.calls.text import encodable
from verifier.tasks.drafts import drafting
from verifier.tasks.runner import Execute
from verifier.workunits.artifact import check_artifact
from verifier.workunits.binding import bind_result
from verifier.workunits.bundle import Bundle, Inputs, keep_from_worker, load_bundle
from verifier.workunits.conclusion import Occasion, conclude
from verifier.workunits.digests import bytes_digest
from verifier.workunits.documents.manifest import ResultManifest
from verifier.workunits.documents.parsing import document
from verifier.workunits.documents.policy import Plan
from verifier.workunits.documents.result import Evidence, VerificationResult
from verifier.workunits.documents.unit import WorkUnit
from verifier.workunits.files import lies_in, read_json
from verifier.workunits.observations import Observation
from verifier.workunits.patches.protocol import read_patch, rebuild_and_test
from verifier.workunits.patches.record import RECORD_ID, record_of, record_path
from verifier.workunits.patches.repository import hidden_directory, read_sources
from verifier.workunits.patches.runs import Suite, SuiteRun, run_in_sandbox


@dataclass(frozen=True, slots=True)
class Rebuild:
    """The permission to run a patch's code, and the means."""

    repository: Path
    execute: Execute


async def verify(inputs: Inputs, output: Path, rebuild: Rebuild | None = None) -> VerificationResult:
    started_at, began = datetime.now(UTC), time.monotonic()
    _keep_off(_places(inputs), output)
    bundle = load_bundle(inputs)
    rules, beside = bundle.policy.body, record_path(output)
    environment = {"platform": sysconfig.get_platform(), "python": platform.python_version()}

    record = None
    if rebuild:
        if not isinstance(rules, Plan) or not rules.execution:
            advice = "--repository needs this to know which tests to run. Add it, or leave the option out."
            raise InputError("invalid_option", f"{inputs.policy}, field execution: {advice}")
        environment["container_image"] = rules.execution.image
        observations, record = await _rebuild(inputs, output, bundle, rules, rebuild)
    else:
        observations = read_patch(bundle, rules) if isinstance(rules, Plan) else check_artifact(bundle, rules)

    occasion = Occasion(started_at, time.monotonic() - began, datetime.now(UTC), environment)
    result = conclude(bundle, observations, occasion, [_evidence_of(record, beside)] if record else [])
    if record:
        _write(beside, record, mode=0o600)  # it holds the hidden tests
    _write(output, _json_bytes(result.value))
    return result.body


def check_binding(work_unit: Path, result_manifest: Path, result: Path) -> None:
    bind_result(
        document(VerificationResult, read_json(result), result),
        document(ResultManifest, read_json(result_manifest), result_manifest),
        document(WorkUnit, read_json(work_unit), work_unit),
    )


async def _rebuild(
    inputs: Inputs, output: Path, bundle: Bundle, plan: Plan, rebuild: Rebuild
) -> tuple[list[Observation], bytes]:
    execution = plan.execution
    assert execution
    hidden = hidden_directory(inputs.policy, execution)
    keep_from_worker("--repository", rebuild.repository, inputs.candidate_root)
    keep_from_worker("execution.hidden_directory", hidden, inputs.candidate_root)
    if lies_in(inputs.candidate_root, hidden):
        message = f"execution.hidden_directory: {hidden} holds the candidate root. Move them apart."
        raise InputError("inside_candidate_root", message)
    for path in (output, record_path(output)):
        _keep_off({**_places(inputs), "execution.hidden_directory": hidden}, path)
    sources = read_sources(rebuild.repository, plan.binding.source_revision, inputs.policy, execution)
    for path in (output, record_path(output)):
        own = os.path.relpath(os.path.realpath(path), os.path.realpath(rebuild.repository))  # noqa: ASYNC240
        if own in sources.pinned or own.startswith(".git/"):
            raise InputError(
                "unsafe_output", f"--output: {path} would change --repository. Write it elsewhere."
            )
    runs: dict[str, SuiteRun] = {}

    async def run(suite: Suite) -> SuiteRun:
        runs[suite.name] = await run_in_sandbox(rebuild.execute, execution, suite)
        return runs[suite.name]

    observations = await rebuild_and_test(bundle, plan, sources, run)
    return observations, _json_bytes(record_of(bundle, sources, runs))


def _json_bytes(value: object) -> bytes:
    return (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode()


def _write(path: Path, data: bytes, mode: int = 0o666) -> None:
    try:
        with drafting(path, mode) as file:
            file.write(data)
    except OSError as error:
        message = f"{path} cannot be written ({error.strerror}). Give another --output."
        raise InputError("unwritable_output", message) from None


def _evidence_of(record: bytes, path: Path) -> Evidence:
    return Evidence(id=RECORD_ID, type="trace", locator=encodable(path.name), digest=bytes_digest(record))


def _places(inputs: Inputs) -> dict[str, Path]:
    return {
        "--work-unit": inputs.work_unit,
        "--result-manifest": inputs.result_manifest,
        "--candidate-root": inputs.candidate_root,
        "--policy": inputs.policy,
    }


def _keep_off(places: Mapping[str, Path], output: Path) -> None:
    for name, place in places.items():
        if lies_in(output, place):
            raise InputError("unsafe_output", f"--output: {output} would change {name}. Write it elsewhere.")
    if os.path.exists(output) and not os.path.isfile(output):  # noqa: PTH110, PTH113 (these never raise)
        raise InputError("unsafe_output", f"--output: {output} is not a regular file. Name a file.")
