"""Programs that last as long as a `with` block, and conditions to wait for."""

import asyncio
import inspect
import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

WAIT_TIMEOUT = 90.0


@contextmanager
def running(*command, **options):
    """In a process group of its own, all of which ends with the block."""
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, start_new_session=True, **quiet | options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGTERM)
                process.wait(3)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


async def until(condition):
    """The first true value of `condition()`, which may be a coroutine."""
    deadline = time.monotonic() + WAIT_TIMEOUT
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        assert time.monotonic() < deadline, f"never came true: {inspect.getsource(condition).strip()}"
        await asyncio.sleep(0.05)


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=WAIT_TIMEOUT).stdout
