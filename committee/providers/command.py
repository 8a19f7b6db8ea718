"""A program in the place of a model: the prompt on its stdin, the reply on its stdout."""

import os
import shlex
import shutil
import signal
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import anyio
from anyio.abc import ByteReceiveStream, Process

from committee.calls.allowance import Origin
from committee.calls.errors import InputError
from committee.calls.model import Fault, Remedy, Reply, Request
from committee.calls.text import digest, shortened

_MOST_BYTES = 4 * 2**20
_STDERR_BYTES = 2000

Command = tuple[str, ...]


def parse_command(line: str | Sequence[str]) -> Command:
    """A line is split as a shell would split it, but no shell runs."""
    try:
        words = tuple(shlex.split(line) if isinstance(line, str) else line)
    except ValueError as error:
        raise InputError("invalid_option", f"--judge-command: {error}. Close each quote.") from None
    if not words or "\0" in "".join(words) or not shutil.which(words[0]):
        message = f"--judge-command: {shortened(words[0] if words else '', 80)!r} is not a program."
        raise InputError("command_not_found", f"{message} Give its path, and make it executable.")
    return words


def command_name(command: Command) -> str:
    """Stands for the model's name. The arguments may hold a key, so only their digest shows."""
    return f"command:{Path(command[0]).name}-{digest(command)[:12]}"


async def ask_command(command: Command, request: Request) -> Reply | Fault:
    """The caller sets the deadline. However this ends, the program and its children end too."""
    name, prompt = command_name(command), request.prompt
    if prompt.images:
        message = f"{name} reads only text. Leave the images out, or use a model that takes them."
        return Fault(Remedy.FAIL_CALL, "images_unsupported", message, billed=False)
    try:
        with anyio.CancelScope(shield=True):  # a program that has started must not be lost track of
            process = await anyio.open_process(command, start_new_session=True)
    except OSError as error:
        message = f"Cannot start {name} ({error.strerror}). Check the program."
        return Fault(Remedy.STOP_RUN, "command_not_started", message, billed=False)
    output, errors = bytearray(), bytearray()
    try:
        async with anyio.create_task_group() as group:
            group.start_soon(_feed, process, f"{prompt.system.text}\n\n{prompt.user_text}".lstrip())
            group.start_soon(_keep_end, process.stderr, errors)
            assert process.stdout
            async for chunk in process.stdout:
                output += chunk
                if len(output) > _MOST_BYTES:
                    group.cancel_scope.cancel()
        if len(output) > _MOST_BYTES:
            message = f"{name} printed more than {_MOST_BYTES:,} bytes."
            return Fault(Remedy.FAIL_CALL, "provider_response_limit", message)
        status = await process.wait()
    finally:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        with anyio.CancelScope(shield=True):
            await process.aclose()
    if status:
        said = shortened(errors.decode(errors="replace")[-300:]) or "nothing on stderr"
        return Fault(Remedy.RETRY, "command_failed", f"{name} ended with status {status} ({said}).")
    return Reply(output.decode(errors="replace"), None, Origin("command", "none"))


async def _feed(process: Process, prompt: str) -> None:
    assert process.stdin
    with suppress(OSError, anyio.BrokenResourceError, anyio.ClosedResourceError):  # it need not read it all
        await process.stdin.send(prompt.encode())
        await process.stdin.aclose()


async def _keep_end(stream: ByteReceiveStream | None, kept: bytearray) -> None:
    assert stream
    async for chunk in stream:
        kept[:] = (kept + chunk)[-_STDERR_BYTES:]
