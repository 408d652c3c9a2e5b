"""The `headless` route: every command, at any time, to the agents that the bridge runs itself."""

import asyncio
import contextlib
import os
import sqlite3
import uuid
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from bridge.base import paths
from bridge.base.head import ChatHead
from bridge.base.workspace import Workspace, Worktrees
from bridge.daemon.agents.acp.advertised import list_option_choices
from bridge.daemon.agents.acp.chat import HeadlessChat
from bridge.daemon.agents.acp.content import Json, list_images
from bridge.daemon.agents.acp.offers import match_choice
from bridge.daemon.agents.acp.requests import NOT_OPEN
from bridge.daemon.agents.acp.resuming import Resumption, prepare_resumption
from bridge.daemon.agents.acp.roster import AGENT_REPLACED
from bridge.daemon.agents.acp.session import LiveSession
from bridge.daemon.agents.acp.worktree_chats import choose_folder, find_new_place, leave_lost_worktree
from bridge.daemon.mirror.markdown import escape
from bridge.daemon.project.checkpoints import Checkpoint
from bridge.daemon.protocols import (
    Answer,
    Approve,
    Choice,
    Choose,
    Command,
    Configure,
    Decision,
    MakeWay,
    Outcome,
    Reach,
    Reject,
    Route,
    Send,
    SetOption,
    Setting,
    Start,
    Stop,
)
from bridge.daemon.replies import briefing
from bridge.daemon.wording import ENDED_ANYWAY, digest, duration
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.daemon.app import App


NOT_LOCAL_FOLDER = "A headless agent runs on the bridge's own machine, in a folder, and this project is not one."
NO_CHAT = "The bridge has no transcript of this chat."
BUSY = "The agent is still on its last turn."
NOT_RUNNING = "That turn is not running."
TRANSCRIPT_NOT_SAVED = "The chat's transcript could not be saved, so the agent was not given this. Check the disk."
STOPPED_EARLY = "⏹️ Stopped before the agent had been given your reply."
STOPPED_BACKGROUND = "⏹️ No turn was running. The commands that the agent had left running have been ended."
SILENT = "The agent was given it, but has shown no sign of working on it."
CHOICE_TIMED_OUT = "The agent did not answer. Try again, or stop its turn first."
REPLY_CANCELLED = "You stopped the agent before it was given this."
BACKING_OFF = "{failure} Once that is fixed, allow up to {wait} for the next try."
LOST_PAST = "The agent could not load this chat's session, so it was given a summary of the chat."


@dataclass(frozen=True, slots=True)
class _PreparedPrompt:
    """A prompt that is ready to go."""

    text: str  # as the user wrote it
    blocks: list[Json]  # as the agent gets it
    remarks: list[str]  # for the thread
    no_checkpoint: str  # why the folder could not be saved, if the user is to be asked about that
    includes_summary: bool  # it carries a summary of the chat
    checkpoint: Checkpoint | str  # or why there is none
    resumption: Resumption | None = None


