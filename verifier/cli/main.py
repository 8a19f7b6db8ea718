"""The commands and their options. What does the work is imported late, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from committee.calls.errors import InputError, VerifierError
from verifier.cli.terminal import say, warn

app = typer.Typer(
    help="Verify proofs with committees of model judges.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
judges_app = typer.Typer(invoke_without_command=True)
app.add_typer(judges_app, name="judges")


def _option(panel: str, text: str, metavar: str | None = None, *names: str) -> object:
    return Option(*names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


@app.command()
def batch(
    input_file: Annotated[Path, Argument(metavar="INPUT", help="Rows in JSONL, JSON or CSV.")],
    out: Annotated[Path, Option(metavar="DIR", help="The run directory, for the journal and the results.")],
    task: Annotated[str, Option(metavar="NAME", help="What to do with each row.")] = "review",
    model: Annotated[
        str | None, _option("Judges", "The judges' model, or set LLMV_MODEL.", "PROVIDER:NAME")
    ] = None,
    base_url: Annotated[
        str | None, _option("Judges", "The provider's address, or set LLMV_BASE_URL.", "URL")
    ] = None,
    endpoint: Annotated[
        list[str] | None, _option("Judges", "Add a provider, or set one's address.", "NAME=URL")
    ] = None,
    profile: Annotated[
        str | None, _option("Judges", "The committee (proof-committee-v1).", "REF|FILE")
    ] = None,
    rules: Annotated[Path | None, _option("Judges", "Your own standard of acceptance.", "FILE")] = None,
    timeout: Annotated[float | None, _option("Calls", "Seconds for one attempt (900).", "SECONDS")] = None,
    max_attempts: Annotated[int | None, _option("Calls", "Attempts for one call (3).", "N")] = None,
    max_output_tokens: Annotated[
        int | None, _option("Calls", "For one reply, with reasoning (8192).", "N")
    ] = None,
    reasoning_effort: Annotated[str | None, _option("Calls", "From none to max.", "EFFORT")] = None,
    temperature: Annotated[float | None, _option("Calls", "Left to the provider unless given.", "X")] = None,
    context_tokens: Annotated[
        int | None, _option("Calls", "The window, if the server does not say.", "N")
    ] = None,
    max_concurrent_calls: Annotated[
        int | None, _option("Limits", "Calls in flight at once (32).", "N")
    ] = None,
    max_cost: Annotated[
        float | None, _option("Limits", "A ceiling on all that DIR ever spends.", "USD")
    ] = None,
    max_calls: Annotated[
        int | None, _option("Limits", "A ceiling on all calls ever made for DIR.", "N")
    ] = None,
    price: Annotated[list[str] | None, _option("Limits", "USD per million tokens.", "MODEL=IN,OUT")] = None,
    field: Annotated[
        list[str] | None, _option("Input", "Take a field from this column.", "NAME=COLUMN")
    ] = None,
    join: Annotated[
        Path | None, _option("Input", "Add the columns of this file to each row.", "FILE")
    ] = None,
    on: Annotated[str | None, _option("Input", "The column that both files share.", "COLUMN")] = None,
    limit: Annotated[int | None, _option("Input", "Only the first N rows.", "N")] = None,
    sample: Annotated[int | None, _option("Input", "Only N rows, drawn the same way each time.", "N")] = None,
    dry_run: Annotated[bool, _option("Run", "Show what would be sent and spent.", None, "--dry-run")] = False,
    reuse: Annotated[Path | None, _option("Run", "Take answers from an earlier run.", "DIR")] = None,
    by: Annotated[str | None, _option("Run", "Split the summary by this column.", "COLUMN")] = None,
    no_report: Annotated[
        bool, _option("Run", "Accepted; no HTML report is written.", None, "--no-report")
    ] = False,
    verbose: Annotated[bool, _option("Run", "Log every attempt.", None, "--verbose")] = False,
    log_json: Annotated[bool, _option("Run", "Write logs as JSON lines.", None, "--log-json")] = False,
) -> None:
    """Judge every row of a file. The same command again resumes."""
    from verifier.batch.reading.staging import InputOptions
    from verifier.cli.batch import RunOptions, run_batch
    from verifier.cli.logs import configure_logs

    configure_logs(verbose=verbose, as_json=log_json)
    options = {
        "journal": out,
        "model": model,
        "base_url": base_url,
        "endpoints": _pairs("--endpoint NAME=URL", endpoint),
        "profile": profile,
        "rules": rules,
        "timeout": timeout,
        "max_attempts": max_attempts,
        "max_output_tokens": max_output_tokens,
        "reasoning_effort": reasoning_effort and reasoning_effort.lower(),
        "temperature": temperature,
        "context_tokens": context_tokens,
        "max_concurrent_calls": max_concurrent_calls,
        "max_cost": max_cost,
        "max_calls": max_calls,
        "prices": {
            name: _rates(name, rates) for name, rates in _pairs("--price MODEL=IN,OUT", price).items()
        },
    }
    rows = InputOptions(input_file, _pairs("--field NAME=COLUMN", field), join, on, limit, sample)
    given = {name: value for name, value in options.items() if value is not None}
    raise typer.Exit(run_batch(given, rows, RunOptions(task, out, dry_run, reuse, by)))


@app.command()
def audit(directory: Annotated[Path, Argument(metavar="DIR", help="A run directory.")]) -> None:
    """Derive every verdict again from the journal alone, with no server."""
    import anyio

    from verifier.batch.audit import audit as derive_again
    from verifier.review.task import ReviewTask

    found = anyio.run(derive_again, directory, ReviewTask.from_setup)
    say(f"{found.confirmed:,} verdicts follow from stored replies; {found.without_verdict:,} rows have none.")
    if found.differing:
        raise VerifierError(
            "audit_failed", f"These rows' results do not follow: {', '.join(found.differing)}"
        )


@judges_app.callback()
def judges(context: typer.Context) -> None:
    """List the built-in personas and profiles, as one line of JSON."""
    from committee.calls.text import canonical_json
    from committee.review.catalogs import builtin_listing

    if context.invoked_subcommand is None:
        say(canonical_json(builtin_listing()))


@judges_app.command()
def show(ref: Annotated[str, Argument(metavar="REF", help="Such as builtin:proof-reviewer-v1.")]) -> None:
    """Print a built-in persona, or a profile as a file for --profile, to copy and change."""
    import json

    from committee.calls.shapes import located
    from committee.review.catalogs import ESCALATION_PROFILE, builtin_definitions, default_wrapper, full_ref

    builtin, ref = builtin_definitions(), full_ref(ref)
    if ref == ESCALATION_PROFILE:
        say(json.dumps(default_wrapper(), indent=2))
    elif profile := builtin.profiles.get(ref):
        say(profile.model_dump_json(indent=2, exclude={"id"}, exclude_unset=True))
    else:
        with located("judges show"):
            say(builtin.persona(ref))


def _pairs(form: str, values: list[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for value in values or ():
        name, equals, rest = (part.strip() for part in value.partition("="))
        if not name or not equals or name in pairs:
            raise InputError("invalid_option", f"Write {form}, once for each name.")
        pairs[name] = rest
    return pairs


def _rates(model: str, text: str) -> tuple[float, float]:
    try:
        input_rate, output_rate = map(float, text.split(","))
    except ValueError:
        message = (
            f"--price {model}={text}: give two numbers in USD per million tokens, as in {model}=1.25,10."
        )
        raise InputError("invalid_option", message) from None
    return input_rate, output_rate


def main() -> None:
    try:
        app(prog_name="llm-verifier")
    except VerifierError as error:
        warn(f"error: {error}")
        sys.exit(2)
