"""Reads the end of a running chat of Cursor's CLI. A store's messages never change, so each is decoded once."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2s
from pathlib import Path

from bridge.base.head import ChatHead
from bridge.base.model import Bubble, ChatView, Entry, Role
from bridge.base.workspace import Worktrees
from bridge.cursor.database import CursorDatabase, database_stamp, find_last_write, read_once
from bridge.cursor.heads import with_clean_title
from bridge.cursor.layouts.agent_store import (
    StoreOutline,
    build_store_head,
    decode_step,
    index_by_md5,
    read_blob,
    read_outline,
)
from bridge.cursor.layouts.transcripts import list_transcript_projects
from bridge.cursor.tools import clip_call, with_open_question
from bridge.cursor.watch.rows import KEPT_CHARS, limit_bubble
from bridge.errors import DatabaseUnreadableError

_STORE_BUSY_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class StoreEnd:
    """The latest messages of a store.

    The view has no status, since the store records none, and no entries if its fingerprint was known.
    """

    view: ChatView
    written_at: float
    has_pending: bool = False  # its last bubble holds calls that have not come back


@dataclass(frozen=True, slots=True)
class _Step:
    """A message that says something, with the results that follow it."""

    role: Role
    name: str
    blob_ids: tuple[str, ...] = ()
    pending: bytes = b""  # the message itself, while it is no blob yet


def read_head(store: Path, agent_dirs: Iterable[Path], meta: dict[str, object] | None = None) -> ChatHead:
    """Read a chat's head, and look in its folder for the repository that it may be a worktree of."""
    return Worktrees().place(read_unplaced_head(store, agent_dirs, meta))


def read_unplaced_head(store: Path, agent_dirs: Iterable[Path], meta: dict[str, object] | None = None) -> ChatHead:
    """Read a chat's head from Cursor's files alone. Without `meta`, that is from those beside the store."""
    head = with_clean_title(build_store_head(store, meta or {}, {}))
    if head.workspace is None:
        trusted = filter(None, (project.workspace for project in list_transcript_projects(agent_dirs)))
        head = replace(head, workspace=index_by_md5(trusted).get(store.parent.parent.name))
    return replace(head, kind="terminal")


class CliStore:
    """Reads one chat's store again and again. For one thread at a time. The store is open only while it is read."""

    def __init__(self, path: Path, agent_dirs: Sequence[Path]) -> None:
        self.path, self._agent_dirs = path, agent_dirs
        self._step_by_blob: dict[str, _Step | None] = {}  # of every message; None for one that says nothing
        self._bubbles: dict[_Step, Bubble] = {}  # of the last view
        self._was_pending: dict[str, tuple[str, _Step]] = {}  # by name, each with the name of the step before it

    def read(self, start: int | None = None, unless_fingerprint: str | None = None) -> StoreEnd:
        """Read the chat from position `start`, or from the last prompt but one.

        Skip the entries if it has `unless_fingerprint`.
        """
        written_at = find_last_write(database_stamp(self.path)) / 1e9

        def read_end(database: CursorDatabase) -> StoreEnd:
            outline = read_outline(database)
            if outline.lacks_root:  # which would look like a chat that was rewound to nothing
                raise DatabaseUnreadableError(self.path, "its list of messages is missing")
            view = ChatView(read_head(self.path, self._agent_dirs, outline.meta), _fingerprint_outline(outline))
            if view.fingerprint == unless_fingerprint:
                return StoreEnd(view, written_at)
            steps = self._list_steps(database, outline)
            has_pending = bool(steps and steps[-1].pending and outline.pending)
            return StoreEnd(self._add_entries(database, view, steps, start, has_pending), written_at, has_pending)

        return read_once(self.path, read_end, _STORE_BUSY_SECONDS)

    def drop_cache(self) -> None:
        """Forget the decoded messages."""
        self._step_by_blob, self._bubbles = {}, {}

    def _list_steps(self, database: CursorDatabase, outline: StoreOutline) -> list[_Step]:
        """List the chat's steps, pending ones included.

        Equal messages are one blob, so a repeated one is named by its count.
        """
        steps: list[_Step] = []
        counts = Counter[str]()
        for blob_id in outline.message_ids:
            if blob_id not in self._step_by_blob and (raw := read_blob(database, blob_id)):
                self._step_by_blob[blob_id] = _to_step(raw)
            if known := self._step_by_blob.get(blob_id):
                counts[known.name] += 1
                steps.append(_Step(known.role, f"{known.name}-{counts[known.name]}", (blob_id,)))
            elif steps and blob_id in self._step_by_blob:
                steps[-1] = replace(steps[-1], blob_ids=(*steps[-1].blob_ids, blob_id))
        steps = self._keep_dropped(steps)
        for raw in outline.pending if steps else ():
            if (known := _to_step(raw)) and known.name not in counts:
                step = _Step(known.role, f"{known.name}-1", pending=raw)
                if step.name not in self._was_pending:
                    self._was_pending[step.name] = steps[-1].name, step
                    steps.append(step)
        return steps

    def _keep_dropped(self, steps: list[_Step]) -> list[_Step]:
        """Put back each pending message that a stopped turn has dropped, or that would look like a rewind."""
        for name, (before, step) in list(self._was_pending.items()):
            names = [each.name for each in steps]
            if name in names or before not in names:
                del self._was_pending[name]
            else:
                steps.insert(names.index(before) + 1, step)
        return steps

    def _add_entries(
        self, database: CursorDatabase, view: ChatView, steps: list[_Step], start: int | None, has_pending: bool
    ) -> ChatView:
        """Return the view with its entries and prompts."""
        prompts = tuple((position, step.name) for position, step in enumerate(steps) if step.role == "user")
        usual = prompts[-2][0] if len(prompts) > 1 else 0
        last_prompt = prompts[-1][0] if prompts else 0
        # The turn is inferred from the view, so that always reaches the last prompt.
        start = usual if start is None else max(min(start, last_prompt), 0)
        bubbles = [self._bubbles.get(step) or _read_step_bubble(database, step) for step in steps[start:]]
        self._bubbles = dict(zip(steps[max(start, usual) :], bubbles[max(usual - start, 0) :], strict=True))
        if has_pending:
            bubbles[-1] = limit_bubble(replace(bubbles[-1], tools=tuple(map(with_open_question, bubbles[-1].tools))))
        entries = tuple(Entry(bubble.id, bubble.role, bubble) for bubble in bubbles)
        return replace(view, entries=entries, start=start, prompts=prompts, records_approvals=False)


def _hash_parts(*parts: bytes) -> str:
    return blake2s(b"\0".join(parts), digest_size=8).hexdigest()


def _fingerprint_outline(outline: StoreOutline) -> str:
    return _hash_parts("".join(outline.message_ids).encode(), *outline.pending)


def _to_step(raw: bytes) -> _Step | None:
    """Return a message's role and name, or None if it says nothing.

    A message with calls is named by the first, since its bytes change when it stops being pending.
    """
    bubble = decode_step("", [raw])
    if bubble is None:
        return None
    call_id = bubble.tools[0].call_id if bubble.tools else ""
    return _Step(bubble.role, _hash_parts(call_id.encode(errors="replace") or raw))


def _read_step_bubble(database: CursorDatabase, step: _Step) -> Bubble:
    messages = [step.pending] if step.pending else [read_blob(database, each) for each in step.blob_ids]
    bubble = decode_step(step.name, messages) or Bubble(step.name, step.role, is_corrupted=True)
    return limit_bubble(replace(bubble, tools=tuple(clip_call(tool, KEPT_CHARS) for tool in bubble.tools)))
