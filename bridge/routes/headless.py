"""The `headless` route: every command, at any time, to the agents that the bridge runs itself."""

import asyncio
import contextlib
import os
import uuid
from dataclasses import replace

from bridge import paths
from bridge.errors import BridgeError
from bridge.headless.chat import HeadlessChat
from bridge.headless.options import match_choice
from bridge.headless.prompts import list_images
from bridge.headless.session import LiveSession
from bridge.headless.worktrees import in_new_worktree
from bridge.live import Choice, Outcome, Reach, Setting
from bridge.model import ChatHead
from bridge.parts import Parts
from bridge.ports import Answer, Approve, Command, Configure, MakeWay, Reject, Route, Send, Start, Stop
from bridge.sync import briefing
from bridge.workspace import Workspace
from bridge.worktrees import Worktrees

NOT_HERE = "A headless agent runs on the bridge's own machine, in a folder, and this project is not one."
NO_CHAT = "The bridge has no transcript of this chat."
BUSY = "The agent is still on its last turn."
NOT_OPEN = "The agent is no longer waiting for that, or does not offer that answer."
SILENT = "The agent was given it, but has shown no sign of working on it."
SLOW = "The agent did not answer. Try again, or stop its turn first."
CALLED_OFF = "You stopped the agent before it was given this."
LOST_PAST = "The agent could not load this chat's session, so it was given a summary of the chat."


