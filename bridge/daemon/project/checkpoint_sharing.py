"""A folder that chats, `/run` and the user share: who works there now, whose a changed file is, and warnings."""

import asyncio
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from bridge.base.head import ChatHead
from bridge.daemon.mirror.markdown import escape
from bridge.daemon.mirror.posts import note, shown
from bridge.daemon.mirror.progress import MAX_CHANGED_FILES
from bridge.daemon.project.checkpoint_changes import Difference, compare
from bridge.daemon.project.checkpoint_turns import (
    MAX_WARNINGS,
    RunSpan,
    TurnRecord,
    find_others_files,
    find_unnamed,
    is_nested,
    join_names,
)
from bridge.daemon.wording import digest
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.daemon.app import App
    from bridge.daemon.project.checkpoint_journal import Journal

LEFT_OUT = "-# Checkpoints leave out {names}, so what the agent does there cannot be taken back."
SAME_FILE = (
    "⚠️ This chat and {other} are both editing {names}, and can overwrite each other's work. "
    "`/undo` leaves such files out."
)


@dataclass(frozen=True, slots=True)
class TurnChanges:
    """What a turn has changed. Paths are relative to its folder, and nothing is withheld."""

    difference: Difference  # less the untouched files
    after: str  # the commit with which it ends
    shared: list[str]  # changed files that another chat edited meanwhile, or may have
    only_others: set[str]  # those of them that are known not to be this turn's
    untouched: list[str]  # files that changed while it ran, though it ran no command and no tool of its names them
    by_run: list[str]  # changed files that `/run` changed meanwhile, or may have

    def list_own(self) -> list[str]:
        """Return the changed files, less those that are known to be another chat's alone."""
        return [path for path in self.difference.changes if path not in self.only_others]


def _is_really_nested(first: str, second: str) -> bool:
    """Return whether two folders are the same or one is inside the other, once links are resolved. It blocks."""
    return is_nested(os.path.realpath(first), os.path.realpath(second))


