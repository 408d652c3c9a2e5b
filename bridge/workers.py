"""One task per key while it has work, so that a slow or failing key delays no other."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable

log = logging.getLogger(__name__)

Step = Callable[[str], Awaitable[float | None]]


class Workers:
    """Runs `step(key)`, never twice at once. It returns the seconds until it wants to run again, or None."""

    def __init__(self, name: str, step: Step, retry_first: float, retry_most: float) -> None:
        self._name, self._step = name, step
        self._retry_first, self._retry_most = retry_first, retry_most
        self._running: dict[str, tuple[asyncio.Task[None], asyncio.Event]] = {}
        self._is_closed = False
        self.failures: dict[str, str] = {}

    def wake(self, key: str) -> None:
        if key in self._running:
            self._running[key][1].set()
        elif not self._is_closed:
            woken = asyncio.Event()
            self._running[key] = asyncio.create_task(self._run(key, woken), name=f"{self._name} {key}"), woken

    async def until_resting(self, key: str) -> None:
        if key in self._running:
            await asyncio.wait([self._running[key][0]])

    async def close(self) -> None:
        self._is_closed = True
        tasks = [task for task, _ in self._running.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _run(self, key: str, woken: asyncio.Event) -> None:
        pause = self._retry_first
        while True:
            woken.clear()
            try:
                delay = await self._step(key)
            except Exception as error:
                message = f"{type(error).__name__}: {error}"
                if self.failures.get(key) != message:
                    log.warning("%s for %s failed, and will be retried: %s", self._name, key, message)
                    log.debug("The failure in full:", exc_info=True)
                self.failures[key] = message
                await asyncio.sleep(pause)
                pause = min(pause * 2, self._retry_most)
                continue
            self.failures.pop(key, None)
            pause = self._retry_first
            if woken.is_set() or delay == 0:
                await asyncio.sleep(0)
            elif delay is None:
                del self._running[key]
                return
            else:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(delay):
                        await woken.wait()
