"""`App`: builds the daemon's parts, runs them, and stops them cleanly. `KINDS` lists the kinds of agent."""

import asyncio
import contextlib
import gc
import logging
import secrets
import signal
import sqlite3
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec

from bridge.base import paths
from bridge.base.paths import private_dir
from bridge.cursor.watch.reader import LiveReader
from bridge.daemon.agents.acp.agents import HeadlessAgents
from bridge.daemon.agents.acp.route import HeadlessRoute
from bridge.daemon.agents.acp.source import HeadlessSource
from bridge.daemon.agents.acp.transcripts import ChatLibrary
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
from bridge.daemon.backups import DailyBackup
from bridge.daemon.control import ControlServer, RequestRouter
from bridge.daemon.directory import Directory
from bridge.daemon.discord.access import machine_name
from bridge.daemon.discord.history.runner import HistoryRunner
from bridge.daemon.discord.link import DiscordLink
from bridge.daemon.discord.overview import Overviews
from bridge.daemon.discord.session import DiscordSide
from bridge.daemon.dispatch import Dispatch
from bridge.daemon.housekeeping import Heartbeat, UpgradeWatch
from bridge.daemon.machine import ask_for_folders, ask_permissions, read_presence
from bridge.daemon.mirror.chats import Chats
from bridge.daemon.mirror.overview import make_signature
from bridge.daemon.mirror.situations import Situations
from bridge.daemon.project.checkpoint_journal import Journal
from bridge.daemon.project.roots import ProjectRoots
from bridge.daemon.project.runs import Runs
from bridge.daemon.project.sending import FileSending
from bridge.daemon.project.ship import Shipping
from bridge.daemon.project.undo import Undo
from bridge.daemon.protocols import AgentKind, Source
from bridge.daemon.replies.continuations import ChatContinuer
from bridge.daemon.replies.delivery import Replies
from bridge.daemon.replies.new_chats import ChatLauncher
from bridge.daemon.replies.presses import Presses
from bridge.daemon.replies.teammates import Teammates
from bridge.daemon.settings import Settings
from bridge.daemon.settings.loading import ConfigWatch
from bridge.daemon.status.health import Health
from bridge.daemon.status.report import Problems
from bridge.daemon.store.database import LEARNT
from bridge.daemon.store.store import Store, open_store
from bridge.daemon.wording import digest
from bridge.daemon.workers import Clock, SleepWatch, Step, Timings, Workers
from bridge.errors import BridgeError, SetupError

log = logging.getLogger(__name__)


RUNNING = "The bridge is already running: `cursor-bridge status` shows how it is. Stop it before starting another."


def _make_hook_route(app: "App") -> HookRoute:
    return HookRoute(app.hooks, app.directory, app.settings.delivery.hook_wait_minutes, app.hosts)


def _make_paste_route(app: "App") -> PasteRoute:
    key, idle = app.settings.delivery.submit_key, app.timings.paste_idle
    guard, has_reply = app.hooks.paste_guard, app.directory.has_queued_reply
    return PasteRoute(app.disk, app.companion, key, idle, guard, has_reply, app.hosts)


# The config's `routes` switches and orders the routes that it can name. The others are always on, and are tried last.
KINDS = (
    AgentKind(
        "editor",
        "",
        EditorSource,
        {
            "desktop": lambda app: DesktopRoute(),
            "hook": _make_hook_route,
            "paste": _make_paste_route,
            "companion": lambda app: CompanionRoute(app.companion, Approvals(app.disk, app.hosts)),
        },
    ),
    AgentKind("terminal", "terminal", TerminalSource, {"hook": _make_hook_route}),
    AgentKind("headless", "headless", HeadlessSource, {"headless": HeadlessRoute}, runs_process=True),
)


