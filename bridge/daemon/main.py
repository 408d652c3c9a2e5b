"""Starts the daemon's parts, joins the Cursor side to the Discord side, and stops them cleanly."""

import asyncio
import contextlib
import logging
import signal
import time
from typing import Any

import msgspec

from bridge import paths
from bridge.cursor.live import LiveReader
from bridge.daemon.actions.agents import Actions
from bridge.daemon.control import ControlServer
from bridge.daemon.cursor_side import CursorSide
from bridge.daemon.lock import single_instance
from bridge.daemon.source import Source
from bridge.daemon.watcher import Watcher
from bridge.discord.context import Context
from bridge.discord.link import Link
from bridge.discord.overview import Overviews
from bridge.discord.session import DiscordSide
from bridge.settings import Settings
from bridge.status.health import Health
from bridge.status.stalls import Stalls
from bridge.store.store import open_store
from bridge.sync.archive import worth_keeping_active
from bridge.sync.timings import Timings

log = logging.getLogger(__name__)

STORE_FILE = "bridge.db"


def run(settings: Settings, timings: Timings | None = None) -> None:
    """Until SIGTERM or Ctrl+C."""

    async def until_signalled() -> None:
        serving = asyncio.create_task(serve(settings, timings or Timings()))
        for number in (signal.SIGTERM, signal.SIGINT):
            with contextlib.suppress(RuntimeError):  # Windows has only Ctrl+C, which asyncio handles itself
                asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await serving
        log.info("Stopped.")

    asyncio.run(until_signalled())


async def serve(settings: Settings, timings: Timings) -> None:
    state_dir = paths.state_dir()
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(single_instance(state_dir))
        store = await stack.enter_async_context(open_store(state_dir / STORE_FILE))
        source = Source(LiveReader(settings.cursor.data_path))
        stack.push_async_callback(source.close)

        cursor = CursorSide(settings, store, source, timings)
        link = Link(settings, timings)
        health = Health(settings, store, cursor, link, timings)
        actions = Actions(settings, store, cursor, health, timings)
        context = Context(settings, store, link, actions, timings, state_dir / "attachments")
        session, overviews = DiscordSide(context), Overviews(context)
        stalls = Stalls(context, cursor.delivery.workers, session.list_unread)
        health.more_problems += [session.problems, stalls.problems]
        cursor.tracker.sleep.on_waking.append(session.distrust_connection)

        async def on_timed_poll(count: int) -> None:
            await stalls.look()
            faults, scan = health.to_announce(), cursor.poller.last
            if stalled := stalls.problems():
                faults["stalled"] = stalled[0]
            overviews.tick(has_trouble=bool(faults) or (scan is not None and scan.health not in ("ok", "locked")))
            for topic, text in faults.items():
                session.announcer.announce(topic, settings.discord.channel_id, text)
            if count % settings.sync.archive_check_every == 0:
                heads = [head for head in cursor.tracker.heads.values() if settings.mirrors(head.workspace)]
                keep = settings.sync.keep_active_count, settings.sync.keep_active_hours
                session.check_threads(worth_keeping_active(heads, *keep, time.time()))

        async def status(_: dict[str, Any]) -> dict[str, Any]:
            return dict(msgspec.to_builtins(await health.report()))

        cursor.poller.on_timed_poll.append(on_timed_poll)
        await stack.enter_async_context(ControlServer({"status": status, "hook": cursor.hook.handle}))
        stack.push_async_callback(cursor.close)  # before the socket goes, so that waiting hooks are told to come back
        log.info("Watching %s.", source.user_dir())
        jobs = cursor.poller.run(), Watcher(source, cursor.poller.wake).run(), session.run()
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            # Not `gather`, whose cancellation would close the connection before the overview has signed off.
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
            for task in ended:
                task.result()
        finally:
            try:
                await overviews.sign_off()
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)
