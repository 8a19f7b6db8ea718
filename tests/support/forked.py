"""The command in a process of its own that has its imports done, for tests that kill it many times."""

import multiprocessing
import os
import sys
from contextlib import nullcontext
from importlib import import_module

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.support.preloaded"])


def forked(arguments, constants, *, environ=os.environ, around=nullcontext):
    """Not yet started. `constants` gives values to set first, by their dotted names.

    `around` gives a context manager, in which the new process runs the command.
    """
    return _CONTEXT.Process(target=_run, args=(arguments, constants, dict(environ), around), daemon=True)


def _run(arguments, constants, environ, around):
    os.environ.clear()
    os.environ.update(environ)
    for dotted, value in constants.items():
        module, _, name = dotted.rpartition(".")
        setattr(import_module(module), name, value)
    sys.argv = ["llm-verifier", *arguments]
    main = import_module("verifier.cli.main").main
    with around():
        main()
