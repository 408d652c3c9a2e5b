"""The agents' processes: one for each chat that needs one, started on demand and ended when idle."""

import asyncio
import os
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import filterfalse

from bridge import paths
from bridge.checkpoints import Checkpoints
from bridge.clock import Clock
from bridge.errors import BridgeError
from bridge.files.privacy import FileRule
from bridge.headless.chat import HeadlessChat
from bridge.headless.library import CUT_OFF, Library
from bridge.headless.peer import AUTH_REQUIRED, AgentError
from bridge.headless.process import AgentProcess
from bridge.headless.program import find_command, make_environment
from bridge.headless.session import LiveSession
from bridge.settings import Settings
from bridge.sync.markdown import inline_code
from bridge.sync.posts import shown
from bridge.sync.timings import Timings
from bridge.sync.wording import counted

FULL = "`most_running` allows {agents} at once, and none has finished. Wait for one, stop one, or raise that limit."
NO_FOLDER = "This project's folder no longer exists on that machine. Restore it, or use `/new` in another project."
NO_ANSWER = "The agent did not answer within {seconds:g} seconds. Check that it starts at the desk, and is signed in."
NOT_SAVED = "Checkpoints leave out {names}, so what the agent does there cannot be taken back."
NOT_STARTED = "The agent's program cannot be started ({cause}). Check `command` under `[headless]`, or reinstall it."

MAX_NAMED_FILES = 5
BACKGROUND_SECONDS = 24 * 3600  # for which an idle agent is kept for the sake of a command that it has left running


class HeadlessAgents:
    def __init__(self, library: Library, settings: Settings, timings: Timings, clock: Clock) -> None:
        self.library, self.settings, self._timings, self._clock = library, settings, timings, clock
        self.sessions: dict[str, LiveSession] = {}
        self.locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.starting = asyncio.Lock()  # Cursor's agent rewrites its config file as it starts, and when given a model
        self._checkpoints = Checkpoints(paths.checkpoints_dir())
        self._background: set[asyncio.Task[tuple[str, str]]] = set()
        self._in_use: Counter[str] = Counter()  # by a command, which may still be starting the agent

    async def find_obstacle(self, folder: str | None) -> str | None:
        """Say what keeps any agent from starting in that folder. macOS can hold a look at it until a dialog is shut."""
        return await asyncio.to_thread(self._find_obstacle, folder)

    def _find_obstacle(self, folder: str | None) -> str | None:
        try:
            find_command(self.settings.headless.command)
        except BridgeError as error:
            return str(error)
        return NO_FOLDER if folder is not None and not os.path.isdir(folder) else None

    def explain_no_room(self, chat_id: str) -> str | None:
        """An idle agent makes way for another, so only those at work count."""
        busy = {*+self._in_use, *(each for each, session in self.sessions.items() if session.is_busy)}
        most = self.settings.headless.most_running
        return FULL.format(agents=counted(most, "headless agent")) if len(busy - {chat_id}) >= most else None

    @asynccontextmanager
    async def use(self, chat: HeadlessChat) -> AsyncIterator[None]:
        """Hold a chat's place among those that run, for one command at a time."""
        if no_room := self.explain_no_room(chat.id):
            raise BridgeError(no_room)
        self._in_use[chat.id] += 1
        try:
            async with self.locks[chat.id]:
                yield
        finally:
            self._in_use[chat.id] -= 1

    async def wake(self, chat: HeadlessChat) -> LiveSession:
        """The chat's session, which is started if need be. Call within `use`."""
        if (session := self.sessions.get(chat.id)) and not session.is_gone:
            return session
        await self.end(chat.id)
        while len({*self.sessions, *+self._in_use}) > self.settings.headless.most_running and (
            idle := self._list_idle()
        ):
            await self.end(idle[0])
        if obstacle := await self.find_obstacle(chat.record.head.workspace):
            raise BridgeError(obstacle)
        async with self.starting:
            try:
                return await self._start(chat, is_last_try=False)
            except AgentError as error:
                if error.code == AUTH_REQUIRED:
                    raise
            await asyncio.sleep(self._timings.agent_retry)
            return await self._start(chat, is_last_try=True)

    async def _start(self, chat: HeadlessChat, is_last_try: bool) -> LiveSession:
        try:
            async with asyncio.timeout(self._timings.agent_start):
                session = self.sessions[chat.id] = await self._launch(chat)
                await session.open(is_last_try)
            await self.library.keep_offers({setting: offer.choices for setting, offer in session.offers.items()})
        except BaseException as error:
            await self.end(chat.id)
            if isinstance(error, TimeoutError):
                raise BridgeError(NO_ANSWER.format(seconds=self._timings.agent_start)) from None
            raise
        return session

    async def take_checkpoint(self, chat: HeadlessChat) -> tuple[str, str]:
        """Save a chat's folder. Returns why that failed, and a remark on files newly left out. Either may be empty."""
        try:
            checkpoint = await self._checkpoints.take(chat.record.head.workspace or "", chat.id)
        except BridgeError as error:
            return str(error), ""
        new = [path for path in checkpoint.left_out if path not in chat.named_as_unsaved]
        if not new:
            return "", ""
        chat.named_as_unsaved.update(new)
        rule = FileRule(self.settings.cursor, chat.record.head.workspace, chat.record.head.worktree)
        nameable = await asyncio.to_thread(list, filterfalse(rule.is_excluded, new[:MAX_NAMED_FILES]))
        names = [inline_code(shown(path, 100)) for path in nameable]
        if len(new) > len(names):
            names.append(counted(len(new) - len(names), "other file"))
        return "", NOT_SAVED.format(names=", ".join(names))

    def _checkpoint_in_background(self, chat: HeadlessChat) -> None:
        """An agent that takes up work by itself cannot be held, so its folder is saved as early as can be."""
        task = asyncio.create_task(self.take_checkpoint(chat))
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    async def end(self, chat_id: str) -> None:
        if session := self.sessions.get(chat_id):
            await session.close(CUT_OFF)
            if self.sessions.get(chat_id) is session:
                del self.sessions[chat_id]
                if chat := self.library.chats.get(chat_id):
                    chat.forget_saved()

    async def end_idle(self) -> None:
        idle_limit = self.settings.headless.idle_minutes * 60
        for chat_id in self._list_idle():
            if chat_id not in self._list_idle():  # it has been given work while another was being ended
                continue
            session = self.sessions[chat_id]
            limit = max(idle_limit, BACKGROUND_SECONDS) if session.has_background_work else idle_limit
            if session.is_gone or self._clock.monotonic() - session.heard_at >= limit:
                await self.end(chat_id)

    async def aclose(self) -> None:
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)
        await asyncio.gather(*map(self.end, list(self.sessions)))
        await self.library.close()

    def _list_idle(self) -> list[str]:
        """Return the chats whose agents could be ended: the longest idle first, and last any with background work."""
        idle = (each for each, session in self.sessions.items() if not (session.is_busy or self._in_use[each]))
        return sorted(idle, key=lambda each: (self.sessions[each].has_background_work, self.sessions[each].heard_at))

    async def _launch(self, chat: HeadlessChat) -> LiveSession:
        command, folder = find_command(self.settings.headless.command), chat.record.head.workspace or ""
        environment = make_environment(self.settings) | {"CURSOR_CONVERSATION_ID": chat.id}
        try:
            process = await AgentProcess.start(command, folder, environment)
        except OSError as error:
            raise BridgeError(NOT_STARTED.format(cause=error.strerror)) from None
        return LiveSession(chat, process, self._clock, self._timings, lambda: self._checkpoint_in_background(chat))
