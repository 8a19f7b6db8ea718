"""Progress on stderr: a bar on a terminal, and a line now and then in a log."""

import logging
import sys
from datetime import timedelta

import anyio

from committee.calls.money import NANO
from verifier.batch.job import BatchJob
from verifier.cli.terminal import inert
from verifier.report.figures import counted

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 20


async def show_progress(job: BatchJob) -> None:
    """Runs until it is cancelled."""
    began, done_before = anyio.current_time(), job.done

    def status() -> str:
        return _status(job, job.done - done_before, anyio.current_time() - began)

    if not sys.stderr.isatty():
        await anyio.sleep(1)
        while True:
            log.info("%s", status())
            await anyio.sleep(_SECONDS_BETWEEN_LINES)

    from rich.console import Console, Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.text import Text

    with Live(console=Console(stderr=True), auto_refresh=False, transient=True) as live:
        while True:
            live.update(Group(ProgressBar(job.total, job.done), Text("\n" + inert(status()))), refresh=True)
            await anyio.sleep(0.25)


def _status(job: BatchJob, done_now: int, seconds: float) -> str:
    engine = job.engine
    spent = counted(engine.spent.calls, "call")
    if all(model.dearest for model in engine.models.values()):
        held = (
            f" (and ${engine.spent.unconfirmed / NANO:,.2f} unconfirmed)" if engine.spent.unconfirmed else ""
        )
        spent = f"${engine.spent.confirmed / NANO:,.2f}{held} for {spent}"
    left = timedelta(seconds=round((job.total - job.done) * seconds / done_now)) if done_now else "?"
    failed = f" ({job.failed:,} failed)" if job.failed else ""
    return (
        f"{job.done:,}/{job.total:,} rows{failed} | {engine.scheduler.host.in_flight} in flight | {spent} | "
        f"{left} left | pace set by {engine.scheduler.bottleneck()}"
    )
