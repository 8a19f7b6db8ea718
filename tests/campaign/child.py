"""What is done inside the command's process. It imports little, as it runs each time."""

import faulthandler
import os
import signal
import sys
import tempfile
from contextlib import contextmanager

_FILE_EVENTS = ("open", "os.rename", "os.remove", "os.mkdir", "sqlite3.connect")


@contextmanager
def watched(log, disk, harness):
    """Before the command touches a file on `disk`, it tells `harness` and waits. So a blow is well aimed."""

    def announce(event, arguments):
        if event in _FILE_EVENTS and str(arguments[0]).startswith(disk):
            harness.send(b".")
            harness.recv(1)

    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(output, 1)
    os.dup2(output, 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    faulthandler.register(signal.SIGUSR1, 2)  # to show where a command hangs
    tempfile.tempdir = None  # so that TMPDIR is read again
    if harness:
        sys.addaudithook(announce)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # what follows is the fork server's code