class FolderSharing:
    """Answers what takes more than one chat's turns to tell."""

    def __init__(self, app: "App", journal: "Journal") -> None:
        self._app, self._store, self._directory, self._journal = app, app.store, app.directory, journal

    async def read_changes(self, chat_id: str, record: TurnRecord, after: str) -> TurnChanges:
        """Compare a turn's first checkpoint with a later one, and find the files that others edited meanwhile."""
        difference = await self._compare(record, after)
        real = await asyncio.to_thread(record.resolve_links)
        by_whole_path = {real.locate(path): path for path in difference.changes}
        shared, named = set(), set()
        for _, other, real_other in await self._list_neighbours(chat_id, record):
            other_changed = None
            if other.has_commands and other.after:
                with suppress(BridgeError):
                    theirs = await self._compare(other, other.after)
                    other_changed = {real_other.locate(path) for path in (*theirs.changes, *theirs.late)}
            shared |= find_others_files(real, by_whole_path, real_other, other_changed)
            named |= real_other.list_edited()
        only_others = {by_whole_path[path] for path in (shared & named) - real.list_edited()}
        shared = {by_whole_path[path] for path in shared}
        unnamed = await asyncio.to_thread(find_unnamed, record, [*difference.changes, *difference.late])
        untouched = set()
        if record.is_fully_seen and not record.has_commands:
            only_others |= shared & unnamed
            untouched = unnamed - shared
        changes = {path: change for path, change in difference.changes.items() if path not in untouched}
        difference = replace(
            difference, changes=changes, late=[path for path in difference.late if path not in untouched]
        )
        by_run = await self._find_changed_by_runs(record, after, (unnamed & changes.keys()) - shared)
        return TurnChanges(difference, after, sorted(shared), only_others, sorted(untouched), by_run)

    async def _compare(self, record: TurnRecord, after: str, before: str = "") -> Difference:
        folder = record.folder
        return await self._journal.checkpoints.run(folder, compare, folder, before or record.before, after)

    async def _find_changed_by_runs(self, record: TurnRecord, after: str, paths: set[str]) -> list[str]:
        """Return those of a turn's paths that changed while a command of `/run` ran."""
        if not paths:
            return []
        changed: set[str] = set()
        for span in list(record.runs.values()):
            if await asyncio.to_thread(_is_really_nested, span.folder, record.folder):
                difference = await self._compare(record, span.after or after, span.before)
                changed.update(difference.changes)
        return sorted(paths & changed)

    def mark_run(self, key: str, folder: str, is_end: bool) -> list[str]:
        """Have the open turns in a folder take a checkpoint as `/run` starts or ends, and return their chats' ids."""

        async def mark(chat_id: str, record: TurnRecord) -> None:
            if record.obstacle or not record.before:
                return
            if await asyncio.to_thread(_is_really_nested, folder, record.folder):
                span = record.runs.setdefault(key, RunSpan(folder))
                with suppress(BridgeError):  # the run then counts as lasting that much longer
                    commit = (await self._journal.checkpoints.take(record.folder, chat_id)).commit
                    record.runs[key] = replace(span, after=commit) if is_end else replace(span, before=commit)

        marked = []
        for chat_id, journal in self._journal.chats.items():
            if record := journal.find_open():
                self._journal.enqueue(chat_id, partial(mark, chat_id, record))
                marked.append(chat_id)
        return marked

    async def _list_neighbours(self, chat_id: str, record: TurnRecord) -> list[tuple[str, TurnRecord, TurnRecord]]:
        """Return each overlapping turn that shares this one's folder: its chat, itself, and itself by real paths."""
        neighbours = []
        for other_id, other in list(self._list_overlapping(chat_id, record)):
            if await asyncio.to_thread(_is_really_nested, other.folder, record.folder):
                neighbours.append((other_id, other, await asyncio.to_thread(other.resolve_links)))
        return neighbours

    def _list_overlapping(self, chat_id: str, record: TurnRecord) -> Iterator[tuple[str, TurnRecord]]:
        """Yield the other chats' turns that ran at the same time as this one, and may have changed a local file."""
        for other_id, journal in list(self._journal.chats.items()):
            for other in journal.turns if other_id != chat_id else ():
                if not (record.folder and other.folder and other.may_have_written and other.overlaps(record)):
                    continue
                latest = self._app.chats.find_latest(other_id)
                has_stalled_before = latest is None or 0 < latest[1].ended_at < record.began_at
                if other.ended_at or not has_stalled_before:
                    yield other_id, other

    async def name_left_out(self, head: ChatHead, record: TurnRecord, paths: Sequence[str]) -> None:
        """Name in a chat's thread, once each, the files that its checkpoints leave out."""
        if new := [path for path in paths if digest(path) not in self._journal.chats[head.id].warned][:MAX_WARNINGS]:
            names = join_names(await self._journal.pick_nameable(head, record, new, MAX_CHANGED_FILES), len(new))
            await self._warn(head.id, [digest(path) for path in new], LEFT_OUT.format(names=names))

    async def warn_of_shared_files(self, head: ChatHead, record: TurnRecord) -> None:
        """Warn a chat's thread of the files that it and another chat edit at the same time, once for each."""
        for other_id, _, real_other in await self._list_neighbours(head.id, record):
            real = await asyncio.to_thread(record.resolve_links)
            warned = {*self._journal.chats[head.id].warned, *self._journal.chats[other_id].warned}
            shared = real.list_edited() & real_other.list_edited()
            hashes = {path: digest(*sorted([head.id, other_id]), path) for path in shared}
            new = sorted(os.path.relpath(path, real.folder) for path in shared if hashes[path] not in warned)
            if new:
                names = join_names(await self._journal.pick_nameable(head, record, new, MAX_CHANGED_FILES), len(new))
                if warned == {
                    *self._journal.chats[head.id].warned,
                    *self._journal.chats[other_id].warned,
                }:  # or the other has by now
                    text = SAME_FILE.format(other=self.name_chat(other_id), names=names)
                    await self._warn(head.id, sorted(set(hashes.values()) - warned), text)

    async def _warn(self, chat_id: str, hashes: list[str], text: str) -> None:
        if self._store.bindings.get_bound(chat_id) and self._directory.includes(chat_id):
            journal = self._journal.chats[chat_id]
            journal.warned = [*journal.warned, *hashes][-MAX_WARNINGS:]
            await self._store.outbox.add(chat_id, note(f"warning:{digest(*hashes)}", text))

    def name_chat(self, chat_id: str) -> str:
        """Return a link to a chat's thread, or else as much of its name as may be shown."""
        if not self._directory.includes(chat_id):
            return "another chat"
        binding = self._store.bindings.get_bound(chat_id)
        if binding and binding.thread_id:
            return f"<#{binding.thread_id}>"
        return f"**{escape(shown(binding.title, 60))}**" if binding else "another chat"

    async def find_working_chat(self, folder: str) -> str | None:
        """Return the id of a chat whose turn runs or waits in that folder, inside it or around it, or None."""
        busy = [chat_id for chat_id in {*self._directory.heads, *self._journal.chats} if self._is_working(chat_id)]
        for chat_id in busy:
            head, record = self._directory.find_head(chat_id), self._journal.chats[chat_id].find_open()
            if record and not record.folder:
                await self._journal.wait_for(chat_id)
            if await asyncio.to_thread(self._works_in, head, record, folder):
                await self._app.chats.refresh(chat_id)  # its turn may have ended since the last poll
                if self._is_working(chat_id):
                    return chat_id
        return None

    def _works_in(self, head: ChatHead, record: TurnRecord | None, folder: str) -> bool:
        places = [record.folder] if record and record.folder else self._journal.make_rule(head).folders
        return any(_is_really_nested(place, folder) for place in places if os.path.isabs(place))

    def _is_working(self, chat_id: str) -> bool:
        """Return whether a chat's turn runs or waits. A hook can know that before any snapshot does."""
        if (session := self._app.headless.sessions.get(chat_id)) and session.is_busy:
            return True
        record = self._journal.chats[chat_id].find_open() if chat_id in self._journal.chats else None
        latest = self._app.chats.find_latest(chat_id)
        if record and not record.prompt_id and time.time() - record.began_at < self._app.timings.hook_trust:
            return True
        if latest is None:
            return record is not None and bool(record.prompt_id) and chat_id in self._directory.heads
        turn = latest[1]
        return turn.is_under_way or (turn.phase == "waiting" and (record is not None or turn.needs_approval))
