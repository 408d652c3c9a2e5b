"""Takes a checkpoint before and after every turn, and keeps the record of which belong to which.

A turn begins at its prompt's hook, or when the bridge prompts its own agent. It ends at its `stop` hook, or when a
snapshot shows it over. Nothing here keeps a hook or a post waiting: each chat's jobs run in order, in the background.
"""

import asyncio
import logging
import os
import secrets
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import filterfalse, islice
from typing import TYPE_CHECKING

import msgspec

from bridge.base.head import ChatHead
from bridge.base.model import ChatView
from bridge.base.workspace import Workspace
from bridge.daemon.mirror.progress import MAX_CHANGED_FILES
from bridge.daemon.project.checkpoint_sharing import FolderSharing
from bridge.daemon.project.checkpoint_turns import (
    MAX_TURNS,
    ChatJournal,
    RunSpan,
    TurnRecord,
    find_first_write,
    is_inside,
    is_nested,
    join_names,
    match_prompts,
    record_calls,
    split_by_prompt,
    to_text,
)
from bridge.daemon.project.checkpoints import DEFAULT_LIMITS, Checkpoint
from bridge.daemon.project.privacy import FileRule
from bridge.daemon.protocols import ENDED, HookEvent, Turn, last_turn, written_bubbles
from bridge.daemon.wording import project_name
from bridge.errors import BridgeError

if TYPE_CHECKING:
    from bridge.daemon.app import App

log = logging.getLogger(__name__)

JOURNAL = "journal:"  # the name of a fact, before a chat's id
RETRY_SECONDS = 600  # before a folder whose checkpoint took too long is tried again
SLOW_SECONDS = 20
OWN_WORK_LEAD_SECONDS = 2  # by which an agent that goes on by itself may be ahead of its first message
END_LAG_SECONDS = 10  # by which a turn's last edit may trail the last sign of life that Cursor has saved

NO_HOOK = "No hook announced its prompt: the bridge was not running, or `cursor-bridge install` has not been run."
UNRECORDED = "The bridge has no record of a checkpoint from before it."
RACED = "Files were changing while its checkpoint was taken, so that may have missed its first edit."
INTERRUPTED = "The bridge was stopped while it took this turn's checkpoint."
END_MISSED = "The bridge did not see it end, so its changes cannot be told from later ones."
ELSEWHERE = "Its checkpoint is of another folder than the one that it worked in."
NOT_MIRRORED = "The config left its project out at the time."
MOVED = "It {move}, and undoing that would take other work with it. Ask the agent, or use git at the desk."


