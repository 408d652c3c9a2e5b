"""Starts the rig's daemon by forking a process that has its imports done, which saves a second of CPU for each start.

It is still a process of its own, which can be killed and signalled. The benchmarks start it afresh.
"""

import asyncio
import gc
import multiprocessing
import os
import signal
import sys

CONTEXT = multiprocessing.get_context("forkserver")
LOADED_LATER = ["anyio._backends._asyncio", "bridge.daemon.mirror.markdown.reflow", "bridge.demo.cursor"]
CONTEXT.set_forkserver_preload(["bridge.daemon.app", "bridge.daemon.logs", *LOADED_LATER, "tests.simulators.forking"])


def _become(code, arguments, environment, log_path):
    gc.freeze()
    os.environ.clear()
    os.environ.update(environment)
    log = os.open(log_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    for stream in (1, 2):
        os.dup2(log, stream)
    sys.argv = ["-c", *arguments]
    exec(code, {"__name__": "__main__"})


class Forked:
    """As much of `asyncio.subprocess.Process` as the rig and the tests use."""

    def __init__(self, process):
        self._process, self.pid = process, process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    async def wait(self):
        while self.returncode is None:
            await asyncio.sleep(0.005)
        return self.returncode


async def fork_daemon(rig, code, arguments):
    process = CONTEXT.Process(target=_become, args=(code, arguments, rig.environment(), rig.log_path))
    await asyncio.to_thread(process.start)
    return Forked(process)