class HeadlessRoute(Route[Command]):
    """Carries commands to headless agents over ACP, and starts an agent where a command needs one."""

    commands = (Send, Stop, Approve, Reject, Choose, Answer, Configure, SetOption, Start)

    def __init__(self, app: "App") -> None:
        self._app, self._agents, self._library = app, app.headless, app.headless.library
        self._is_wanted: dict[str, bool] = {}  # by chat, of a reply that its agent has yet to be given
        # Until when a chat's agent is not started again, and why.
        self._start_backoffs: dict[str, tuple[float, str]] = {}

    async def reach(self, chat: ChatHead | None, kind: type[Command]) -> Reach:
        folder = chat.workspace if chat else None
        if kind is Start and not await asyncio.to_thread(_could_be_local_folder, folder):
            return Reach(NOT_LOCAL_FOLDER)
        session = self._agents.sessions.get(chat.id) if chat else None
        if kind not in (Send, Start) or (session and session.is_busy):
            return Reach()
        if chat and (moved := await find_new_place(self._app, chat)):
            chat, folder = moved, moved.workspace
        until, failure = self._start_backoffs.get(chat.id if chat else "", (0, ""))
        if self._app.clock.monotonic() < until:
            return Reach(failure)
        if obstacle := await self._agents.find_obstacle(chat):
            return Reach(obstacle)
        if chat and kind is Send and self._agents.is_replaced(chat):  # or each retry would start the other make again
            return Reach(AGENT_REPLACED.format(name=chat.agent))
        no_room = self._agents.explain_no_room(chat.id) if chat else None
        return Reach(no_room, should_retry=bool(no_room))

    async def run(self, head: ChatHead, command: Command) -> Outcome:
        try:
            await self._library.load(self._agents.roster.original)
            if isinstance(command, Start):
                return Outcome("sent", chat_id=await self._start(head, command))
            if (chat := self._library.chats.get(head.id)) is None:
                return Outcome("refused", NO_CHAT)
            if isinstance(command, Send):
                return await self._send(chat, command)
            if isinstance(command, Configure):
                return Outcome("sent", (await self._configure(chat, command)).name)
            if isinstance(command, SetOption):
                return await self._set_option(chat, command)
            if isinstance(command, Stop):
                return await self._stop(chat, command)
            assert not isinstance(command, MakeWay)  # which is not among its commands
            return await self._decide(chat, command)
        except BridgeError as error:
            return Outcome("unsent", str(error))

    def list_choices(self, chat_id: str | None, setting: Setting) -> list[Choice]:
        """Return the models or modes that the chat's agent or the default one last offered, with its own marked."""
        chat = self._library.chats.get(chat_id or "")
        current = chat.record.settings.get(setting) if chat else None
        offered = self._library.list_offers(chat.record.head.agent if chat else self._agents.roster.default, setting)
        return [replace(each, is_current=each.value == current) for each in offered]

    async def _start(self, draft: ChatHead, command: Start) -> str:
        """Create a chat, start its agent, send the first prompt, and return the chat's id."""
        head = ChatHead(
            str(uuid.uuid4()),
            draft.name,
            draft.workspace,
            self._app.clock.now(),
            worktree=draft.worktree or await asyncio.to_thread(Worktrees().find, draft.workspace),
            kind="headless",
            agent=self._agents.find_agent(draft).name,
        )
        chat = self._library.draft(head, os.path.realpath(self._app.disk.user_dir()))
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(self._agents.use(chat))
            preparation = await stack.enter_async_context(choose_folder(self._app, chat, command))
            session = await self._agents.wake(chat)
            session.preparation = preparation
            try:
                for setting, typed in command.settings.items():
                    await self._choose(chat, session, setting, typed)
                if command.option:  # after the model, on which the options depend
                    choices = list_option_choices(chat.record.options)
                    chosen = match_choice("option", list(choices), command.option)
                    await self._send_option(chat, session, choices[chosen])
                await self._prompt(chat, session, await self._prepare(chat, session, command.prompt))
            except BaseException:
                await self._agents.end(chat.id)
                raise
        return chat.id

    async def _send(self, chat: HeadlessChat, command: Send) -> Outcome:
        """Give a chat's agent a prompt, or settle its pending request with the text."""
        async with self._agents.use(chat):
            resumption = await prepare_resumption(self._library, chat, command.resumes) if command.resumes else None
            with_notes = ""
            if resumption:
                if not resumption.repeats_command:  # which must go alone
                    with_notes = self._app.undo.add_notes(chat.id, resumption.prompt)
                command = Send(with_notes or resumption.prompt)
            session = self._agents.sessions.get(chat.id)
            if command.settles and await self._settle_by_writing(chat, command.settles, command.text):
                return Outcome("sent")
            if session and session.is_busy and not (command.interrupts or command.settles):
                return Outcome("unsent", BUSY)
            self._is_wanted[chat.id] = True
            try:
                if session:
                    await session.cancel(is_replaced=True)
                await leave_lost_worktree(self._app, chat)
                session = await self._agents.wake(chat)
                prompt = await self._prepare(chat, session, command.text)
                prompt = replace(prompt, resumption=resumption)
                if not self._is_wanted.pop(chat.id):
                    return Outcome("refused", REPLY_CANCELLED)
                if session.is_busy:  # it has taken up work by itself meanwhile
                    return Outcome("unsent", BUSY)
                await self._prompt(chat, session, prompt)
                if with_notes:  # these words are in no snapshot, which is how other notes are seen to have gone
                    self._app.undo.take_notes(chat.id, "")
            except BridgeError as error:
                if resumption is None:  # a reply is retried by itself, and Resume only by another press
                    self._back_off(chat.id, error)
                if not self._is_wanted.get(chat.id, True):  # or it would be tried again
                    return Outcome("refused", REPLY_CANCELLED)
                raise
            finally:
                self._is_wanted.pop(chat.id, None)
                if chat.record.status == "running" and not (session and session.is_busy):  # no prompt has replaced it
                    chat.end("stopped")
        return Outcome("sent", SILENT)

    def _back_off(self, chat_id: str, error: BridgeError) -> None:
        """Keep a chat out of reach for a while, so that a waiting reply does not start its agent over and over."""
        seconds = self._app.timings.slow_retry
        obstacle = BACKING_OFF.format(failure=error, wait=duration(seconds).removesuffix(" 0s"))
        self._start_backoffs[chat_id] = (self._app.clock.monotonic() + seconds, obstacle)

    async def _settle_by_writing(self, chat: HeadlessChat, decision: Decision, words: str) -> bool:
        """Settle the request that the words were written at. Returns whether they answer it, and so need no prompt."""
        session = self._agents.sessions.get(chat.id)
        if session is None:
            raise BridgeError(NOT_OPEN)
        settlement = None
        if not isinstance(decision, Reject):
            with contextlib.suppress(BridgeError):  # words that are no valid answer still go to the agent
                settlement = session.requests.prepare(decision)
        if settlement is None:
            # The turn's cancellation must reach the agent first, or it would work on from the rejection.
            session.requests.reject(decision.call_id)
            return False
        chat.begin_answer(words)
        session.last_activity_at = self._app.clock.monotonic()
        # The words are in the thread already, where their writer can take them back.
        is_quoting = isinstance(decision, Answer) and any(response.text for response in decision.responses)
        if is_quoting:
            settlement = replace(settlement, ask=replace(settlement.ask, answer=""))
        await session.requests.settle(settlement)
        return True

    async def _prepare(self, chat: HeadlessChat, session: LiveSession, text: str) -> _PreparedPrompt:
        """Gather all that a prompt needs, and save the chat's folder."""
        images = await asyncio.to_thread(list_images, text, paths.attachments_dir()) if session.takes_images else []
        words, remarks = text, []
        includes_summary = chat.record.has_lost_history and not chat.is_command(text)
        if includes_summary:
            past = briefing.make_recap(await self._library.read_whole(chat))
            words = briefing.write_briefing(chat.record.head.name, past, text)
            remarks.append(f"{LOST_PAST} {escape(session.load_error)}".strip())
        await self._app.journal.end_open_turn(chat.id)
        checkpoint, left_out = await self._agents.take_checkpoint(chat)
        no_checkpoint = checkpoint if isinstance(checkpoint, str) else ""
        if left_out:
            remarks.append(left_out)
        blocks = [{"type": "text", "text": words}, *images]
        return _PreparedPrompt(
            text, blocks, remarks, "" if chat.may_skip_checkpoint else no_checkpoint, includes_summary, checkpoint
        )

    async def _prompt(self, chat: HeadlessChat, session: LiveSession, prompt: _PreparedPrompt) -> None:
        """Record a prompt as the start of a turn, save it, and have the session send it."""
        if prompt.resumption:
            prompt.resumption.begin(chat, chat.record.has_lost_history)
        else:
            chat.begin(prompt.text)
        self._app.journal.begin_prompted(chat.record.head, chat.prompt_id, prompt.checkpoint)
        for remark in prompt.remarks:
            chat.remark(remark)
        self._library.chats[chat.id] = chat
        chat.touch()
        saving = asyncio.create_task(self._save(chat))  # first, so that no agent works unrecorded
        session.prompt(prompt.blocks, saving, prompt.no_checkpoint, prompt.includes_summary)
        await asyncio.shield(saving)

    async def _save(self, chat: HeadlessChat) -> None:
        try:
            await self._library.read(chat)
        except (sqlite3.Error, OSError):
            raise BridgeError(TRANSCRIPT_NOT_SAVED) from None

    async def _configure(self, chat: HeadlessChat, command: Configure) -> Choice:
        """Set a chat's model or mode. An agent that is not running gets it when it next starts."""
        async with self._agents.locks[chat.id]:
            session = self._agents.sessions.get(chat.id)
            if session and not session.is_gone:
                choice = await self._choose(chat, session, command.setting, command.typed)
            else:
                choice = match_choice(command.setting, self.list_choices(chat.id, command.setting), command.typed)
                chat.record.settings[command.setting] = choice.value
        chat.touch()
        return choice

    async def _set_option(self, chat: HeadlessChat, command: SetOption) -> Outcome:
        """Set one of a chat's other options. An agent that is not running gets it when it next starts."""
        async with self._agents.locks[chat.id]:
            session = self._agents.sessions.get(chat.id)
            if session is None or session.is_gone:
                chat.choose_option(command.option_id, command.value)
            else:
                await self._send_option(chat, session, command)
        return Outcome("sent")

    async def _send_option(self, chat: HeadlessChat, session: LiveSession, command: SetOption) -> None:
        try:
            async with self._agents.lock_config(chat.record.program), asyncio.timeout(self._app.timings.agent_cancel):
                await session.set_option(command.option_id, command.value)
        except TimeoutError:
            raise BridgeError(CHOICE_TIMED_OUT) from None

    async def _choose(self, chat: HeadlessChat, session: LiveSession, setting: Setting, typed: str) -> Choice:
        try:
            async with self._agents.lock_config(chat.record.program), asyncio.timeout(self._app.timings.agent_cancel):
                return await session.choose(setting, typed)
        except TimeoutError:
            raise BridgeError(CHOICE_TIMED_OUT) from None

    async def _stop(self, chat: HeadlessChat, command: Stop) -> Outcome:
        """Stop the chat's turn, or cancel the reply that its agent is being started for. Nothing is written first."""
        if command.turn and (command.turn != digest(chat.prompt_id) or chat.record.status != "running"):
            return Outcome("refused", NOT_RUNNING)
        cancels_reply = chat.id in self._is_wanted
        if cancels_reply:
            self._is_wanted[chat.id] = False
        session = self._agents.sessions.get(chat.id)
        if session and (session.is_busy or session.is_watching):
            was_busy = session.is_busy
            await session.cancel()
            return Outcome("sent", ENDED_ANYWAY if was_busy and chat.record.status == "finished" else "")
        if cancels_reply:
            return Outcome("sent", STOPPED_EARLY)
        if session and session.has_background_work:  # which ACP has no other way to stop
            await self._agents.end(chat.id)
            return Outcome("sent", STOPPED_BACKGROUND)
        return Outcome("refused", NOT_RUNNING)

    async def _decide(self, chat: HeadlessChat, decision: Decision) -> Outcome:
        """Answer the open request. The outcome's reason is the name of what was chosen."""
        session = self._agents.sessions.get(chat.id)
        if session is None:
            return Outcome("refused", NOT_OPEN)
        settlement = session.requests.prepare(decision)
        session.last_activity_at = self._app.clock.monotonic()  # its silence was only a wait for this
        await session.requests.settle(settlement)
        return Outcome("sent", settlement.ask.answer)


def _could_be_local_folder(workspace: str | None) -> bool:
    return workspace is not None and not Workspace(workspace).is_remote and not os.path.isfile(workspace)
