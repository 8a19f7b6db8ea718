"""`python -m tests.compatibility.make_samples NAME [KIND...]` stores a new set of samples.

The product itself makes them, with a scripted judge. In each sample's folder, `sample.json` says how it
was made and what came out. A set is never made again under its name.
"""

import json
import os
import random
import runpy
import shutil
import subprocess
import sys
import tarfile
import tempfile
import threading
from contextlib import chdir, contextmanager, redirect_stdout
from dataclasses import asdict, replace
from io import StringIO
from pathlib import Path
from unittest.mock import patch

import anyio

from tests.campaign.scenarios import SCENARIOS, Rows, Setting
from tests.compatibility.stage import (
    SAMPLES,
    SUFFIX,
    SUMS,
    URL,
    VARIABLES,
    SampleJudge,
    read,
    read_lines,
    sum_line,
)
from tests.support.challenges import Challenge
from tests.support.cluster import Cluster, Postgres, Temporal
from tests.support.command import ROOT, SINGLE, Command, proofs, wait_until
from tests.support.platform import Platform, entry_for
from tests.support.schema_judge import accept
from tests.support.service import ANN, Service

_WIRES = {"grade": "messages", "escalation": "responses"}
_LEFT_OUT = ("record-only escalation", "challenge with escalation", "vote on pairs")


@contextmanager
def _sample(kind, name="only"):
    """Gives the command, in the sample's folder, and what to note in `sample.json`."""
    (folder := Path(kind, name.replace(" ", "-")).absolute()).mkdir(parents=True)
    with chdir(folder), SampleJudge() as judge, Command(judge, Path()) as cli:
        yield cli, (notes := {})
        Path("sample.json").write_text(json.dumps(notes, indent=1))


def _done(cli, words):
    ran = cli(*(words.split() if isinstance(words, str) else words))
    assert ran.code == 0, (words, ran.err)
    return ran


def _batch(cli, notes, words):
    notes["arguments"] = ["batch", *map(str, words), "--out", "run", "--base-url", URL, "--no-report"]
    _done(cli, notes["arguments"])


def runs():
    for name, scenario in SCENARIOS.items():
        if not scenario.needs_docker and name not in _LEFT_OUT:
            setting = Setting(name, _WIRES.get(name, "chat"), streamed=False)
            few = replace(scenario, count=2 if isinstance(scenario, Rows) else 1)
            with _sample("runs", name) as (cli, notes):
                _batch(cli, notes, few.arguments(Path(), setting, None))
    with _sample("runs", "profile and catalog") as (cli, notes):
        shutil.copytree(ROOT / "examples/committee", "committee")
        rows = cli.write("rows.jsonl", proofs(1))
        _batch(cli, notes, [rows, "--model", "compatible:judge", "--profile", "committee/profile.json"])
    with _sample("runs", "criteria") as (cli, notes):
        shutil.copy(ROOT / "examples/support/rubric.md", ".")
        rows = cli.write("rows.jsonl", [{"problem": "Where is my parcel?", "answer": "On its way."}])
        _batch(
            cli, notes, [rows, "--model", "compatible:judge", "--task", "grade", "--criteria", "rubric.md"]
        )


def library():
    with _sample("library") as (_, notes), patch("sys.argv", ["", URL]), redirect_stdout(StringIO()) as out:
        runpy.run_path(shutil.copy(Path(__file__).with_name("program.py"), "."))
        notes["printed"] = json.loads(out.getvalue())


def _reading(cli, words, written=None):
    """A command that reads stored files, with the JSON that it prints or writes."""
    ran = _done(cli, words)
    gave = read(written) if written else json.loads(ran.out)
    return {"arguments": words.split(), "writes": written, "gave": gave}


def documents():
    with _sample("documents", "votes and panel") as (cli, notes):
        draw = random.Random(0)

        def votes(label):
            marks = {"scores": [[draw.randint(3, 7) + 3 * (label == n)] for n in range(2)]}
            return {"compatible:a/correctness": marks}

        cli.write("votes.jsonl", [{"id": n, "label": n % 2, "judges": votes(n % 2)} for n in range(60)])
        _done(cli, "calibrate votes.jsonl --out panel.json")
        notes["readings"] = [_reading(cli, "replay votes.jsonl --panel panel.json")]
    with _sample("documents", "recorded run") as (cli, notes):
        judges = [{"model": f"compatible:{name}"} for name in "ab"]
        cli.write("panel.json", {"version": 1, "votes": "verdict", "judges": judges})
        rows = cli.write("rows.jsonl", [row | {"label": n % 2} for n, row in enumerate(proofs(4))])
        _batch(cli, {}, [rows, "--panel", "panel.json", "--all-votes"])
        notes["readings"] = [_reading(cli, "replay run --panel panel.json")]
    with _sample("documents", "work unit") as (cli, notes):
        shutil.copytree(ROOT / "verifier/workunits/fixtures", ".", dirs_exist_ok=True)
        inputs = "--work-unit work-unit.json --policy policy.json --result-manifest good-manifest.json"
        verify = f"work-unit verify {inputs} --candidate-root good --output result.json"
        reading = _reading(cli, verify, "result.json")
        checks = [{"id": one["id"], "status": one["status"]} for one in reading["gave"]["checks"]]
        notes["readings"] = [reading | {"gave": {"status": reading["gave"]["status"], "checks": checks}}]


