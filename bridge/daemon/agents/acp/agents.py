"""Runs the agents of headless chats: a process for each chat that needs one, started on demand and ended when idle."""

import asyncio
import os
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from itertools import filterfalse

from bridge.base import paths
from bridge.base.head import ChatHead
from bridge.base.processes import OWN_WORK_VARIABLE
from bridge.daemon.agents.acp.advertised import list_option_choices
from bridge.daemon.agents.acp.chat import HeadlessChat
from bridge.daemon.agents.acp.process import AUTH_REQUIRED, AgentError, AgentProcess, Keeper
from bridge.daemon.agents.acp.roster import (
    AGENT_GONE,
    AGENT_REPLACED,
    NamedAgent,
    Roster,
    has_only_other_agents,
    read_roster,
)
from bridge.daemon.agents.acp.session import LiveSession
from bridge.daemon.agents.acp.transcripts import CUT_OFF, ChatLibrary
from bridge.daemon.mirror.markdown import inline_code
from bridge.daemon.mirror.posts import shown
from bridge.daemon.project.checkpoints import Checkpoint, Checkpoints
from bridge.daemon.project.privacy import FileRule
from bridge.daemon.protocols import Choice
from bridge.daemon.settings import CURSOR, Settings
from bridge.daemon.wording import counted, project_name
from bridge.daemon.workers import Clock, Timings
from bridge.errors import BridgeError

TOO_MANY_AGENTS = (
    "`most_running` allows {agents} at once, and none has finished. Wait for one, stop one, or raise that limit."
)
NO_FOLDER = "This project's folder no longer exists on that machine. Restore it, or use `/new` in another project."
START_TIMED_OUT = (
    "The agent did not answer within {seconds:g} seconds. Check that it starts at the desk, and is signed in."
)
FILES_LEFT_OUT = "Checkpoints leave out {names}, so what the agent does there cannot be taken back."
NOT_STARTED = "The agent's program cannot be started ({cause}). Check its `command` in the config, or reinstall it."
BRIDGE_STOPPING = "The bridge is stopping. Try again when it is back."

MAX_NAMED_FILES = 5
BACKGROUND_SECONDS = 24 * 3600  # for which an idle agent is kept for the sake of a command that it has left running


async def start_process(agent: NamedAgent, folder: str, keeper: Keeper | None = None, **variables: str) -> AgentProcess:
    """Start an agent's program in a folder, or raise a BridgeError that says why it cannot be."""
    command = await asyncio.to_thread(agent.find_command)
    try:
        return await AgentProcess.start(command, folder, agent.make_environment() | variables, keeper)
    except OSError as error:
        raise BridgeError(NOT_STARTED.format(cause=error.strerror)) from None


