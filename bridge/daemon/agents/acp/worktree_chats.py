"""A headless chat in a worktree: the set-up that opens its first turn, and its move once the worktree is gone."""

import asyncio
import logging
import sqlite3
import uuid
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from bridge.base import paths
from bridge.base.head import ChatHead
from bridge.daemon.agents.acp.chat import HeadlessChat
from bridge.daemon.mirror.markdown import escape
from bridge.daemon.mirror.posts import shown
from bridge.daemon.project.checkpoint_turns import SETUP_CALL
from bridge.daemon.project.worktree_setup import SetupStep, list_git_steps, list_project_steps, run_step
from bridge.daemon.project.worktrees import NewWorktree, PlannedWorktree, move_to_parent, new_worktree, remove_abandoned
from bridge.daemon.protocols import Start
from bridge.daemon.wording import NOTE_OPENING, counted, project_name
from bridge.daemon.workers import wait_for_tick
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.daemon.app import App

log = logging.getLogger(__name__)

Preparation = Callable[[], Coroutine[None, None, None]]

STARTING_WORKTREE = "starting_worktree:"  # the name of a fact, before the id of a chat that is not yet saved
POLLS_PER_LOOK = 2  # for worktrees that are gone

# For the thread.
SETTING_UP = "Setting up the worktree in {steps}, before the agent begins."
IS_SET_UP = "The worktree is set up."
STEP_FAILED = "Step {number} of {count} {failure}."
STEPS_SKIPPED = "The steps after it were not run."
SETUP_FAILED = "⚠️ The worktree is not fully set up. {failures} The agent is told, and begins anyway."
MOVED = "This chat's worktree is gone, so it carries on in {project} itself, among your own files."

# For the agent.
NOTE_SETUP_FAILED = NOTE_OPENING + " this git worktree is new, and setting it up failed.\n{failures}]"
NOTE_SETUP_CUT_OFF = (
    NOTE_OPENING + " this git worktree is new, and setting it up (submodules, .cursor/worktrees.json) was cut off. "
    "So you were never given the user's first message, which was:\n{prompt}]"
)
NOTE_MOVED = (
    NOTE_OPENING + " the git worktree {old} has been removed. You now work in the main checkout, {new}, which may "
    "hold the user's uncommitted work. Use paths there, and check which of the earlier changes it has.]"
)


class WorktreeSetup:
    """Sets a new worktree up at the start of its chat's first turn. Each step shows as a command of that turn."""

    def __init__(self, app: "App", chat: HeadlessChat, worktree: NewWorktree) -> None:
        self._app, self._chat, self._worktree = app, chat, worktree
        self._failures: list[str] = []  # for the thread, without the commands and output that it may not be shown
        self._reports: list[str] = []  # the same for the agent, in full

    async def run(self) -> None:
        """Run the steps, and tell the thread and the agent of any failure."""
        chat = self._chat
        for remark in self._worktree.remarks:
            chat.remark(remark)
        git_steps, project_steps = await self._list_steps(list_git_steps), await self._list_steps(list_project_steps)
        steps = [*git_steps, *project_steps]
        if steps:
            chat.remark(SETTING_UP.format(steps=counted(len(steps), "step")))
        for number, step in enumerate(steps, 1):
            if failure := await self._run_step(step):
                self._failures.append(STEP_FAILED.format(number=number, count=len(steps), failure=failure))
                if len(git_steps) < number < len(steps):  # the project's commands build on each other
                    self._add_failure(STEPS_SKIPPED)
                    break
        if steps:  # so that undoing the turn keeps what the steps have made
            checkpoint, left_out = await self._app.headless.take_checkpoint(chat)
            self._app.journal.set_before(chat.id, checkpoint)
            if left_out:
                chat.remark(left_out)
        chat.record.note_for_agent = ""
        if self._failures:
            chat.record.note_for_agent = NOTE_SETUP_FAILED.format(failures="\n".join(self._reports))
            chat.remark(SETUP_FAILED.format(failures=" ".join(self._failures)))
        elif steps:
            chat.remark(IS_SET_UP)

    async def _list_steps(self, list_steps: Callable[[NewWorktree], list[SetupStep]]) -> list[SetupStep]:
        try:
            return await asyncio.to_thread(list_steps, self._worktree)
        except BridgeError as error:
            self._add_failure(str(error))
            return []

    def _add_failure(self, text: str) -> None:
        self._failures.append(text)
        self._reports.append(text)

    async def _run_step(self, step: SetupStep) -> str:
        """Run a step as a call of the turn, so that the privacy rule judges its output. Return how it failed, or ""."""
        call = {"toolCallId": f"{SETUP_CALL}{uuid.uuid4()}", "kind": "execute", "rawInput": {"command": step.command}}
        self._chat.apply_update({**call, "sessionUpdate": "tool_call", "status": "in_progress"})
        result = await run_step(step)
        if session := self._app.headless.sessions.get(self._chat.id):  # or a long set-up would count as a stall
            session.last_activity_at = self._app.clock.monotonic()
        content = [{"type": "content", "content": {"type": "text", "text": result.output}}]
        status = "failed" if result.failure else "completed"
        self._chat.apply_update({**call, "sessionUpdate": "tool_call_update", "status": status, "content": content})
        if result.failure:
            self._reports.append(f"`{step.command}` {result.failure}. Its output ends:\n{result.output}")
        return result.failure