class Journal:
    """The turns of every chat in a local folder, with their checkpoints."""

    def __init__(self, app: "App") -> None:
        self._app, self._store, self._directory = app, app.store, app.directory
        self.checkpoints = app.headless.checkpoints
        self.chats: defaultdict[str, ChatJournal] = defaultdict(ChatJournal)
        self.sharing = FolderSharing(app, self)
        self._jobs: dict[str, asyncio.Task[None]] = {}  # each chat's last, which waits for the one before
        self._tasks: set[asyncio.Task[None]] = set()
        self._unwatched: set[str] = set()  # the ids of open turns from before our start, which may be long over
        self._backoffs: dict[str, tuple[float, str]] = {}  # by folder: until when, and why
        self._is_closed = False
        for chat_id, stored in self._store.facts.find_all(JOURNAL).items():
            if stored:
                self._resume(chat_id, msgspec.json.decode(stored, type=ChatJournal))

    def _resume(self, chat_id: str, journal: ChatJournal) -> None:
        """Take up a stored chat: forget its old turns, and finish what a stop has cut off."""
        oldest, count = self._app.clock.now() - DEFAULT_LIMITS.max_age_seconds, len(journal.turns)
        journal.turns = [record for record in journal.turns if record.began_at >= oldest]
        self.chats[chat_id] = journal
        if len(journal.turns) < count:
            self.enqueue(chat_id)
        for record in journal.turns:
            if not (record.before or record.obstacle):
                record.obstacle = INTERRUPTED
            if not record.ended_at:
                self._unwatched.add(record.id)
            elif record.before and record.changed_count is None and not record.obstacle:
                self.enqueue(chat_id, partial(self._take_after, chat_id, record))

    # What begins and ends turns

    def on_hook_event(self, event: HookEvent) -> None:
        """Begin a turn at its prompt's hook, and end it at its `stop`."""
        head = self._directory.find_head(event.chat_id)
        if self._directory.runs_process(head) or not self._may_be_own_chat(event.chat_id):
            return
        if event.kind == "prompt":
            self._begin_racing(head, time.time(), event.roots).generation = event.generation
        elif event.kind == "stop" and (turns := self.chats[event.chat_id].turns):
            last = turns[-1]
            was_ended_early = event.generation and event.generation == last.generation and not last.undos
            if not last.ended_at or was_ended_early:
                last.generation, last.is_tentative = "", False
                self._end(event.chat_id, last, time.time())

    def _may_be_own_chat(self, chat_id: str) -> bool:
        """Return False for the session of an agent that the bridge runs, whose hooks fire too."""
        directory = self._directory
        return chat_id in directory.heads or directory.is_unknown(chat_id) or directory.could_get_reply(chat_id)

    def on_follow_up(self, chat_id: str) -> None:
        """Begin a turn for a reply that a `stop` hook has taken, since Cursor may run no prompt's hook for it."""
        self._begin_racing(self._directory.find_head(chat_id), time.time()).is_tentative = True

    def on_own_work(self, head: ChatHead) -> None:
        """Begin a turn for work that a headless agent has taken up by itself, and that cannot be held."""
        ends = [record.ended_at for record in self.chats[head.id].turns[-1:]]
        self._begin_racing(head, max([time.time() - OWN_WORK_LEAD_SECONDS, *ends]))

    def begin_prompted(self, head: ChatHead, prompt_id: str, before: Checkpoint | str) -> None:
        """Begin a headless turn, whose agent has waited for its checkpoint. A string says why there is none."""
        record = self._begin(head.id)
        record.folder, record.prompt_id = os.path.abspath(head.workspace or ""), prompt_id
        self.set_before(head.id, before)

    def set_before(self, chat_id: str, before: Checkpoint | str) -> None:
        """Give a headless chat's open turn its first checkpoint, or why it has none, in place of any earlier one."""
        if record := self.chats[chat_id].find_open():
            record.before, record.obstacle = ("", before) if isinstance(before, str) else (before.commit, "")
            self.enqueue(chat_id)

    async def end_open_turn(self, chat_id: str) -> None:
        """End a chat's turn if it is still open, and wait for its checkpoint, so that the next turn cannot race it."""
        session = self._app.headless.sessions.get(chat_id)
        if (record := self.chats[chat_id].find_open()) and not (session and session.is_busy):
            self._end_unseen(chat_id, record)
        await self.wait_for(chat_id)

    def observe(self, view: ChatView, turn: Turn) -> None:
        """Learn from a snapshot which prompt a turn is, what its tools have edited, and whether it is over."""
        head = self._directory.complete(view.head)
        if head.is_subagent or not view.prompts or Workspace(head.workspace or "").is_remote:
            return
        journal = self.chats[head.id]
        stored = msgspec.json.encode(journal.turns[-2:])
        match_prompts(journal, view, turn)
        if not turn.is_ahead and journal.find_by_prompt(turn.prompt_id) is None:
            self._add_unannounced(head, view, turn)
        for prompt_id, entries in split_by_prompt(view):
            if (record := journal.find_by_prompt(prompt_id)) is None:
                continue
            if prompt_id == turn.prompt_id:
                record.number = len(view.prompts)
            has_ended = turn.phase in ENDED and turn.is_settled and view.status != "running"
            known = record.is_fully_seen, record.has_commands, len(record.edited)
            if record_calls(record, entries, is_over=has_ended or prompt_id != view.prompts[-1][1]):
                self.enqueue(head.id, partial(self.sharing.warn_of_shared_files, head, record))
            if record.ended_at and known != (record.is_fully_seen, record.has_commands, len(record.edited)):
                self.enqueue(head.id, partial(self._summarise_again, head, record))
            # A hook bears no time, so only this shows that one was held up on its way here.
            if not turn.runs_process and (find_first_write(entries) or record.began_at) < record.began_at - 1:
                record.obstacle = record.obstacle or RACED
        if (record := journal.find_open()) and record.prompt_id == turn.prompt_id and not turn.is_ahead:
            if turn.phase not in ENDED:
                self._unwatched.discard(record.id)
            elif turn.is_settled:
                self._end(head.id, record, self._find_end_time(record, view, turn))
        if msgspec.json.encode(journal.turns[-2:]) != stored:
            self.enqueue(head.id)

    def _add_unannounced(self, head: ChatHead, view: ChatView, turn: Turn) -> None:
        """Record a turn that only a snapshot shows. It has no checkpoint, but `/undo` must not pass over it."""
        journal = self.chats[head.id]
        last = journal.turns[-1] if journal.turns else None
        if last and not last.prompt_id and not last.ended_at:
            return  # the disk has yet to show the prompt that a hook has announced
        if last and not last.ended_at and turn.runs_process:
            last.prompt_id = turn.prompt_id  # words that answer a request are a prompt, but the same work goes on
            return
        is_rewound = last is not None and turn.started_at < last.began_at and len(view.prompts) < last.number
        if is_rewound or (last is None and turn.phase in ENDED and self._is_old_news(head.id, turn)):
            return
        if last and not last.ended_at:
            last.obstacle = last.obstacle or END_MISSED
        record = self._begin(head.id)
        record.prompt_id, record.obstacle = turn.prompt_id, UNRECORDED if turn.runs_process else NO_HOOK
        record.began_at = min(record.began_at, turn.started_at or record.began_at)
        self.enqueue(head.id, partial(self._find_folder, head, record))

    def _is_old_news(self, chat_id: str, turn: Turn) -> bool:
        """Return whether a chat has no thread, or one that shows this turn as over already, as after an upgrade."""
        binding = self._store.bindings.get(chat_id)
        if binding is None:
            return True
        return binding.mirror.position.prompt_id == turn.prompt_id and not binding.mirror.progress.key

    def _find_end_time(self, record: TurnRecord, view: ChatView, turn: Turn) -> float:
        """Return when a turn that a snapshot shows as over had made its last edit. What is later is someone else's."""
        if record.id in self._unwatched:
            times = [bubble.created_at or 0 for bubble in written_bubbles(last_turn(view)) if not bubble.error]
            return max([record.began_at, *times]) if any(times) else turn.ended_at or record.began_at
        return min(time.time(), turn.ended_at + END_LAG_SECONDS) if turn.ended_at else time.time()

    def _begin(self, chat_id: str) -> TurnRecord:
        journal = self.chats[chat_id]
        if last := journal.find_open():
            if last.is_tentative:
                journal.turns.pop()
            else:
                self._end_unseen(chat_id, last)
        latest = self._app.chats.find_latest(chat_id)
        follows = latest[1].prompt_id if latest else self._directory.find_last_prompt(chat_id) or ""
        record = TurnRecord(secrets.token_hex(4), time.time(), follows=follows)
        record.runs = {key: RunSpan(folder) for key, folder in self._app.runs.list_folders().items()}
        journal.turns = [*journal.turns[1 - MAX_TURNS :], record]
        return record

    def _begin_racing(self, head: ChatHead, as_of: float, roots: Sequence[str] = ()) -> TurnRecord:
        record = self._begin(head.id)
        self.enqueue(head.id, partial(self._take_before, head, record, as_of, roots))
        return record

    def _end_unseen(self, chat_id: str, record: TurnRecord) -> None:
        """End a turn whose end nothing has reported, since the next one begins or `/undo` finds it idle."""
        now, latest = time.time(), self._app.chats.find_latest(chat_id)
        never_began = not record.prompt_id and now - record.began_at > self._app.timings.hook_trust
        if never_began or record.id in self._unwatched:
            record.obstacle = record.obstacle or END_MISSED
        if latest and latest[1].prompt_id == record.prompt_id and latest[1].ended_at:  # it has stalled
            now = min(now, latest[1].ended_at + END_LAG_SECONDS)
        self._end(chat_id, record, now)

    def _end(self, chat_id: str, record: TurnRecord, at: float) -> None:
        self._unwatched.discard(record.id)
        record.ended_at, record.after, record.changed_count = at, "", None
        self.enqueue(chat_id)  # first, so that after a kill the checkpoint is taken again, as of this moment
        self.enqueue(chat_id, partial(self._take_after, chat_id, record))

    # The work in the background

    def enqueue(self, chat_id: str, job: Callable[[], Awaitable[None]] | None = None) -> None:
        """Run a job after the chat's earlier ones, and then store the chat's record."""
        earlier = self._jobs.get(chat_id)

        async def run() -> None:
            if earlier:
                await asyncio.wait([earlier])
            try:
                if job:
                    await job()
                await self.save(chat_id)
            except Exception:
                log.exception("The checkpoints of chat %s cannot be kept up", chat_id)
            finally:
                if self._jobs.get(chat_id) is task:
                    del self._jobs[chat_id]

        if not self._is_closed:
            task = self._jobs[chat_id] = asyncio.create_task(run())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def save(self, chat_id: str) -> None:
        """Store a chat's record as it is now. Turns with no local folder are not worth a write."""
        journal = self.chats[chat_id]
        kept = replace(journal, turns=[record for record in journal.turns if record.folder])
        await self._store.facts.change(
            JOURNAL + chat_id, lambda _: msgspec.json.encode(kept).decode() if kept.turns else ""
        )

    async def wait_for(self, chat_id: str) -> None:
        """Wait until the checkpoints that a chat's turns have called for so far are taken."""
        if job := self._jobs.get(chat_id):
            await asyncio.wait([job])

    async def close(self) -> None:
        """Stop taking checkpoints. One that is cut off is taken at the next start, or its turn says so."""
        self._is_closed = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for chat_id in list(self.chats):
            with suppress(Exception):  # as on a full disk
                await self.save(chat_id)

    def make_rule(self, head: ChatHead) -> FileRule:
        """Make the privacy rule for a chat's files."""
        return FileRule(self._app.settings.cursor, head.workspace, head.worktree)

    async def locate(self, head: ChatHead, roots: Sequence[str] = ()) -> str:
        """Return the one local folder that a chat works in, or "". `roots` serve until Cursor has saved it."""

        def find() -> str:
            folders = self.make_rule(head).folders if head.workspace else list(roots)
            if head.worktree and head.worktree.folder:
                folders = [head.worktree.folder]
            is_local = len(folders) == 1 and os.path.isabs(folders[0]) and os.path.isdir(folders[0])
            return os.path.abspath(folders[0]) if is_local else ""

        try:
            return await self._directory.read_folder(head.workspace, find)
        except TimeoutError:
            return ""

    async def _find_folder(self, head: ChatHead, record: TurnRecord, roots: Sequence[str] = ()) -> None:
        record.folder = await self.locate(head, roots)
        if record.folder and record.obstacle:
            self._app.chats.hint(head.id)

    async def _take_before(self, head: ChatHead, record: TurnRecord, as_of: float, roots: Sequence[str]) -> None:
        await self._find_folder(head, record, roots)
        if not record.folder or record not in self.chats[head.id].turns:
            return
        repository = head.worktree.repository if head.worktree else None
        if not await self._directory.allows(head.workspace or record.folder, repository):
            record.obstacle = NOT_MIRRORED
            return
        if checkpoint := await self._take(head.id, record, as_of):
            record.before = checkpoint.commit
            if checkpoint.is_late:
                record.obstacle = RACED
        if record.obstacle:
            self._app.chats.hint(head.id)

    async def _take(self, chat_id: str, record: TurnRecord, as_of: float) -> Checkpoint | None:
        """Take a checkpoint for a turn, or record why there is none."""
        started_at = self._app.clock.monotonic()
        until, cause = self._backoffs.get(record.folder, (0, ""))
        if started_at >= until:
            try:
                return await self.checkpoints.take(record.folder, chat_id, as_of)
            except BridgeError as error:
                cause = str(error)
            if self._app.clock.monotonic() - started_at > SLOW_SECONDS:
                self._backoffs[record.folder] = started_at + RETRY_SECONDS, cause
        record.obstacle = record.obstacle or cause
        return None

    async def _take_after(self, chat_id: str, record: TurnRecord) -> None:
        head = self._directory.find_head(chat_id)
        if not record.before:
            return
        if head.workspace and not is_nested(await self.locate(head) or record.folder, record.folder):
            record.obstacle = ELSEWHERE
        if not record.obstacle and (checkpoint := await self._take(chat_id, record, record.ended_at)):
            record.after = checkpoint.commit
            try:
                await self._summarise(head, record)
            except BridgeError as error:
                record.obstacle = str(error)
            if not self._directory.runs_process(head):  # whose turn has named them as it began
                await self.sharing.name_left_out(head, record, checkpoint.left_out)
        self._app.chats.hint(chat_id)

    async def _summarise_again(self, head: ChatHead, record: TurnRecord) -> None:
        """Correct a turn's foot, since a snapshot has shown more of its tool calls than were known at its end."""
        if record.after and not record.obstacle:
            with suppress(BridgeError):
                await self._summarise(head, record)
            self._app.chats.hint(head.id)

    async def _summarise(self, head: ChatHead, record: TurnRecord) -> None:
        """Record what the foot of a turn says of its changes."""
        changes = await self.sharing.read_changes(head.id, record, record.after)
        own = [*changes.list_own(), *changes.difference.late]
        record.names, record.changed_count = await self.pick_nameable(head, record, own, MAX_CHANGED_FILES), len(own)
        if changes.difference.move:
            record.obstacle = MOVED.format(move=changes.difference.move)

    # Questions

    async def pick_nameable(self, head: ChatHead, record: TurnRecord, paths: Iterable[str], limit: int) -> list[str]:
        """Return the first of a turn's paths that `exclude` does not cover, as text that can be stored and shown."""
        rule = self.make_rule(head if head.workspace else replace(head, workspace=record.folder))
        allowed = filterfalse(lambda path: rule.is_excluded(os.path.join(record.folder, path)), paths)
        picked = await asyncio.to_thread(lambda: list(islice(allowed, limit)))
        return list(map(to_text, picked))

    def describe_changes(self, chat_id: str, prompt_id: str) -> tuple[str | None, str]:
        """Return a turn's changed files as its foot names them, or None if unknown, and why it cannot be undone."""
        record = self.chats[chat_id].find_by_prompt(prompt_id) if chat_id in self.chats else None
        if record is None or not record.folder:
            return None, ""
        names = None
        if record.changed_count is not None:
            short = [project_name(name) for name in record.names]
            names = join_names(short, record.changed_count, 40) if record.changed_count else ""
        return names, record.obstacle if record.has_changes else ""

    async def list_changed_files(self, chat_id: str) -> set[str]:
        """Return the absolute paths of the files that a chat's turns have changed, private ones too.

        Files that others edited are left out, and so are undone turns, unless the undo is itself to be committed.
        A turn with no checkpoints adds what its own tools name.
        """
        await self.wait_for(chat_id)
        files: set[str] = set()
        for record in list(self.chats[chat_id].turns):
            files.update(map(record.locate, record.committed))
            if record.undone or not record.folder or record.changed_count == 0:
                continue
            files |= {path for path in record.list_edited() if is_inside(path, record.folder)}
            if record.after and not record.obstacle:
                with suppress(BridgeError):
                    changes = await self.sharing.read_changes(chat_id, record, record.after)
                    files |= set(map(record.locate, changes.difference.changes.keys() - changes.shared))
        return files

    async def is_agent_working(self, folder: str) -> bool:
        """Return whether any chat's turn runs or waits in that folder, inside it, or in a folder around it."""
        return await self.sharing.find_working_chat(folder) is not None
