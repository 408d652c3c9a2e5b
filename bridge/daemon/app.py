"""Builds the daemon's parts, runs them, and stops them cleanly."""

import asyncio
import contextlib
import gc
import logging
import secrets
import signal
import sqlite3
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from bridge.base import paths
from bridge.base.paths import private_dir
from bridge.cursor.watch.reader import LiveReader
from bridge.daemon.agents.acp.agents import ChatLibrary, HeadlessAgents
from bridge.daemon.agents.acp.route import HeadlessRoute
from bridge.daemon.agents.acp.source import HeadlessSource
from bridge.daemon.agents.editor import installation
from bridge.daemon.agents.editor.companion import Companion
from bridge.daemon.agents.editor.companion_route import Approvals, CompanionRoute
from bridge.daemon.agents.editor.desktop_route import DesktopRoute
from bridge.daemon.agents.editor.disk import EditorDisk
from bridge.daemon.agents.editor.hooks import hook
from bridge.daemon.agents.editor.hooks.config_file import upgrade_hooks
from bridge.daemon.agents.editor.hooks.route import HookRoute
from bridge.daemon.agents.editor.hooks.server import HookServer
from bridge.daemon.agents.editor.learnt import Observations
from bridge.daemon.agents.editor.source import EditorSource
from bridge.daemon.agents.paste.route import PasteRoute
from bridge.daemon.agents.remote.hosts import Hosts
from bridge.daemon.agents.terminal import TerminalSource
from bridge.daemon.assembly import Core
from bridge.daemon.context import CoreContext
from bridge.daemon.control import ControlServer, Switchboard
from bridge.daemon.directory import Directory
from bridge.daemon.discord.access import machine_name
from bridge.daemon.discord.context import Context
from bridge.daemon.discord.history.runner import HistoryRunner
from bridge.daemon.discord.link import DiscordLink
from bridge.daemon.discord.overview import Overviews
from bridge.daemon.discord.session import DiscordSide
from bridge.daemon.facade import CoreAgents
from bridge.daemon.housekeeping import Heartbeat, UpgradeWatch, Vigil
from bridge.daemon.machine import ask_for_folders, ask_permissions, read_presence
from bridge.daemon.mirror.chats import follow_sources
from bridge.daemon.mirror.overview import Signature, make_signature
from bridge.daemon.parts import Parts
from bridge.daemon.project.sending import FileSending
from bridge.daemon.protocols import Route, Source
from bridge.daemon.settings import Settings
from bridge.daemon.settings.loading import ConfigWatch
from bridge.daemon.status.health import Health, Stalls
from bridge.daemon.status.problems import Problems
from bridge.daemon.store.database import LEARNT
from bridge.daemon.store.store import open_store
from bridge.daemon.timings import Timings
from bridge.daemon.wording import digest
from bridge.daemon.workers import Clock, SleepWatch
from bridge.errors import BridgeError, SetupError

log = logging.getLogger(__name__)


# --- Every source and route, by name. A new one is a module, and a line here.

SourceMakers = Mapping[str, Callable[[Parts], Source]]
RouteMakers = Mapping[str, Callable[[Parts], Route[Any]]]

# `status` describes the reading of the first.
SOURCES: SourceMakers = {
    "editor": EditorSource,
    "terminal": TerminalSource,
    "headless": HeadlessSource,
}

# The config's `routes` switches and orders those that it can name. The others are always on, and are tried after them.
ROUTES: RouteMakers = {
    "desktop": lambda parts: DesktopRoute(),
    "hook": lambda parts: HookRoute(parts.hooks, parts.known, parts.settings.delivery.hook_wait_minutes, parts.hosts),
    "paste": lambda parts: PasteRoute(
        parts.disk,
        parts.companion,
        parts.settings.delivery.submit_key,
        parts.timings.paste_idle,
        parts.hooks.paste_guard,
        parts.known.has_queued_reply,
    ),
    "companion": lambda parts: CompanionRoute(parts.companion, Approvals(parts.disk, parts.hosts)),
    "headless": HeadlessRoute,
}


# --- One daemon at a time. The system releases the lock however its holder ends.

RUNNING = "The bridge is already running: `cursor-bridge status` shows how it is. Stop it before starting another."


