"""How a command has Python look for cycles. The library leaves that to its host."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager

# Few looks for cycles, but most of them at old objects too, so that cycles do not pile up.
_THRESHOLDS = (30_000, 0, 1)


@contextmanager
def fewer_collections() -> Iterator[None]:
    """Imports and open rows hold many objects and make few cycles, so the usual pace is waste."""
    usual = gc.get_threshold()
    gc.set_threshold(*_THRESHOLDS)
    atexit.register(gc.freeze)  # or the exit would go through all that was imported, several times
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@contextmanager
def imports_set_aside() -> Iterator[None]:
    """What exists by now stays, so no collection need look at it."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