def _evaluated(cli, notes, example, edits=None):
    cli.server.respond = accept
    reviewed = Challenge(cli, example, edits).ready().through("review-initial")
    _done(cli, reviewed.arguments("finalize", "--results", "results.json", "--no-report"))
    notes["readings"] = [_reading(cli, "status dossier.json --json")]
    notes["readings"] += [_reading(cli, "export-results --dossier dossier.json --out own.json", "own.json")]
    return Path("own.json").read_text()


def dossiers():
    with _sample("dossiers", "scored") as (cli, notes):
        bundle = _evaluated(cli, notes, "scored-proof")
        cli.write("entry.json", entry_for("old", bundle) | {"version": 1})
        notes["readings"].append(_reading(cli, "inspect-results --discovery entry.json"))
    with _sample("dossiers", "with prior results") as (cli, notes), Platform() as platform:
        platform.results["old"] = bundle
        with patch.dict(os.environ, platform.variables(Path())):
            _evaluated(cli, notes, "scored-proof", {"manifest.prior_results": [{"submission_id": "old"}]})
        Path("authority.pem").unlink()


def service():
    with _sample("service") as (cli, notes):
        cli.write("tokens.json", {"ann": {"token": ANN, "max_calls": 100}})
        flags = f"--model compatible:judge --base-url {URL} --journal data --tokens tokens.json".split()
        with Service(Path(), *flags) as served:
            job = served.submit(proofs(2), ANN, "first").json()["id"]
            notes |= {"flags": flags, "token": ANN, "rows": proofs(2), "results": served.results(job, ANN)}
            notes |= {"job": served.job(job, ANN), "usage": served("GET", "/v1/usage", ANN).json()}
        Path("service.log").unlink()


def _finished_in_a_copy(cli, arguments):
    """The results that the unfinished run will come to. The run itself stays as it is."""
    shutil.copytree("run", "unfinished")
    _done(cli, arguments)
    results = read_lines("run/results.jsonl")
    shutil.rmtree("run")
    Path("unfinished").rename("run")
    return results


def provider_batches():
    """A command that was killed while its batch was with the provider."""
    for provider in ("openai", "anthropic"):
        with _sample("provider_batches", provider) as (cli, notes):
            flags = (*SINGLE, "--provider-batch", "--price", "judge=10,40", "--no-report")
            notes["arguments"] = cli.arguments(proofs(2), *flags, model=f"{provider}:judge")
            cli.server.is_held = True
            with cli.spawn(*notes["arguments"]) as command:
                wait_until(lambda: any(made.polls > 1 for made in cli.server.batches.values()))
                command.kill()
            cli.server.is_held = False
            notes["batches"] = [asdict(made) for made in cli.server.batches.values()]
            notes["results"] = _finished_in_a_copy(cli, notes["arguments"])


def workers():
    """A command that was killed before any answer came, so that only PostgreSQL has them."""
    with (
        _sample("workers") as (cli, notes),
        Postgres() as postgres,
        Temporal() as temporal,
        Cluster(postgres, temporal, URL, Path()) as cluster,
    ):
        killed, answer = threading.Event(), cli.server.respond

        async def once_it_is_killed(asked):
            await anyio.to_thread.run_sync(killed.wait)
            return answer(asked)

        cli.server.respond = once_it_is_killed
        cluster.start("judge")
        notes["arguments"] = cli.arguments(proofs(2), *SINGLE, "--no-report")
        with cli.spawn(*notes["arguments"], *cluster.flags) as command:
            wait_until(lambda: len(cli.server.requests) == 2)
            command.kill()
        killed.set()
        answered = "SELECT count(*) FROM llmv.attempts WHERE NOT is_open"
        wait_until(lambda: cluster.ask(answered) == [(2,)])
        dump = ["pg_dump", "--inserts", "--file", "dump.sql", postgres.url(cluster.database)]
        subprocess.run(dump, check=True)
        notes["results"] = _finished_in_a_copy(cli, [*notes["arguments"], *cluster.flags])
        Path("workers.log").unlink()


KINDS = {
    kind.__name__: kind for kind in (runs, library, documents, dossiers, service, provider_batches, workers)
}


def _check_portable(folder):
    for path in filter(Path.is_file, folder.rglob("*")):
        for local in (folder, ROOT, sys.prefix):
            assert os.fsencode(local) not in path.read_bytes(), f"{path} holds the path {local}"


def main(name, *kinds):
    if (archive := SAMPLES / f"{name}{SUFFIX}").exists():
        sys.exit(f"{archive.name} is stored already, and stays as it is. Give the new set another name.")
    os.environ.update(VARIABLES)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for kind in kinds or KINDS:
            KINDS[kind]()
        _check_portable(Path(folder))
        with tarfile.open(archive, "x:xz") as packed:
            for path in sorted(filter(Path.is_file, Path().rglob("*"))):
                packed.add(
                    path, filter=lambda entry: entry.replace(uid=0, gid=0, uname="", gname="", deep=False)
                )
    with SUMS.open("a") as sums:
        print(sum_line(archive), file=sums)


if __name__ == "__main__":
    main(*sys.argv[1:])
