"""Gathers the status report, checks what `install` added to Cursor, and notices posts and replies that have stalled."""

import asyncio
import time
from collections import Counter
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from bridge.daemon.agents.acp.roster import has_only_other_agents
from bridge.daemon.agents.editor.companion import Companion, compare_installed
from bridge.daemon.agents.editor.hooks.config_file import find_hooks_fault
from bridge.daemon.agents.remote.host import Host
from bridge.daemon.agents.remote.hosts import Hosts
from bridge.daemon.directory import FOLDER_IS_SILENT
from bridge.daemon.mirror.binding import next_step
from bridge.daemon.protocols import Send
from bridge.daemon.replies.notes import needs_reaction
from bridge.daemon.replies.states import Reply
from bridge.daemon.settings import Settings
from bridge.daemon.settings.loading import fingerprint
from bridge.daemon.status.report import (
    AddonReport,
    ChatReport,
    ConfigReport,
    CursorReport,
    Problem,
    QueueReport,
    ReplyReport,
    Report,
    RouteReport,
    status_text,
    to_datetime,
)
from bridge.daemon.store.database import AWAY
from bridge.daemon.wording import counted, duration

if TYPE_CHECKING:
    from bridge.daemon.app import App


_RUN_INSTALL = "Run `cursor-bridge install`."
_RELOAD_WINDOW = "Open a project in an editor window, or reload that window. The Agents window loads no extensions."
NEEDS_DESK = "so /new, Stop and Approve need the desk"
MAX_CLOCK_LEAD_SECONDS = 120


def _check_hooks() -> AddonReport:
    if fault := find_hooks_fault():
        return AddonReport("hooks", False, fault, _RUN_INSTALL)
    return AddonReport("hooks", True, "Installed, and up to date.")


async def _check_companion(companion: Companion) -> AddonReport:
    windows, installed = await companion.windows(), compare_installed()
    if installed == "other":
        return AddonReport("companion", False, "The companion is from another version of the bridge.", _RUN_INSTALL)
    if not windows and installed == "absent":
        return AddonReport("companion", False, f"The companion is not installed, {NEEDS_DESK}.", _RUN_INSTALL)
    if not windows:
        return AddonReport("companion", False, f"The companion runs in no window, {NEEDS_DESK}.", _RELOAD_WINDOW)
    if lacks := set.intersection(*(set(window.lacks) for window in windows)):
        detail = f"This Cursor lacks commands that the companion uses: {', '.join(sorted(lacks))}."
        return AddonReport("companion", False, detail, "Update Cursor and cursor-bridge.")
    return AddonReport("companion", True, f"Running in {counted(len(windows), 'window')}.")


async def check_hosts(hosts: Hosts) -> list[AddonReport]:
    """Check each remote host afresh, and return a row for it. One with a fault is among the problems instead."""
    await hosts.recheck()
    return [_describe_host(host) for host in hosts if not any(host.list_faults())]


def _describe_host(host: Host) -> AddonReport:
    name, lead = f"host {host.name}", host.clock_lead
    if not host.is_connected:
        return AddonReport(name, False, "The bridge is still connecting to it.")
    if abs(lead) > MAX_CLOCK_LEAD_SECONDS:
        detail = f"Its clock is {duration(abs(lead))} {'ahead of' if lead > 0 else 'behind'} this machine's."
        return AddonReport(name, False, f"{detail} Replies are not affected.", "Set the clock that is wrong.")
    return AddonReport(name, True, "Connected, and its hooks are up to date.")


async def check_addons(settings: Settings | None, companion: Companion) -> list[AddonReport]:
    """Return a row for the hooks, unless their route is switched off, and one for the companion.

    A machine with no Cursor, and with other agents, has no rows.
    """
    if settings is not None and await asyncio.to_thread(has_only_other_agents, settings):
        return []
    uses_hooks = settings is None or "hook" in settings.delivery.routes
    reports = [_check_hooks()] if uses_hooks else []
    return [*reports, await _check_companion(companion)]


MAX_CHATS_NAMED = 10


