"""Reaching the Docker engine, with its many ways of failing sorted into one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import anyio
from aiodocker import Docker, DockerError

from sandbox.job import SandboxError

# aiodocker asserts that a stream is still connected.
FAILURES = (DockerError, aiohttp.ClientError, OSError, ValueError, LookupError, AssertionError)
START_ADVICE = "Start Docker, or set DOCKER_HOST to its socket. Submitted code is never run without it."


def connect() -> Docker:
    """In the order of the `docker` program: DOCKER_HOST, the context, then the usual sockets."""
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    rootless = [Path(runtime, name) for name in ("docker.sock", "podman/podman.sock")] if runtime else []
    try:
        try:
            return Docker(os.environ.get("DOCKER_HOST") or None)
        except AssertionError:  # aiodocker's way to say that it found no socket
            if found := next((path for path in rootless if path.is_socket()), None):
                return Docker(f"unix://{found}")
            raise ValueError("no socket was found") from None
    except (*FAILURES, ImportError) as error:
        raise SandboxError("docker_unavailable", f"No Docker engine ({error}). {START_ADVICE}") from None


@contextmanager
def step(code: str, what: str, advice: str, *, seconds: float, late: str | None = None) -> Iterator[None]:
    """One request to the engine, which has no timeouts of its own. `late` is the code for a timeout."""
    try:
        with anyio.fail_after(seconds):
            yield
    except TimeoutError:
        message = f"Docker did not {what} within {seconds:g} s. Check that the engine is healthy."
        raise SandboxError(late or code, message) from None
    except FAILURES as error:
        reason = " ".join(str(getattr(error, "message", error)).split())[:400]
        raise SandboxError(code, f"Docker could not {what} ({reason}). {advice}") from None
