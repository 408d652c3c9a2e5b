"""Starts the daemon's parts, joins the core to the Discord side, and stops them cleanly."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import Coroutine, Sequence
from typing import Any

import msgspec

from bridge import paths
from bridge.clock import Clock, SleepWatch
from bridge.core.assembly import Core
from bridge.core.context import CoreContext
from bridge.core.directory import Directory
from bridge.core.feeds import follow_sources
from bridge.cursor.live import LiveReader
from bridge.daemon.agents import CoreAgents
from bridge.daemon.control import ControlServer
from bridge.daemon.heartbeat import Heartbeat
from bridge.daemon.lock import single_instance
from bridge.daemon.registry import ROUTES, SOURCES, RouteMakers, SourceMakers
from bridge.desk.presence import read_presence
from bridge.discord.context import Context
from bridge.discord.history.runner import HistoryRunner
from bridge.discord.link import Link
from bridge.discord.overview import Overviews
from bridge.discord.session import DiscordSide
from bridge.editor import hook
from bridge.editor.disk import EditorDisk
from bridge.editor.hook_server import HookServer
from bridge.editor.windows import Companion
from bridge.headless.agents import HeadlessAgents
from bridge.headless.library import Library
from bridge.parts import Parts
from bridge.problems import Problems
from bridge.settings import Settings
from bridge.status.health import Health
from bridge.status.stalls import Stalls
from bridge.store.store import open_store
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


async def serve(
    settings: Settings,
    timings: Timings,
    clock: Clock | None = None,
    source_makers: SourceMakers = SOURCES,
    route_makers: RouteMakers = ROUTES,
) -> None:
    """Until cancelled."""
    state_dir, clock, problems = paths.state_dir(), clock or Clock(), Problems()
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(single_instance(state_dir))
        store = await stack.enter_async_context(open_store(state_dir / STORE_FILE, clock.now))
        disk = EditorDisk(LiveReader(settings.cursor.data_path, clock.now))
        stack.push_async_callback(disk.close)

        context = CoreContext(settings, timings, clock, problems, store, Directory(settings, store))
        link = Link(settings, timings)
        problems.watch(link.find_problems)
        sleep, hooks = SleepWatch(clock, settings.sync.poll_interval), HookServer(clock.now)
        headless = HeadlessAgents(Library(paths.transcripts_file(), clock.now), settings, timings, clock)
        stack.push_async_callback(headless.close)
        parts = Parts(settings, timings, clock, sleep, problems, context.directory, disk, hooks, Companion(), headless)
        sources = {name: make(parts) for name, make in source_makers.items()}
        routes = {name: route_makers[name](parts) for name in settings.delivery.order_routes(route_makers)}
        history = HistoryRunner(settings)
        core = Core(context, sources, routes, sleep, read_presence, history.recall)
        hooks.on_reattach.append(core.replies.wake_all)

        health = Health(context, core, next(iter(sources.values())), link)
        agents = CoreAgents(context, core, health, history)
        discord_context = Context(settings, store, link, agents, timings, clock, paths.attachments_dir(), problems)
        discord, overviews = DiscordSide(discord_context), Overviews(discord_context)
        sleep.on_waking.append(discord.distrust_connection)
        stalls = Stalls(discord_context, core.replies.workers, discord.list_unread)
        heartbeat = Heartbeat(context, sleep, core.chats, hooks, discord, overviews, stalls)

        async def status(_: dict[str, Any]) -> dict[str, Any]:
            return dict(msgspec.to_builtins(await health.report()))

        await stack.enter_async_context(ControlServer({"status": status, hook.REQUEST: hooks.handle}))
        # Closed in reverse, and before the socket goes, so that waiting hooks are told to come back.
        closers = (
            heartbeat.close,
            core.dispatch.close,
            hooks.close,
            core.continuations.close,
            core.replies.workers.close,
        )
        for close in (*closers, *(source.close for source in sources.values())):
            stack.push_async_callback(close)
        log.info("Watching %s.", disk.user_dir())
        await _run_jobs([follow_sources(context, sources, core.chats), heartbeat.run(), discord.run()], overviews)


async def _run_jobs(jobs: Sequence[Coroutine[None, None, None]], overviews: Overviews) -> None:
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