class App:
    """What the daemon is made of. Each part holds the app, and calls the others through it.

    What `__init__` makes lasts as long as the process. What `_build` makes is made anew at each edit of the config.
    """

    def __init__(
        self,
        settings: Settings,
        timings: Timings,
        clock: Clock | None = None,
        kinds: Sequence[AgentKind] = KINDS,
        config: ConfigWatch | None = None,
    ) -> None:
        self.settings, self.timings, self.config = settings, timings, config
        self.clock = clock or Clock()
        self.kinds = {kind.name: kind for kind in kinds}
        self.read_presence = read_presence
        self.attachments = paths.attachments_dir()
        self.signature = make_signature(machine_name(), _read_machine_id(), self.clock.now())
        library = ChatLibrary(paths.transcripts_file(), self.clock.now)
        self.headless = HeadlessAgents(library, settings, timings, self.clock)  # so that an edit cuts no turn off
        self.runs: Runs = Runs(self)
        self._router = RequestRouter()
        self.hosts: Hosts = Hosts(self._router.forward(hook.REQUEST), self.clock)
        self._upgrades = UpgradeWatch()
        self._accepted: Settings | None = None  # the last settings with which Discord let us work

    async def _build(self, stack: contextlib.AsyncExitStack) -> None:
        """Make the parts for the present settings, each after those that it needs. `stack` will close them."""
        settings, now = self.settings, self.clock.now
        self.headless.settings = settings
        await self.headless.refresh_roster()
        self.problems: Problems = Problems()
        self.problems.watch(self._upgrades.find_problems)
        if self.config:
            self.problems.watch(self.config.find_problems)
        opening = open_store(paths.store_file(), now, settings.owner_id)
        self.store: Store = await stack.enter_async_context(opening)
        self.directory: Directory = Directory(self)
        self.roots: ProjectRoots = ProjectRoots(self)
        self.sleep: SleepWatch = SleepWatch(self.clock, settings.sync.poll_interval)
        self.link: DiscordLink = DiscordLink(settings, self.timings)
        self.problems.watch(self.link.find_problems)

        # The agents.
        self.disk: EditorDisk = EditorDisk(LiveReader(settings.cursor.data_path, now))
        stack.push_async_callback(self.disk.close)
        observations = Observations(self.store.facts.get(LEARNT))
        observations.see_version(installation.read_cursor_version())
        self.hooks: HookServer = HookServer(now, observations)
        self.companion: Companion = Companion(None, observations)
        self.problems.watch(self.hosts.find_problems)
        self.sources: dict[str, Source] = {name: kind.make_source(self) for name, kind in self.kinds.items()}
        self.dispatch: Dispatch = Dispatch(self)
        self.history: HistoryRunner = HistoryRunner(settings, self.store.take_backs.collect)

        # The mirror and the replies.
        self.teammates: Teammates = Teammates(self)
        self.situations: Situations = Situations(self)
        self.chats: Chats = Chats(self)
        self.journal: Journal = Journal(self)
        stack.push_async_callback(self.journal.close)
        await self.directory.judge_stored()  # after `chats`, which it calls when a slow folder answers
        await self.hosts.follow(settings.hosts, self.directory.find_head, self.hooks.steering.list_chats)
        self.presses: Presses = Presses(self)
        self.new_chats: ChatLauncher = ChatLauncher(self)
        self.continuations: ChatContinuer = ChatContinuer(self)
        self.replies: Replies = Replies(self)
        self.hooks.on_reattach.append(self.replies.wake_all)
        self.undo: Undo = Undo(self)
        stack.push_async_callback(self.undo.close)
        self.hooks.on_event.append(self.journal.on_hook_event)
        self.hooks.on_follow_up, self.hooks.take_notes = self.journal.on_follow_up, self.undo.take_notes
        self.headless.on_own_work = self.journal.on_own_work
        self.hooks.wants_note = self.situations.wants_note

        # Discord.
        self.discord_workers: list[Workers] = []
        self.made_elsewhere: dict[int, bool] = {}  # by thread: its starter names another machine
        self.discord: DiscordSide = DiscordSide(self)
        self.overviews: Overviews = Overviews(self)
        self.sleep.on_waking.append(self.discord.distrust_connection)
        self.health: Health = Health(self)
        self._heartbeat: Heartbeat = Heartbeat(self)

        # Closed in reverse, and before the socket goes, so that waiting hooks are told to come back.
        closers = [self._heartbeat.close, self.dispatch.close, self.hooks.close, self.continuations.close]
        closers += [self.replies.workers.close, self.chats.revisits.close]
        for close in (*closers, *(source.close for source in self.sources.values())):
            stack.push_async_callback(close)
        self.shipping: Shipping = Shipping(self)
        stack.push_async_callback(self.shipping.close)
        await self.runs.resume()
        stack.push_async_callback(self.runs.pause)
        self.shipping.resume()
        send = FileSending(self).handle
        self._router.connect({"status": self._answer_status, "send": send, hook.REQUEST: self.hooks.handle})
        stack.callback(self._router.disconnect)

    def make_discord_workers(self, name: str, step: Step) -> Workers:
        """Create workers that talk to Discord. They restart when the client closes, as its requests can then hang."""
        workers = Workers(name, step, self.timings.retry_first, self.timings.retry_max)
        self.link.on_client_closed.append(workers.interrupt)
        self.discord_workers.append(workers)
        return workers

    def is_allowed(self, user_id: int) -> bool:
        """Return whether the config lets a Discord user drive agents."""
        return user_id in self.settings.discord.allowed_user_ids

    async def while_saves_lag(self) -> AsyncIterator[None]:
        """Yield now, and then about once a poll, for as long as what a route has done may take to show."""
        deadline = self.clock.monotonic() + self.timings.gap_wait
        yield
        while self.clock.monotonic() < deadline:
            await asyncio.sleep(min(self.settings.sync.poll_interval, 1))
            yield

    async def serve(self) -> None:
        """Run until cancelled, building the parts anew from each valid edit of the config."""
        serving = asyncio.current_task()

        async def stop(_: dict[str, Any]) -> dict[str, Any]:
            """Stop on request, since Windows has no signal that asks a process to end."""
            return {"stopping": serving is not None and serving.cancel()}

        async def permissions(_: dict[str, Any]) -> dict[str, Any]:
            return {"lacking": await ask_permissions()}

        async def folders(_: dict[str, Any]) -> dict[str, Any]:
            return {"lacking": await asyncio.to_thread(ask_for_folders)}

        async def turns(_: dict[str, Any]) -> dict[str, Any]:
            return {"turns": self.headless.describe_turns() | self.runs.describe_running()}

        handlers = {name: self._router.forward(name, can_repeat=True) for name in ("status", "send")}
        handlers[hook.REQUEST] = self._router.forward(hook.REQUEST)
        handlers["turns"] = turns
        with single_instance(paths.state_dir()):
            upgrade_hooks()
            control = ControlServer({**handlers, "stop": stop, "permissions": permissions, "folders": folders})
            async with (
                control,
                contextlib.aclosing(self.headless),
                contextlib.aclosing(self.hosts),
                contextlib.aclosing(self.runs),
            ):
                while True:
                    self.settings = await self._serve_until_edit()
                    gc.unfreeze()  # or each earlier set of parts, which the poller froze, would be kept for good

    async def _serve_until_edit(self) -> Settings:
        """Build the parts and run them. Return the next settings: an edit, or the last good ones if these fail."""
        try:
            async with contextlib.AsyncExitStack() as stack:
                await self._build(stack)
                if self._accepted:
                    gc.collect()  # the parts that these replace
                log.info("Watching %s.", self.disk.user_dir())
                edited = await self._run_parts()
        except SetupError as error:  # such as a channel that Discord does not know
            if self.config is None or self._accepted is None or self._accepted == self.settings:
                raise
            self.config.refuse(error)
            return self._accepted
        log.info("The config has changed, and is now in use.")
        return edited

    async def _run_parts(self) -> Settings:
        """Run the sources, the heartbeat and Discord until the config is edited, and return its settings."""
        change = self.config.await_change(self.settings) if self.config else asyncio.Future[Settings]()
        edited = asyncio.ensure_future(change)
        jobs = (
            self.chats.run(),
            self._heartbeat.run(),
            self.discord.run(),
            DailyBackup(self.settings, self.problems).run(),
        )
        tasks: list[asyncio.Future[Any]] = [*map(asyncio.create_task, jobs), edited]
        is_staying = False
        try:
            # Not `gather`, whose cancellation would close the connection before the overview has signed off.
            pending = set(tasks)
            while not edited.done():
                ended, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
                for task in ended:
                    task.result()
            is_staying = set(self.settings.channel_ids) <= set(edited.result().channel_ids)
            return edited.result()
        finally:
            edited.cancel()
            if self.link.has_been_up:
                self._accepted = self.settings
            try:
                if not is_staying:
                    await self.overviews.sign_off()
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)

    async def _answer_status(self, _: dict[str, Any]) -> dict[str, Any]:
        self._upgrades.look(unless_within=2)
        return dict(msgspec.to_builtins(await self.health.report()))


def run(settings: Settings, timings: Timings | None = None, config: ConfigWatch | None = None) -> None:
    """Run the daemon until SIGTERM, Ctrl+C or a `stop` request."""

    async def until_signalled() -> None:
        serving = asyncio.create_task(App(settings, timings or Timings(), config=config).serve())
        for number in (signal.SIGTERM, signal.SIGINT):
            with contextlib.suppress(RuntimeError):  # Windows has only Ctrl+C, which asyncio handles itself
                asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await serving
        log.info("Stopped.")

    asyncio.run(until_signalled())


@contextmanager
def single_instance(state_dir: Path) -> Iterator[None]:
    """Hold the lock that allows one daemon at a time. The system releases it however its holder ends."""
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
