"""Ctrl-C around the event loop."""

import asyncio
import signal

import anyio
import pytest

from verifier.api.interrupts import run_interruptibly, stop_signals


@pytest.fixture(autouse=True)
def _usual_ctrl_c():
    """The tests may run as a shell's background job, which ignores it."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


def test_after_the_signals_were_heard_ctrl_c_cancels_and_is_raised_outside_the_loop():
    met = []

    async def work():
        with stop_signals() as signals:
            signal.raise_signal(signal.SIGINT)
            met.append(await anext(signals))
        try:
            signal.raise_signal(signal.SIGINT)
            await anyio.sleep_forever()
        except BaseException as error:
            met.append(type(error))
            raise

    with pytest.raises(KeyboardInterrupt):
        run_interruptibly(work)

    assert met == [signal.SIGINT, asyncio.CancelledError]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