@asynccontextmanager
async def choose_folder(app: "App", chat: HeadlessChat, start: Start) -> AsyncIterator[Preparation | None]:
    """Put a new chat in a new worktree if it asks for one, or in the parent of one that is gone.

    Yield what its first turn must do before the agent gets the prompt. If the block fails, a new worktree is removed.
    """
    if start.in_worktree:
        try:
            async with new_worktree(
                chat.record.head, paths.worktrees_dir(), partial(_record_plan, app, chat.id)
            ) as made:
                chat.record.head = made.place(chat.record.head)
                chat.record.note_for_agent = NOTE_SETUP_CUT_OFF.format(prompt=start.prompt)  # until the set-up ends
                yield WorktreeSetup(app, chat, made).run
        finally:
            await _forget_plan(app, chat.id)
    elif moved := await find_new_place(app, chat.record.head):  # it continues a chat that was there
        remark = _move_chat(chat, moved)

        async def tell_thread() -> None:
            chat.remark(remark)

        yield tell_thread
    else:
        yield None


async def _record_plan(app: "App", chat_id: str, plan: PlannedWorktree) -> None:
    await app.store.facts.set(STARTING_WORKTREE + chat_id, msgspec.json.encode(plan).decode())


async def _forget_plan(app: "App", chat_id: str) -> None:
    with suppress(sqlite3.Error):  # a plan that stays is harmless, since its chat or its work protects a worktree
        await app.store.facts.set(STARTING_WORKTREE + chat_id, "")


async def remove_abandoned_worktrees(app: "App") -> None:
    """Remove the worktrees and branches of starts that a kill cut off before their chats were saved."""
    for chat_id, stored in app.store.facts.find_all(STARTING_WORKTREE).items():
        if not stored:
            continue
        try:
            async with app.headless.locks[chat_id]:  # which a start that is still under way holds
                if chat_id not in app.headless.library.chats:
                    await asyncio.to_thread(remove_abandoned, msgspec.json.decode(stored, type=PlannedWorktree))
        except (BridgeError, OSError) as error:
            log.warning("The worktree of a start that was cut off is kept: %s", error)
        await _forget_plan(app, chat_id)


async def find_new_place(app: "App", head: ChatHead) -> ChatHead | None:
    """Return the head moved to its parent repository, if its worktree is gone and the config includes that."""
    if head.worktree is None:
        return None
    try:
        moved = await app.directory.read_folder(head.workspace, lambda: move_to_parent(head))
    except TimeoutError:
        return None
    return moved if moved and await app.directory.allows(moved.workspace) else None


def _move_chat(chat: HeadlessChat, moved: ChatHead) -> str:
    """Move a chat that has no running agent, leave a note for its next one, and return what to tell its thread."""
    note = NOTE_MOVED.format(old=chat.record.head.workspace, new=moved.workspace)
    chat.record.note_for_agent = f"{chat.record.note_for_agent}\n{note}".strip()
    chat.record.head, chat.record.has_moved = moved, True
    return MOVED.format(project=escape(shown(project_name(moved.workspace), 60)))


async def leave_lost_worktree(app: "App", chat: HeadlessChat) -> None:
    """Move an idle chat whose worktree is gone to its parent repository, and say so. Call it with the chat's lock."""
    if await find_new_place(app, chat.record.head) is None:
        return
    await app.headless.end(chat.id)  # its process is still in the folder that is gone
    if moved := await find_new_place(app, chat.record.head):
        chat.remark(_move_chat(chat, moved))


async def watch_worktrees(app: "App") -> None:
    """Move each idle chat with an open thread as soon as its worktree goes, so that commands find it in the parent."""
    agents = app.headless
    while True:
        await wait_for_tick(app.settings.sync.poll_interval * POLLS_PER_LOOK)
        in_worktrees = {chat.id for chat in agents.library.chats.values() if chat.record.head.worktree}
        for binding in app.directory.list_bindings() if in_worktrees else ():
            chat_id = binding.chat_id
            if chat_id not in in_worktrees or binding.state.closed_by or agents.locks[chat_id].locked():
                continue
            async with agents.locks[chat_id]:
                session = agents.sessions.get(chat_id)
                if not (session and session.is_busy):
                    await leave_lost_worktree(app, agents.library.chats[chat_id])