@contextmanager
def single_instance(state_dir: Path) -> Iterator[None]:
    path = state_dir / "daemon.lock"
    try:
        private_dir(state_dir)
        if not path.exists():
            path.touch(mode=0o600)
    except OSError as error:
        raise BridgeError(f"Cannot write to {state_dir} ({error.strerror}): check its owner and its disk.") from None
    # SQLite's file lock works on every platform, and is not inherited by a child that outlives us.
    with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as lock:
        try:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.DatabaseError as error:
            is_busy = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
            raise BridgeError(RUNNING if is_busy else f"Cannot lock {path} ({error}): delete it.") from None
        yield


# --- Starts the daemon's parts, joins the core to the Discord side, and stops them cleanly.

STORE_FILE = "bridge.db"


def run(settings: Settings, timings: Timings | None = None, config: ConfigWatch | None = None) -> None:
    """Until SIGTERM, Ctrl+C or a `stop` request."""

    async def until_signalled() -> None:
        serving = asyncio.create_task(serve(settings, timings or Timings(), config=config))
        for number in (signal.SIGTERM, signal.SIGINT):
            with contextlib.suppress(RuntimeError):  # Windows has only Ctrl+C, which asyncio handles itself
                asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await serving
        log.info("Stopped.")

    asyncio.run(until_signalled())


@dataclass(slots=True)
class _Daemon:
    """What lasts through a change of the config."""

    timings: Timings
    clock: Clock
    source_makers: SourceMakers
    route_makers: RouteMakers
    config: ConfigWatch | None
    headless: HeadlessAgents  # so that an edit cuts no turn off
    switchboard: Switchboard
    hosts: Hosts
    signature: Signature
    upgrades: UpgradeWatch = field(default_factory=UpgradeWatch)
    accepted: Settings | None = None  # the last settings with which Discord let us work


async def serve(
    settings: Settings,
    timings: Timings,
    clock: Clock | None = None,
    source_makers: SourceMakers = SOURCES,
    route_makers: RouteMakers = ROUTES,
    config: ConfigWatch | None = None,
) -> None:
    """Until cancelled. With `config`, the parts are built anew from each valid edit."""
    clock, serving = clock or Clock(), asyncio.current_task()
    headless = HeadlessAgents(ChatLibrary(paths.transcripts_file(), clock.now), settings, timings, clock)
    switchboard = Switchboard()
    hosts = Hosts(switchboard.forward(hook.REQUEST), clock)
    signature = make_signature(machine_name(), _read_machine_id(), clock.now())
    daemon = _Daemon(timings, clock, source_makers, route_makers, config, headless, switchboard, hosts, signature)

    async def stop(_: dict[str, Any]) -> dict[str, Any]:
        """For Windows, which has no signal that asks a process to end."""
        return {"stopping": serving is not None and serving.cancel()}

    async def permissions(_: dict[str, Any]) -> dict[str, Any]:
        return {"lacking": await ask_permissions()}

    async def folders(_: dict[str, Any]) -> dict[str, Any]:
        return {"lacking": await asyncio.to_thread(ask_for_folders)}

    handlers = {name: switchboard.forward(name, can_repeat=True) for name in ("status", "send")}
    handlers[hook.REQUEST] = switchboard.forward(hook.REQUEST)
    with single_instance(paths.state_dir()):
        upgrade_hooks()
        control = ControlServer({**handlers, "stop": stop, "permissions": permissions, "folders": folders})
        async with control, contextlib.aclosing(headless), contextlib.aclosing(hosts):
            while True:
                try:
                    settings = await _serve_with(settings, daemon)
                    log.info("The config has changed, and is now in use.")
                except SetupError as error:  # such as a channel that Discord does not know
                    if config is None or daemon.accepted in (None, settings):
                        raise
                    config.refuse(error)
                    settings = daemon.accepted or settings
                gc.unfreeze()  # or each earlier set of parts, which the poller froze, would be kept for good
                gc.collect()


def _read_machine_id() -> str:
    """Return an id for this user's bridge on this machine, which outlasts a lost state folder and a new host name."""
    file = paths.worktrees_dir().with_name("machine-id")
    try:
        if not file.exists():
            with paths.atomic_file(paths.private_dir(file.parent) / file.name) as new:
                new.write(secrets.token_hex(16).encode())
        return digest(file.read_bytes(), paths.state_dir())[:8]
    except OSError as error:
        raise BridgeError(f"Cannot keep {file} ({error.strerror}): check its folder and its disk.") from None