class Health:
    """Builds the daemon's status report. It describes the reading of the first kind's source."""

    def __init__(self, app: "App") -> None:
        self._app, self._chats, self._dispatch = app, app.chats, app.dispatch
        self._source = next(iter(app.sources.values()))
        self._config = ConfigReport(str(app.config.file) if app.config else "", fingerprint(app.settings))

    async def describe(self) -> str:
        """Return the answer to `/status`, which counts only the chats that the config includes."""
        store, directory = self._app.store, self._app.directory
        report = replace(
            await self.report(),
            chats=len(directory.list_chats()),
            threads=sum(bool(binding.thread_id) for binding in directory.list_bindings()),
            pending_chats=sum([await directory.allows(each) for each in self._chats.list_pending().values()]),
        )
        obstacles = {}
        for reply in store.inbox.open():
            if reply.hold.kind == "unreachable" and directory.includes(reply.chat_id):
                obstacles[store.bindings[reply.chat_id].thread_id or 0] = reply.note.details
        return status_text(report, await self._dispatch.list_out_of_reach(), bool(store.facts.get(AWAY)), obstacles)

    async def report(self) -> Report:
        """Check the routes, add-ons and hosts, and return the daemon's present state."""
        store, dispatch = self._app.store, self._dispatch
        condition, last = self._source.find_condition(), await store.inbox.latest()
        states = Counter(reply.state for reply in store.inbox.open())
        routes, has_no_cursor = [], await self._app.headless.has_only_other_makes()
        for name in dispatch.list_routes(None, Send):
            if has_no_cursor and not dispatch.runs_process(name):
                continue
            obstacle = (await dispatch.reach(name, None, Send)).obstacle
            if obstacle is None:
                routes.append(RouteReport(name, True, None, False))
            elif not dispatch.runs_process(name):  # headless agents are an addition, so having none is no fault
                routes.append(RouteReport(name, False, obstacle, obstacle == dispatch.routes[name].optional_obstacle))
        out_of_reach = await dispatch.list_out_of_reach()
        backlog = await store.outbox.count_pending()
        posts = sum(count for chat_id, count in backlog.items() if self._app.directory.includes(chat_id))
        addons = await check_addons(self._app.settings, self._app.companion)
        addons += await check_hosts(self._app.hosts)
        return Report(
            running=True,
            connected=self._app.link.is_up,
            last_poll_at=to_datetime(condition.read_at) if condition.read_at else None,
            cursor=CursorReport(condition.health, condition.detail, condition.path),
            chats=sum(not (head.is_draft or head.is_subagent) for head in self._app.directory.heads.values()),
            pending_chats=len(self._chats.list_pending()),
            threads=sum(binding.thread_id is not None for binding in store.bindings.all()),
            queue=QueueReport(states["queued"], states["sending"], states["unconfirmed"], posts),
            routes=routes,
            out_of_reach=[ChatReport(binding.chat_id, binding.title) for binding in out_of_reach[:MAX_CHATS_NAMED]],
            last_reply=_report_reply(last) if last else None,
            problems=list(dict.fromkeys(problem.text for problem in self._app.problems.find_all())),
            addons=addons,
            config=self._config,
            learnt=self._app.hooks.observations.current,
        )


def _report_reply(reply: Reply) -> ReplyReport:
    settled_at = to_datetime(reply.settled_at) if reply.settled_at else None
    reason = " ".join(reply.note.details) if reply.hold.kind == "unreachable" else reply.note.reason
    return ReplyReport(
        str(reply.id), reply.state, reply.attempt.route, reason, to_datetime(reply.written_at), settled_at
    )


CHECKS_PER_LIMIT = 12
STALLED = "{what} made no progress for {time}, and the bridge cannot tell why. If this stays, restart it."

Waiting = tuple[str, str, object, float]  # what waits, its chat, a value that changes with progress, and extra time


