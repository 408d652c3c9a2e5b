"""Undo and Redo: which turn is next, what a button is bound to, and what the thread and the agent are told."""

import asyncio
import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn, TypeVar

from bridge.base.head import ChatHead
from bridge.base.model import ChatView
from bridge.base.redact import redact
from bridge.base.waiting import wait_at_most
from bridge.base.workspace import Workspace
from bridge.daemon.mirror.markdown import inline_code
from bridge.daemon.mirror.posts import Button, Item, Post, note
from bridge.daemon.project.checkpoint_changes import PathChange, compare, list_committed
from bridge.daemon.project.checkpoint_sharing import TurnChanges
from bridge.daemon.project.checkpoint_turns import (
    Direction,
    PendingReversal,
    TurnRecord,
    is_nested,
    join_names,
    to_text,
)
from bridge.daemon.project.reading import show_path
from bridge.daemon.project.undo_files import Applied, Reversal, apply_reversal, keep_reversal, plan_reversal
from bridge.daemon.protocols import last_turn, written_bubbles
from bridge.daemon.wording import NOTE_OPENING, counted, digest, is_slash_command
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.daemon.app import App

T = TypeVar("T")

MAX_LISTED_FILES = 12
MAX_NAMED_FILES = 5
MAX_NOTES = 5

REMOTE = "This chat's project is on a remote host, and undo works only in a folder on the bridge's own machine."
NO_FOLDER = "Undo needs a chat in one folder on this machine. This chat has none or several, or its folder is gone."
NOTHING = "This chat has no turn left to undo: none that the bridge has on record has changes that are still there."
WORKING = (
    "An agent is working in that folder ({chat}), so nothing was changed. Wait for it or `/stop` it, and try again."
)
SHIPPING = "A step of `/ship` is under way in that folder, so nothing was changed. Try again when it has ended."
LEFT_FOLDER = "It worked in a worktree or folder that this chat has since left. Ask the agent to see to it here."
CANNOT = "{turn} cannot be undone. {cause}"
CLASH = (
    "Nothing was changed, because later edits clash with this in {names}. "
    "Take those edits back first, or ask the agent to {wish}."
)
STALE = "The files or the chat have changed since that was shown, so nothing was changed. Use `/undo` again."
SETTLED = "That has been done or overtaken already, so nothing was changed."
ALL_BACK = "The files are as that turn left them already, so nothing was changed."
UNWRITTEN = "The {direction} changed nothing, because {name} cannot be replaced: {cause}. See to that, and try again."
HALF_WRITTEN = "⚠️ The {direction} failed at {name} ({cause}), and {stuck} could not be put back. Look at the desk."
NOT_BEGUN = "The {direction} was interrupted before it had changed a file, so nothing was changed."
UNFINISHED = "⚠️ The {direction} was interrupted, and may have changed only some files. {cause}"
STAYS = "-# It cannot take back commits, changes to ignored files, or what else the turn's commands did."
OWN_EDITS = (
    "-# Your edits from before and since stay. Any that you made to these files during the turn go with it, until Redo."
)
NOTES: dict[Direction, str] = {
    "undo": "the user has undone the file changes of your turn {number}, so these no longer have them: {names}.",
    "redo": "the user has restored the undone file changes of your turn {number}, in: {names}.",
}


@dataclass(frozen=True, slots=True)
class UndoOffer:
    """What `/undo` shows, and what binds its button to just that."""

    text: str
    token: str  # empty if there is nothing to press


@dataclass(frozen=True, slots=True)
class _UndoPlan:
    record: TurnRecord
    found: TurnChanges
    changes: dict[str, PathChange]  # those that are the turn's alone
    reversal: Reversal
    committed: list[str]  # the files to change that have been committed since the turn began

    @property
    def token(self) -> str:
        """A name for the turn, and for each file as it is and as it would be."""
        return f"{self.record.id}.{digest(self.record.undos, sorted(self.reversal.steps.items()))}"