async def _serve_with(settings: Settings, daemon: _Daemon) -> Settings:
    """Build the parts, and run them until there are other settings, which are returned."""
    timings, clock, config = daemon.timings, daemon.clock, daemon.config
    source_makers, route_makers = daemon.source_makers, daemon.route_makers
    state_dir, problems = paths.state_dir(), Problems()
    daemon.headless.settings = settings
    problems.watch(daemon.upgrades.find_problems)
    if config:
        problems.watch(config.find_problems)
    async with contextlib.AsyncExitStack() as stack:
        store = await stack.enter_async_context(open_store(state_dir / STORE_FILE, clock.now, settings.owner_id))
        disk = EditorDisk(LiveReader(settings.cursor.data_path, clock.now))
        stack.push_async_callback(disk.close)

        context = CoreContext(settings, timings, clock, problems, store, Directory(settings, store))
        await context.directory.judge_stored()
        link = DiscordLink(settings, timings)
        problems.watch(link.find_problems)
        observations = Observations(store.facts.get(LEARNT))
        observations.see_version(installation.read_cursor_version())
        sleep, hooks = SleepWatch(clock, settings.sync.poll_interval), HookServer(clock.now, observations)
        parts = Parts(
            settings,
            timings,
            clock,
            sleep,
            problems,
            context.directory,
            disk,
            hooks,
            Companion(None, observations),
            daemon.headless,
            daemon.hosts,
        )
        await daemon.hosts.follow(settings.hosts, context.directory.find_head, hooks.steering.list_chats)
        problems.watch(daemon.hosts.find_problems)
        sources = {name: make(parts) for name, make in source_makers.items()}
        routes = {name: route_makers[name](parts) for name in settings.delivery.order_routes(route_makers)}
        history = HistoryRunner(settings, store.take_backs.collect)
        core = Core(context, sources, routes, sleep, read_presence, history.recall)
        hooks.on_reattach.append(core.replies.wake_all)
        hooks.wants_note = core.absence.wants_note

        health = Health(context, core, next(iter(sources.values())), link, parts, str(config.file) if config else "")
        agents = CoreAgents(context, core, health, history)
        discord_context = Context(
            settings, store, link, agents, timings, clock, paths.attachments_dir(), problems, daemon.hosts
        )
        discord = DiscordSide(discord_context, daemon.signature)
        overviews = Overviews(discord_context, discord.claims)
        sleep.on_waking.append(discord.distrust_connection)
        stalls = Stalls(discord_context, core.replies.workers, discord.list_unread)
        heartbeat = Heartbeat(
            context, sleep, core.chats, hooks, discord, overviews, stalls, Vigil(context, core, hooks)
        )

        async def status(_: dict[str, Any]) -> dict[str, Any]:
            daemon.upgrades.look(unless_within=2)
            return dict(msgspec.to_builtins(await health.report()))

        # Closed in reverse, and before the socket goes, so that waiting hooks are told to come back.
        closers = (
            heartbeat.close,
            core.dispatch.close,
            hooks.close,
            core.continuations.close,
            core.replies.workers.close,
            core.chats.revisits.close,
        )
        for close in (*closers, *(source.close for source in sources.values())):
            stack.push_async_callback(close)
        send = FileSending(context, core.chats).handle
        daemon.switchboard.connect({"status": status, "send": send, hook.REQUEST: hooks.handle})
        stack.callback(daemon.switchboard.disconnect)
        log.info("Watching %s.", disk.user_dir())
        jobs = [follow_sources(context, sources, core.chats), heartbeat.run(), discord.run()]
        try:
            return await _run_jobs(jobs, overviews, settings, config)
        finally:
            daemon.accepted = settings if link.has_been_up else daemon.accepted


async def _run_jobs(
    jobs: Sequence[Coroutine[None, None, None]], overviews: Overviews, settings: Settings, config: ConfigWatch | None
) -> Settings:
    edited = asyncio.ensure_future(config.await_change(settings) if config else asyncio.Future[Settings]())
    tasks: list[asyncio.Future[Any]] = [*map(asyncio.create_task, jobs), edited]
    is_staying = False
    try:
        # Not `gather`, whose cancellation would close the connection before the overview has signed off.
        pending = set(tasks)
        while not edited.done():
            ended, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            for task in ended:
                task.result()
        is_staying = set(settings.channel_ids) <= set(edited.result().channel_ids)
        return edited.result()
    finally:
        edited.cancel()
        try:
            if not is_staying:
                await overviews.sign_off()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
