"""Runs inside the measured daemon. On SIGUSR1 it writes its counters to a file, and otherwise never wakes."""

import asyncio
import json
import signal
import time
from pathlib import Path
from typing import Any

import watchfiles

from bridge.cursor.database import CursorDatabase
from bridge.daemon.agents.editor.source import Poller, Watcher

TICK = 0.005


def install(report: str, watching: str) -> None:
    counters = {"rows": 0, "stall": 0.0}
    read_rows, poll = CursorDatabase.rows, Poller.run
    ticking: list[asyncio.Task[None]] = []

    def counted(*arguments: Any) -> list[Any]:
        rows = read_rows(*arguments)
        counters["rows"] += len(rows)
        return rows

    async def tick() -> None:
        while True:
            before = time.monotonic()
            await asyncio.sleep(TICK)
            counters["stall"] = max(counters["stall"], time.monotonic() - before)

    def toggle_ticking() -> None:
        if ticking:
            ticking.pop().cancel()
        else:
            ticking.append(asyncio.create_task(tick()))

    def write(poller: Poller) -> None:
        draft = Path(f"{report}.new")
        draft.write_text(json.dumps(counters | {"passes": poller.passes, "cpu": time.process_time()}))
        draft.replace(report)

    async def run(poller: Poller, one_pass: Any) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, write, poller)
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR2, toggle_ticking)
        await poll(poller, one_pass)

    CursorDatabase.rows, Poller.run = counted, run
    if watching == "none":
        Watcher.run = lambda _: asyncio.Event().wait()
    elif watching == "no events":  # as on macOS, where the watcher runs and hears nothing of the WAL
        watch = watchfiles.awatch
        watchfiles.awatch = lambda *folders, **options: watch(*folders, **options | {"watch_filter": lambda *_: False})