class HeadlessRoute(Route[Command]):
    sources = ("headless",)
    commands = (Send, Stop, Approve, Reject, Answer, Configure, Start)
    needs_editor = False

    def __init__(self, parts: Parts) -> None:
        self._parts, self._agents, self._library = parts, parts.headless, parts.headless.library
        self._is_wanted: dict[str, bool] = {}  # by chat, of a reply that its agent has yet to be given
        self._failed: dict[str, tuple[float, str]] = {}  # until when a chat's agent is not started again, and why

    async def reach(self, chat: ChatHead | None, kind: type[Command]) -> Reach:
        folder = chat.workspace if chat else None
        if kind is Start and (folder is None or Workspace(folder).is_remote or os.path.isfile(folder)):
            return Reach(NOT_HERE)
        session = self._agents.sessions.get(chat.id) if chat else None
        if kind not in (Send, Start) or (session and session.is_busy):
            return Reach(is_lasting=True)
        until, failure = self._failed.get(chat.id if chat else "", (0, ""))
        if obstacle := failure if self._parts.clock.monotonic() < until else self._agents.find_obstacle(folder):
            return Reach(obstacle)
        no_room = self._agents.explain_no_room(chat.id) if chat else None
        return Reach(no_room, is_lasting=True, is_only_busy=bool(no_room))

    async def run(self, head: ChatHead, command: Command) -> Outcome:
        try:
            await self._library.load()
            if isinstance(command, Start):
                return Outcome("sent", chat_id=await self._start(head, command))
            if (chat := self._library.chats.get(head.id)) is None:
                return Outcome("refused", NO_CHAT)
            if isinstance(command, Send):
                return await self._send(chat, command)
            if isinstance(command, Configure):
                return Outcome("sent", (await self._configure(chat, command)).name)
            assert not isinstance(command, MakeWay)  # which is not among its commands
            return Outcome("sent") if await self._press(chat, command) else Outcome("refused", NOT_OPEN)
        except BridgeError as error:
            return Outcome("unsent", str(error))

    def list_choices(self, chat_id: str | None, setting: Setting) -> list[Choice]:
        chat = self._library.chats.get(chat_id or "")
        current = chat.record.settings.get(setting) if chat else None
        return [replace(each, is_current=each.value == current) for each in self._library.offers.get(setting, ())]

    async def _start(self, draft: ChatHead, command: Start) -> str:
        head = ChatHead(
            str(uuid.uuid4()),
            draft.name,
            draft.workspace,
            self._parts.clock.now(),
            worktree=draft.worktree or Worktrees().find(draft.workspace),
            is_headless=True,
        )
        chat = self._library.draft(head, os.path.realpath(self._parts.disk.user_dir()))
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(self._agents.use(chat))
            if command.in_worktree:
                chat.record.head = await stack.enter_async_context(in_new_worktree(head, paths.worktrees_dir()))
            session = await self._agents.wake(chat)
            try:
                for setting, typed in command.settings.items():
                    await self._choose(session, setting, typed)
                await self._prompt(chat, session, command.prompt)
            except BaseException:
                await self._agents.end(chat.id)
                raise
        return chat.id

    async def _send(self, chat: HeadlessChat, command: Send) -> Outcome:
        async with self._agents.use(chat):
            session = self._agents.sessions.get(chat.id)
            if session and session.is_busy and not command.interrupts and session.requests.list_kinds() != {"plan"}:
                return Outcome("unsent", BUSY)
            self._is_wanted[chat.id] = True
            try:
                if session:
                    await session.cancel(is_replaced=True)
                session = await self._agents.wake(chat)
                if not self._is_wanted.pop(chat.id):
                    return Outcome("refused", CALLED_OFF)
                await self._prompt(chat, session, command.text)
            except BridgeError as error:
                self._failed[chat.id] = self._parts.clock.monotonic() + self._parts.timings.parked_retry, str(error)
                raise
            finally:
                self._is_wanted.pop(chat.id, None)
                if chat.record.status == "running" and not (session and session.is_busy):  # no prompt has replaced it
                    chat.end("stopped")
        return Outcome("sent", SILENT)

    async def _prompt(self, chat: HeadlessChat, session: LiveSession, text: str) -> None:
        images = await asyncio.to_thread(list_images, text, paths.attachments_dir()) if session.takes_images else []
        words = text
        if has_lost_past := session.has_lost_past:
            past = briefing.recollect(await self._library.read_whole(chat))
            words = briefing.write_briefing(chat.record.head.name, past, text)
        chat.begin(text)
        if has_lost_past:
            chat.remark(LOST_PAST)
        self._library.chats[chat.id] = chat
        chat.touch()
        try:
            await self._library.read(chat)  # which saves it, so that no agent works unrecorded
        except BaseException:
            chat.end("failed", NO_CHAT)
            raise
        session.prompt([{"type": "text", "text": words}, *images])

    async def _configure(self, chat: HeadlessChat, command: Configure) -> Choice:
        """A sleeping agent is told when it next wakes."""
        async with self._agents.locks[chat.id]:
            session = self._agents.sessions.get(chat.id)
            if session and not session.is_gone:
                choice = await self._choose(session, command.setting, command.typed)
            else:
                choice = match_choice(command.setting, self.list_choices(chat.id, command.setting), command.typed)
                chat.record.settings[command.setting] = choice.value
        chat.touch()
        return choice

    async def _choose(self, session: LiveSession, setting: Setting, typed: str) -> Choice:
        try:
            return await asyncio.wait_for(session.choose(setting, typed), self._parts.timings.agent_cancel)
        except TimeoutError:
            raise BridgeError(SLOW) from None

    async def _press(self, chat: HeadlessChat, command: Stop | Approve | Reject | Answer) -> bool:
        if isinstance(command, Stop) and chat.id in self._is_wanted:
            self._is_wanted[chat.id] = False
            return True
        session = self._agents.sessions.get(chat.id)
        if session is None or not session.is_busy:
            return False
        session.heard_at = self._parts.clock.monotonic()  # its silence was only a wait for this
        match command:
            case Stop():
                await session.cancel()
                return True
            case Approve():
                return session.requests.decide(command.call_id, "allow_always" if command.always else "allow_once")
            case Reject():
                return session.requests.decide(command.call_id, "reject_once")
            case Answer():
                return session.requests.answer(command.call_id, command.picks)