class Stalls:
    """Reports a problem for each chat whose posts or replies have waited too long with no known cause."""

    def __init__(self, app: "App") -> None:
        self._app, self._delivery = app, app.replies.workers
        self._since: dict[Waiting, float] = {}
        self._checked_at = float("-inf")
        app.problems.watch(self._find_problems)

    async def look(self) -> None:
        """Note what is waiting, and since when. Call it at each heartbeat: it works only every few seconds."""
        app, now = self._app, time.monotonic()
        if now - self._checked_at < app.timings.no_progress / CHECKS_PER_LIMIT:
            return
        self._checked_at = now
        waiting: list[Waiting] = []
        if not app.link.detail:  # trouble with the connection explains every wait
            waiting += self._find_waiting_threads(await app.store.outbox.count_pending())
            waiting += self._find_waiting_replies()
        self._since = {each: self._since.get(each, now) for each in waiting}

    def _find_problems(self) -> list[Problem]:
        app, now = self._app, time.monotonic()
        limit = app.timings.no_progress
        stalled = [(what, chat) for (what, chat, _, extra), since in self._since.items() if now - since > limit + extra]
        for workers in app.discord_workers:
            stalled += [(f"{workers.name} has", key) for key in workers.stuck(limit) if not self._awaits_thread(key)]
        stalled += [("A reply has", key) for key in self._delivery.stuck(limit)]
        # One line a chat, since a stuck step and the posts behind it are the same fault.
        by_chat = {chat_id: what for what, chat_id in reversed(stalled)}
        return [self._describe(what, chat_id) for chat_id, what in by_chat.items()]

    def _awaits_thread(self, chat_id: str) -> bool:
        binding = self._app.store.bindings.get(chat_id)
        return binding is not None and binding.thread_id is None

    def _describe(self, what: str, chat_id: str) -> Problem:
        binding = self._app.store.bindings.get(chat_id)
        if binding and self._app.directory.find_inclusion(chat_id) is None:  # so its title may be private
            where = f"<#{binding.thread_id}>: " if binding.thread_id else ""
            return Problem(f"{where}Posts are waiting. {FOLDER_IS_SILENT}", "stalled", stops_mirroring=True)
        text = STALLED.format(what=what, time=duration(self._app.timings.no_progress).removesuffix(" 0s"))
        if binding is None:
            return Problem(text, "stalled", stops_mirroring=True)
        # The notice gives no title, which could neither be taken back nor be kept to its own channel's readers.
        notice = f"<#{binding.thread_id}>: {text}" if binding.thread_id else text
        return Problem(f"“{binding.title}”: {text}", "stalled", notice, stops_mirroring=True)

    def _is_held(self, chat_id: str) -> bool:
        """Return whether posting to the chat's channel is on hold."""
        app = self._app
        return app.link.is_up and bool(app.link.find_hold(app.store.bindings[chat_id].channel_id))

    def _is_explained(self, chat_id: str, *topics: str) -> bool:
        """Return whether a failing worker, or a problem on one of these topics, accounts for the chat's wait."""
        app = self._app
        is_failing = any(chat_id in workers.failures for workers in (*app.discord_workers, self._delivery))
        return is_failing or any(f"{topic}:{chat_id}" in app.problems for topic in topics)

    def _find_waiting_threads(self, backlog: Collection[str]) -> Iterator[Waiting]:
        store = self._app.store
        threads = sum(binding.thread_id is not None for binding in store.bindings.all()) if backlog else 0
        unmarked = [reply for reply in store.inbox.alive() if needs_reaction(reply)]
        for chat_id in {*backlog, *(reply.chat_id for reply in unmarked)}:
            binding = store.bindings[chat_id]
            is_put_away = binding.is_unbound or next_step(binding.state, has_work=True) == "idle"
            if is_put_away or self._app.directory.find_inclusion(chat_id) is False or self._is_held(chat_id):
                continue
            if self._is_explained(chat_id, "thread", "send", "edit"):
                continue
            if binding.thread_id is None:  # new threads queue behind one another
                yield "Making its thread has", chat_id, threads, 0
            elif chat_id in backlog:
                yield "Posts have", chat_id, store.outbox.moves[chat_id], 0
            elif not self._is_explained(chat_id, "react"):
                yield "A reaction has", chat_id, tuple(reply.id for reply in unmarked if reply.chat_id == chat_id), 0

    def _find_waiting_replies(self) -> Iterator[Waiting]:
        store = self._app.store
        for chat_id in self._app.discord.list_unread():
            if not self._is_explained(chat_id, "intake"):
                yield "Reading a reply has", chat_id, store.bindings[chat_id].read_up_to, 0
        oldest_by_chat = {reply.chat_id: reply for reply in reversed(store.inbox.open())}
        for chat_id, reply in oldest_by_chat.items():
            if not (self._shows_reason(reply) or self._is_explained(chat_id, "intake") or self._is_held(chat_id)):
                extra = self._app.timings.receipt_wait if reply.state == "sending" else 0
                yield "A reply has", chat_id, (reply.id, reply.state, reply.hold.kind), extra

    def _shows_reason(self, reply: Reply) -> bool:
        """Return whether the thread already shows why the reply waits."""
        if reply.hold.kind == "turn":  # true only while there is a turn
            return self._app.store.bindings[reply.chat_id].mirror.phase in ("running", "stalled")
        has_note = reply.hold.kind is not None or reply.awaits_send
        return reply.state in ("unconfirmed", "continuing") or (reply.state == "queued" and has_note)