class Undo:
    """Takes turns back, and puts them back. A folder has one of these under way at a time."""

    def __init__(self, app: "App") -> None:
        self._app, self._store, self._journal = app, app.store, app.journal
        self._checkpoints = app.journal.checkpoints
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._tasks: set[asyncio.Task[object]] = set()
        self._closing = asyncio.Event()
        for chat_id, journal in self._journal.chats.items():
            if journal.pending and (record := journal.find(journal.pending.turn_id)):
                self._start(self._resume(chat_id, record))

    async def offer(self, head: ChatHead) -> UndoOffer:
        """Describe the undo of a chat's latest turn that has changes left, or raise a BridgeError that says why not."""
        async with self._locks[await self._find_folder(head)]:
            plan = await self._plan(head)
        return UndoOffer(await self._describe(head, plan), plan.token if plan.reversal.steps else "")

    async def undo(self, head: ChatHead, token: str) -> tuple[str, Button]:
        """Carry out an offer, if it still holds. Return what the thread is told, and the button that reverses it."""
        return await asyncio.shield(self._start(self._undo(head, token)))

    async def redo(self, head: ChatHead, token: str) -> str:
        """Reverse an undo, keeping later edits, and return what the thread is told."""
        return await asyncio.shield(self._start(self._redo(head, token)))

    def _start(self, work: Coroutine[None, None, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self) -> None:
        """Wait for what is under way, so that a stop leaves no folder half changed."""
        self._closing.set()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _find_folder(self, head: ChatHead) -> str:
        if Workspace(head.workspace or "").is_remote:
            raise BridgeError(REMOTE)
        if folder := await self._journal.locate(head):
            return folder
        raise BridgeError(NO_FOLDER)

    async def _refuse_if_working(self, head: ChatHead, folder: str) -> None:
        real = await asyncio.to_thread(os.path.realpath, folder)
        if any(is_nested(real, busy) for busy in self._app.shipping.list_busy_folders()):
            raise BridgeError(SHIPPING)
        if chat_id := await self._journal.sharing.find_working_chat(folder):
            raise BridgeError(
                WORKING.format(chat="this chat's" if chat_id == head.id else self._journal.sharing.name_chat(chat_id))
            )

    async def _refuse_if_left(self, head: ChatHead, record: TurnRecord) -> None:
        is_there = await asyncio.to_thread(os.path.isdir, record.folder)
        if not (is_there and is_nested(await self._find_folder(head), record.folder)):
            raise BridgeError(LEFT_FOLDER)

    async def _plan(self, head: ChatHead) -> _UndoPlan:
        """Plan the undo of the latest turn that has changes left."""
        await self._app.chats.refresh(head.id)
        await self._refuse_if_working(head, await self._find_folder(head))
        await self._journal.end_open_turn(head.id)
        for record in reversed(self._journal.chats[head.id].turns):
            if record.undone or not (record.folder and record.has_changes):
                continue
            try:
                if record.obstacle:
                    raise BridgeError(record.obstacle)
                await self._refuse_if_left(head, record)
                found = await self._journal.sharing.read_changes(head.id, record, record.after)
            except BridgeError as cause:
                raise BridgeError(CANNOT.format(turn=_name_turn(record).capitalize(), cause=cause)) from None
            shared = {*found.shared, *found.by_run}
            changes = {path: change for path, change in found.difference.changes.items() if path not in shared}
            reversal = await self._plan_reversal(head, record, changes, "revert its changes")
            if reversal.steps or shared - found.only_others or found.difference.late:
                committed, folder, start = [], record.folder, found.difference.start
                if start is not None:
                    committed = await self._checkpoints.run(folder, list_committed, folder, start, list(reversal.steps))
                return _UndoPlan(record, found, changes, reversal, committed)
        raise BridgeError(NOTHING)

    async def _plan_reversal(
        self, head: ChatHead, record: TurnRecord, changes: dict[str, PathChange], wish: str
    ) -> Reversal:
        reversal = await self._checkpoints.run(record.folder, plan_reversal, record.folder, changes)
        if reversal.clashes:
            names = await self._name(head, record, reversal.clashes, MAX_LISTED_FILES)
            raise BridgeError(CLASH.format(names=names, wish=wish))
        return reversal

    async def _name(
        self, head: ChatHead, record: TurnRecord, paths: Sequence[str], limit: int = MAX_NAMED_FILES
    ) -> str:
        return join_names(await self._journal.pick_nameable(head, record, paths, limit), len(paths))

    async def _describe(self, head: ChatHead, plan: _UndoPlan) -> str:
        """Write the list of what an undo would do, and of what it would not."""
        record, steps, difference = plan.record, plan.reversal.steps, plan.found.difference
        turn = f"{_name_turn(record)}, from <t:{int(record.began_at)}:R>"
        lines = [
            f"Undo {turn}? That changes {counted(len(steps), 'file')}:"
            if steps
            else f"Nothing of {turn} can be undone."
        ]
        merged = set(plan.reversal.merged)
        effects = {to_text(path): _name_step(step, path in merged) for path, step in steps.items()}
        names = await self._journal.pick_nameable(head, record, steps, MAX_LISTED_FILES)
        lines += [f"- {inline_code(show_path(name, 60))} {effects[name]}" for name in names]
        if len(names) < len(steps):
            lines.append(f"- and {len(steps) - len(names)} more" if names else "- all in excluded folders")
        left_out = {
            "another chat edited them meanwhile, or may have": plan.found.shared,
            "the agent's tools did not touch them": plan.found.untouched,
            "`/run` changed them meanwhile, or may have": plan.found.by_run,
            "they changed again as the turn ended": difference.late,
            "they were too large, unreadable or ignored, and so in no checkpoint": difference.unkept,
        }
        for reason, paths in left_out.items():
            if paths:
                lines.append(f"Left out, since {reason}: {await self._name(head, record, paths)}")
        if steps:
            if difference.has_commits or plan.committed:
                lines.append("Commits made since the turn began stay, so the undo will show as uncommitted changes.")
            lines += [STAYS, OWN_EDITS]
        return "\n".join(lines)

    async def _undo(self, head: ChatHead, token: str) -> tuple[str, Button]:
        async with self._locks[await self._find_folder(head)]:
            record = self._journal.chats[head.id].find(token.partition(".")[0])
            if record is None or record.undone:
                raise BridgeError(SETTLED)
            plan = await self._plan(head)
            if plan.token != token:
                raise BridgeError(STALE)
            record.committed = list(map(to_text, plan.committed))
            text = await self._reverse(head, record, "undo", plan.changes, plan.reversal)
            return text, _make_redo_button(head.id, record)

    async def _redo(self, head: ChatHead, token: str) -> str:
        async with self._locks[await self._find_folder(head)]:
            turn_id, _, undos = token.partition(".")
            record = self._journal.chats[head.id].find(turn_id)
            if record is None or record.undone is None or undos != str(record.undos):
                raise BridgeError(SETTLED)
            await self._refuse_if_left(head, record)
            await self._refuse_if_working(head, record.folder)
            changes = (await self._checkpoints.run(record.folder, compare, record.folder, *record.undone)).changes
            reversal = await self._plan_reversal(head, record, changes, "make its changes again")
            if not reversal.steps:
                raise BridgeError(ALL_BACK)
            return await self._reverse(head, record, "redo", changes, reversal)

    async def _reverse(
        self, head: ChatHead, record: TurnRecord, direction: Direction, changes: dict[str, PathChange], plan: Reversal
    ) -> str:
        """Keep the files as they are, record the intent, and only then change them."""
        folder, now = record.folder, self._app.clock.now()
        commits = await self._checkpoints.run(folder, keep_reversal, folder, head.id, now, changes, plan)
        if commits is None:
            raise BridgeError(STALE)
        await self._refuse_if_working(head, folder)
        journal = self._journal.chats[head.id]
        journal.pending = PendingReversal(direction, record.id, *commits)
        try:
            await self._journal.save(head.id)
        except BaseException:
            journal.pending = None
            raise
        try:
            applied = await self._checkpoints.run(folder, apply_reversal, folder, *commits)
        except BridgeError:  # its worker has been killed, or has run out of time
            return await self._finish_interrupted(head, record)
        return await self._conclude(head, record, applied)

    async def _resume(self, chat_id: str, record: TurnRecord) -> None:
        """Finish an undo or redo that a kill has cut off, and tell its thread how it ended."""
        async with self._locks[record.folder]:
            with suppress(BridgeError):  # which the thread has been told of
                await self._finish_interrupted(self._app.directory.find_head(chat_id), record)

    async def _finish_interrupted(self, head: ChatHead, record: TurnRecord) -> str:
        journal, folder = self._journal.chats[head.id], record.folder
        pending = journal.pending
        assert pending
        try:
            applied = await self._checkpoints.run(folder, apply_reversal, folder, pending.source, pending.target, True)
        except BridgeError as cause:
            await self._give_up(head.id, UNFINISHED.format(direction=pending.direction, cause=cause))
        return await self._conclude(head, record, applied)

    async def _give_up(self, chat_id: str, reason: str) -> NoReturn:
        """End a reversal that has failed. Its thread is told why, since whoever pressed may never get the error."""
        journal = self._journal.chats[chat_id]
        await self._post(chat_id, note(f"undo:{digest(journal.pending)}", reason))
        journal.pending = None
        await self._journal.save(chat_id)
        raise BridgeError(reason)

    async def _conclude(self, head: ChatHead, record: TurnRecord, applied: Applied) -> str:
        """Record how a reversal ended, and post it. If it changed nothing, raise a BridgeError that says why."""
        journal = self._journal.chats[head.id]
        pending, stuck = journal.pending, await self._name(head, record, applied.stuck)
        assert pending
        if not applied.changed:
            if applied.obstacle is None:
                await self._give_up(head.id, NOT_BEGUN.format(direction=pending.direction))
            name, cause = await self._name(head, record, applied.obstacle[:1]), applied.obstacle[1]
            failure = HALF_WRITTEN if applied.stuck else UNWRITTEN
            await self._give_up(
                head.id, failure.format(direction=pending.direction, name=name, cause=cause, stuck=stuck)
            )

        names = await self._name(head, record, applied.changed)
        is_undo = pending.direction == "undo"
        text = f"↩️ Undid {_name_turn(record)}: {names}" if is_undo else f"↪️ Redid {_name_turn(record)}: {names}"
        if applied.stuck:
            text += f"\nIt was interrupted, and left {stuck}, which had been edited by the time it went on."
        text = redact(f"{text}\n-# The agent is told with its next prompt.")
        for_agent = await self._write_note(head, record, pending.direction, applied.changed)
        # The posts go first: after a kill they are put again under the same keys, and so are not doubled.
        undos = record.undos + is_undo
        key = f"undo:{record.id}.{undos}"
        if is_undo:
            await self._post_done(
                head.id, Item(key, (Post(text, buttons=(_make_redo_button(head.id, record, undos),)),))
            )
        else:
            await self._post_done(head.id, Item(f"{key}:redone", (Post(text),)))
            await self._post_done(head.id, note(key, f"↩️ Undid {_name_turn(record)}, which has since been redone."))
        record.undos, record.undone = undos, (pending.source, pending.target) if is_undo else None
        journal.pending, journal.notes = None, [*journal.notes, for_agent][-MAX_NOTES:]
        journal.noted_after = self._app.directory.find_last_prompt(head.id) or ""
        await self._journal.save(head.id)
        return text

    async def _post_done(self, chat_id: str, item: Item) -> None:
        """Post that files have changed, waiting for room on a full disk. After a stop, the next start posts it."""
        while True:
            try:
                return await self._post(chat_id, item)
            except sqlite3.OperationalError:
                if self._closing.is_set():
                    raise
            await wait_at_most(self._app.timings.retry_max, self._closing.wait())

    async def _post(self, chat_id: str, item: Item) -> None:
        if self._store.bindings.get_bound(chat_id) and self._app.directory.includes(chat_id):
            await self._store.outbox.add(chat_id, item)

    # Telling the agent

    async def _write_note(self, head: ChatHead, record: TurnRecord, direction: Direction, paths: Sequence[str]) -> str:
        names = await self._journal.pick_nameable(head, record, paths, MAX_LISTED_FILES)
        listed = [json.dumps(show_path(name, 100), ensure_ascii=False) for name in names]
        if len(paths) > len(names):
            listed.append(counted(len(paths) - len(names), "other file"))
        summary = NOTES[direction].format(number=record.number or "before this", names=", ".join(listed))
        return f"{NOTE_OPENING} {summary} Read them again before you rely on them.]"

    def list_notes(self, chat_id: str) -> list[str]:
        """Return what a chat's agent has yet to be told of undos and redos."""
        return list(self._journal.chats[chat_id].notes)

    def add_notes(self, chat_id: str, prompt: str) -> str:
        """Return a reply's words with what its agent has yet to be told, or "" if it is to go as it is."""
        notes = self.list_notes(chat_id)
        return "\n\n".join([prompt, *notes]) if notes and not is_slash_command(prompt) else ""

    def take_notes(self, chat_id: str, prompt: str) -> str:
        """Return what an agent has yet to be told, and forget it, unless its prompt carries it already."""
        journal = self._journal.chats[chat_id]
        if NOTE_OPENING in prompt or is_slash_command(prompt) or not journal.notes:
            return ""
        notes, journal.notes = journal.notes, []
        self._start(self._journal.save(chat_id))
        return "\n".join(notes)

    def forget_delivered_notes(self, view: ChatView) -> None:
        """Drop the notes that a chat's new prompt has carried. Until then, a retry must have the same words."""
        journal = self._journal.chats.get(view.head.id)
        if journal is None or not journal.notes:
            return
        for prompt in written_bubbles(last_turn(view)[:1]):
            if prompt.id != journal.noted_after and NOTE_OPENING in prompt.text:
                journal.notes = []
                self._start(self._journal.save(view.head.id))


def _name_turn(record: TurnRecord) -> str:
    return f"turn {record.number}" if record.number else "the last turn"


def _name_step(step: PathChange, is_merged: bool) -> str:
    if step.new is None:
        return "is deleted"
    if step.old is None:
        return "comes back"
    return "is changed back, keeping later edits" if is_merged else "is changed back"


def _make_redo_button(chat_id: str, record: TurnRecord, undos: int = 0) -> Button:
    return Button("redo", f"{digest(chat_id)}:{record.id}.{undos or record.undos}")
