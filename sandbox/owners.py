"""Who made a container or a directory, and whether they are still there to remove it."""

import hashlib
import os
import socket
from collections.abc import Mapping
from pathlib import Path

OWNER_LABEL = "llm-verifier.owner"
DEADLINE_LABEL = "llm-verifier.deadline"


def owner_name(pid: int) -> str:
    return f"{_process_table()}-{pid}-{_birth(pid)}"


def is_dead(owner: str) -> bool:
    """False when in doubt: of a process on another host, or in another container, we know nothing."""
    table, _, rest = owner.partition("-")
    pid, _, birth = rest.partition("-")
    if table != _process_table() or not pid.isdecimal():
        return False
    now = _birth(int(pid))
    return now is None or now not in (birth, "unknown")


def is_abandoned(labels: Mapping[str, str], now: float) -> bool:
    deadline = labels.get(DEADLINE_LABEL, "")
    return is_dead(labels.get(OWNER_LABEL, "")) or (deadline.isdecimal() and int(deadline) < now)


def _process_table() -> str:
    """Names the set of processes within which a process id has a meaning."""
    try:
        identity = (
            f"{Path('/proc/sys/kernel/random/boot_id').read_text()} {Path('/proc/self/ns/pid').readlink()}"
        )
    except OSError:
        identity = socket.gethostname()
    return hashlib.sha256(identity.encode()).hexdigest()[:12]


def _birth(pid: int) -> str | None:
    """When the process began, which tells it from a later one with the same id. None once it has ended."""
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, OverflowError):
        return None
    except PermissionError:
        pass
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return "unknown"
    return None if state == "Z" else fields[18]