class HeadlessAgents:
    """Starts and ends the agents of headless chats, and keeps their number within `most_running`."""

    def __init__(self, library: ChatLibrary, settings: Settings, timings: Timings, clock: Clock) -> None:
        self.library, self.settings, self._timings, self._clock = library, settings, timings, clock
        self.sessions: dict[str, LiveSession] = {}
        self.locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._config_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # by program
        self.checkpoints = Checkpoints(paths.checkpoints_dir())
        self.on_own_work: Callable[[ChatHead], None] = lambda head: None  # an agent has gone on by itself
        self._keeper = Keeper()
        self._in_use: Counter[str] = Counter()  # by a command, which may still be starting the agent
        self.roster = read_roster(settings)  # as of the last `refresh_roster`
        self._replaced: set[str] = set()  # chats whose agent, at its last start, turned out to be of another make
        self._started_as: dict[str, NamedAgent] = {}  # by chat, its agent as the config had it at its last start
        self._is_closing = False

    async def refresh_roster(self) -> Roster:
        """Look for the agents again, since one can be installed or removed at any time, and return them."""
        self.roster = await asyncio.to_thread(read_roster, self.settings)
        return self.roster

    async def list_others(self, head: ChatHead) -> list[str]:
        """Return the installed agents but the chat's own. A chat of the editor or the terminal counts as Cursor's."""
        return [name for name in (await self.refresh_roster()).installed if name != (head.agent or CURSOR)]

    async def has_only_other_makes(self) -> bool:
        """Return whether this machine has agents and no Cursor, so that Cursor needs no mention."""
        return await asyncio.to_thread(has_only_other_agents, self.settings)

    async def has_lost_agent(self, head: ChatHead) -> bool:
        """Return whether a chat's agent has been uninstalled, taken out of the config, or replaced by another make."""
        return self.is_replaced(head) or await self.find_obstacle(replace(head, workspace=None)) is not None

    def is_replaced(self, head: ChatHead) -> bool:
        """Return whether a chat's agent turned out to be of another make, and its config has not changed since."""
        with suppress(BridgeError):
            return head.id in self._replaced and self.find_agent(head) == self._started_as[head.id]
        return False

    async def find_obstacle(self, head: ChatHead | None) -> str | None:
        """Return why a chat's agent cannot start in its folder, or None. Given None, it asks whether any agent can.

        It runs in a thread, since macOS can block a look at a folder until a dialog is closed.
        """
        if head is None or head.id not in self.library.chats:  # the default depends on what is installed
            await self.refresh_roster()
        if head is None and self.roster.installed:
            return None
        return await asyncio.to_thread(self._find_obstacle, head or ChatHead(""))

    def _find_obstacle(self, head: ChatHead) -> str | None:
        try:
            self.find_agent(head).find_command()
        except BridgeError as error:
            return str(error)
        return NO_FOLDER if head.workspace is not None and not os.path.isdir(head.workspace) else None

    def find_agent(self, head: ChatHead) -> NamedAgent:
        """Return a chat's own agent, or the one that a draft asks for. Raise a BridgeError if there is none."""
        chat = self.library.chats.get(head.id)
        if chat is None:
            return self.roster.choose(head.agent)
        name = chat.record.head.agent
        if (agent := self.roster.agents.get(name)) is None:
            raise BridgeError(AGENT_GONE.format(name=name))
        if not chat.record.make and agent.program != chat.record.program:  # otherwise the handshake will tell
            raise BridgeError(AGENT_REPLACED.format(name=name))
        return agent

    def explain_no_room(self, chat_id: str) -> str | None:
        """Return why this chat's agent must wait for others, or None. Idle agents make way, so they do not count."""
        busy = {each for each, session in self.sessions.items() if session.is_busy} | self._list_in_use()
        limit = self.settings.headless.most_running
        if len(busy - {chat_id}) < limit:
            return None
        return TOO_MANY_AGENTS.format(agents=counted(limit, "headless agent"))

    @asynccontextmanager
    async def use(self, chat: HeadlessChat) -> AsyncIterator[None]:
        """Count a chat as running and hold its lock, for one command. Raises a BridgeError if there is no room."""
        if no_room := self.explain_no_room(chat.id):
            raise BridgeError(no_room)
        self._in_use[chat.id] += 1
        try:
            async with self.locks[chat.id]:
                yield
        finally:
            self._in_use[chat.id] -= 1

    async def wake(self, chat: HeadlessChat) -> LiveSession:
        """Return the chat's session, and start its agent if it has none. Call it within `use`."""
        session = self.sessions.get(chat.id)
        if session and not (session.is_gone or self._needs_new_env(chat.id, session)):
            return session
        await self.end(chat.id)
        await self._make_room()
        if obstacle := await self.find_obstacle(chat.record.head):
            raise BridgeError(obstacle)
        async with self.lock_config(self.find_agent(chat.record.head).program):
            try:
                return await self._start(chat, is_last_try=False)
            except AgentError as error:
                if error.code == AUTH_REQUIRED:
                    raise
            await asyncio.sleep(self._timings.agent_retry)
            return await self._start(chat, is_last_try=True)

    def lock_config(self, program: str) -> asyncio.Lock:
        """Return the lock to hold while an agent of that program starts, or is given a setting.

        Cursor's agent rewrites its config file at both. Other programs do not share that file, and so do not wait.
        """
        return self._config_locks[CURSOR if program == "agent" else program]  # Cursor's CLI has both names

    def _needs_new_env(self, chat_id: str, session: LiveSession) -> bool:
        """Return whether a running agent's `env` has been edited, as for a new key, and a restart would cut nothing."""
        started = self._started_as[chat_id]
        is_edited = self.roster.agents.get(started.name, started).env != started.env
        return is_edited and not (session.is_busy or session.has_background_work)

    async def _make_room(self) -> None:
        """End idle agents for as long as there are more than `most_running` allows."""
        while len({*self.sessions, *self._list_in_use()}) > self.settings.headless.most_running:
            idle = self._list_idle()
            if not idle:
                return
            await self.end(idle[0])

    async def _start(self, chat: HeadlessChat, is_last_try: bool) -> LiveSession:
        try:
            async with asyncio.timeout(self._timings.agent_start):
                session = self.sessions[chat.id] = await self._launch(chat)
                await session.open(is_last_try, lambda: self._check_make(chat))
            offers: dict[str, list[Choice]] = {setting: offer.choices for setting, offer in session.offers.items()}
            offers["option"] = list(list_option_choices(chat.record.options))
            await self.library.save_offers(chat.record.head.agent, offers)
        except BaseException as error:
            await self.end(chat.id)
            if isinstance(error, TimeoutError):
                raise BridgeError(START_TIMED_OUT.format(seconds=self._timings.agent_start)) from None
            raise
        return session

    async def _launch(self, chat: HeadlessChat) -> LiveSession:
        if self._is_closing:
            raise BridgeError(BRIDGE_STOPPING)
        head = chat.record.head
        agent = self._started_as[chat.id] = self.find_agent(head)
        chat.record.program = agent.program
        variables = {"CURSOR_CONVERSATION_ID": chat.id, OWN_WORK_VARIABLE: chat.id}
        process = await start_process(agent, head.workspace or "", self._keeper, **variables)
        return LiveSession(chat, process, self._clock, self._timings, lambda: self.on_own_work(chat.record.head))

    def _check_make(self, chat: HeadlessChat) -> None:
        """Record which make a chat's agent says it is, or raise a BridgeError if the chat has had another."""
        if chat.record.make not in ("", chat.make.identity):
            self._replaced.add(chat.id)
            raise BridgeError(AGENT_REPLACED.format(name=chat.record.head.agent))
        self._replaced.discard(chat.id)
        chat.record.make = chat.make.identity

    async def take_checkpoint(self, chat: HeadlessChat) -> tuple[Checkpoint | str, str]:
        """Save a chat's folder. Returns the checkpoint or why that failed, and any remark on files newly left out."""
        try:
            checkpoint = await self.checkpoints.take(chat.record.head.workspace or "", chat.id)
        except BridgeError as error:
            return str(error), ""
        new = [path for path in checkpoint.left_out if path not in chat.reported_left_out]
        if not new:
            return checkpoint, ""
        chat.reported_left_out.update(new)
        rule = FileRule(self.settings.cursor, chat.record.head.workspace, chat.record.head.worktree)
        nameable = await asyncio.to_thread(list, filterfalse(rule.is_excluded, new[:MAX_NAMED_FILES]))
        names = [inline_code(shown(path, 100)) for path in nameable]
        if len(new) > len(names):
            names.append(counted(len(new) - len(names), "other file"))
        return checkpoint, FILES_LEFT_OUT.format(names=", ".join(names))

    async def end(self, chat_id: str) -> None:
        """End a chat's agent, if it has one. A turn that this cuts off is recorded as failed."""
        if session := self.sessions.get(chat_id):
            await session.close(CUT_OFF)
            if self.sessions.get(chat_id) is session:
                del self.sessions[chat_id]
                if chat := self.library.chats.get(chat_id):
                    chat.forget_saved()

    async def end_idle(self) -> None:
        """End the agents that have exited, or have been idle for longer than `idle_minutes`."""
        idle_limit = self.settings.headless.idle_minutes * 60
        for chat_id in self._list_idle():
            if chat_id not in self._list_idle():  # it has been given work while another was being ended
                continue
            session = self.sessions[chat_id]
            limit = max(idle_limit, BACKGROUND_SECONDS) if session.has_background_work else idle_limit
            if session.is_gone or self._clock.monotonic() - session.last_activity_at >= limit:
                await self.end(chat_id)

    def describe_turns(self) -> dict[str, str]:
        """Return a line for each chat whose turn is starting or under way, by chat id: its name and what it does."""
        lines, stalled_since = {}, self._clock.monotonic() - self._timings.stall
        for chat_id in sorted({*self.sessions, *self._list_in_use()}):
            session, chat = self.sessions.get(chat_id), self.library.chats.get(chat_id)
            if session and session.is_busy:
                state = session.describe_turn(stalled_since)
            elif self._in_use[chat_id]:
                state = "is starting"
            else:
                continue
            name = "A new chat"
            if chat:
                head = chat.record.head
                name = f"{shown(head.name or 'A chat', 80)} ({project_name(head.workspace)})"
            lines[chat_id] = f"{name} {state}"
        return lines

    async def aclose(self) -> None:
        """Ask every agent to cancel its turn, end it within a bounded time, and save and close the transcripts."""
        self._is_closing = True
        with suppress(asyncio.CancelledError):  # a second Ctrl+C, which cuts only this wait short
            await asyncio.gather(*(session.cut_off(CUT_OFF) for session in self.sessions.values()))
        await asyncio.gather(*map(self.end, list(self.sessions)))
        await self.library.close()

    def _list_in_use(self) -> set[str]:
        return {chat_id for chat_id, commands in self._in_use.items() if commands}

    def _list_idle(self) -> list[str]:
        """Return the chats whose agents could be ended: the longest idle first, and last any with background work."""
        idle = (each for each, session in self.sessions.items() if not (session.is_busy or self._in_use[each]))
        return sorted(
            idle, key=lambda each: (self.sessions[each].has_background_work, self.sessions[each].last_activity_at)
        )
