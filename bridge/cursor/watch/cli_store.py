"""The end of a chat of Cursor's CLI, read while that runs. A store's messages never change, so each is decoded once."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2s
from pathlib import Path

from bridge.cursor import heads
from bridge.cursor.database import Database, database_stamp, find_last_write, read_once
from bridge.cursor.layouts import agent_store, transcripts
from bridge.cursor.tools import clip_call, with_open_question
from bridge.cursor.watch.limits import KEEP, limit_bubble
from bridge.errors import DatabaseUnreadableError
from bridge.live import ChatView, Entry
from bridge.model import Bubble, ChatHead, Role
from bridge.worktrees import Worktrees

_BUSY_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class StoreEnd:
    """The view has no status, since the store records none, and no entries if its fingerprint was known."""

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
    head = heads.titled(agent_store.describe(store, meta or {}, {}))
    if head.workspace is None:
        trusted = filter(None, (project.workspace for project in transcripts.projects(agent_dirs)))
        head = replace(head, workspace=agent_store.index_by_md5(trusted).get(store.parent.parent.name))
    return replace(head, is_terminal=True)


class CliStore:
    """For one thread at a time. The store is open only while it is read."""

    def __init__(self, path: Path, agent_dirs: Sequence[Path]) -> None:
        self.path, self._agent_dirs = path, agent_dirs
        self._voices: dict[str, _Step | None] = {}  # of every message; None for one that says nothing
        self._bubbles: dict[_Step, Bubble] = {}  # of the last view
        self._was_pending: dict[str, tuple[str, _Step]] = {}  # by name, each with the name of the step before it

    def read(self, start: int | None = None, unless_fingerprint: str | None = None) -> StoreEnd:
        """From position `start`, or the last prompt but one."""
        written_at = find_last_write(database_stamp(self.path)) / 1e9

        def read_end(database: Database) -> StoreEnd:
            outline = agent_store.read_outline(database)
            if outline.lacks_root:  # which would look like a chat that was rewound to nothing
                raise DatabaseUnreadableError(self.path, "its list of messages is missing")
            view = ChatView(read_head(self.path, self._agent_dirs, outline.meta), _fingerprint(outline))
            if view.fingerprint == unless_fingerprint:
                return StoreEnd(view, written_at)
            steps = self._list_steps(database, outline)
            has_pending = bool(steps and steps[-1].pending and outline.pending)
            return StoreEnd(self._fill(database, view, steps, start, has_pending), written_at, has_pending)

        return read_once(self.path, read_end, _BUSY_SECONDS)

    def drop_cache(self) -> None:
        self._voices, self._bubbles = {}, {}

    def _list_steps(self, database: Database, outline: agent_store.Outline) -> list[_Step]:
        """Equal messages are one blob, so a repeated one is named by its count."""
        steps: list[_Step] = []
        counts = Counter[str]()
        for blob_id in outline.message_ids:
            if blob_id not in self._voices and (raw := agent_store.read_blob(database, blob_id)):
                self._voices[blob_id] = _to_step(raw)
            if voice := self._voices.get(blob_id):
                counts[voice.name] += 1
                steps.append(_Step(voice.role, f"{voice.name}-{counts[voice.name]}", (blob_id,)))
            elif steps and blob_id in self._voices:
                steps[-1] = replace(steps[-1], blob_ids=(*steps[-1].blob_ids, blob_id))
        steps = self._keep_dropped(steps)
        for raw in outline.pending if steps else ():
            if (voice := _to_step(raw)) and voice.name not in counts:
                step = _Step(voice.role, f"{voice.name}-1", pending=raw)
                if step.name not in self._was_pending:
                    self._was_pending[step.name] = steps[-1].name, step
                    steps.append(step)
        return steps

    def _keep_dropped(self, steps: list[_Step]) -> list[_Step]:
        """A stopped turn can drop its pending message, which keeps its place here, or it would look like a rewind."""
        for name, (before, step) in list(self._was_pending.items()):
            names = [each.name for each in steps]
            if name in names or before not in names:
                del self._was_pending[name]
            else:
                steps.insert(names.index(before) + 1, step)
        return steps

    def _fill(
        self, database: Database, view: ChatView, steps: list[_Step], start: int | None, has_pending: bool
    ) -> ChatView:
        prompts = tuple((position, step.name) for position, step in enumerate(steps) if step.role == "user")
        usual = prompts[-2][0] if len(prompts) > 1 else 0
        # The turn is inferred from the view, so that always reaches the last prompt.
        start = usual if start is None else max(min(start, prompts[-1][0] if prompts else 0), 0)
        bubbles = [self._bubbles.get(step) or _decode(database, step) for step in steps[start:]]
        self._bubbles = dict(zip(steps[max(start, usual) :], bubbles[max(usual - start, 0) :], strict=True))
        if has_pending:
            bubbles[-1] = limit_bubble(replace(bubbles[-1], tools=tuple(map(with_open_question, bubbles[-1].tools))))
        entries = tuple(Entry(bubble.id, bubble.role, bubble) for bubble in bubbles)
        return replace(view, entries=entries, start=start, prompts=prompts, records_approvals=False)


def _digest(*parts: bytes) -> str:
    return blake2s(b"\0".join(parts), digest_size=8).hexdigest()


def _fingerprint(outline: agent_store.Outline) -> str:
    return _digest("".join(outline.message_ids).encode(), *outline.pending)


def _to_step(raw: bytes) -> _Step | None:
    """A message with calls is named by the first, since its bytes change when it stops being pending."""
    bubble = agent_store.decode_step("", [raw])
    if bubble is None:
        return None
    call_id = bubble.tools[0].call_id if bubble.tools else ""
    return _Step(bubble.role, _digest(call_id.encode(errors="replace") or raw))


def _decode(database: Database, step: _Step) -> Bubble:
    messages = [step.pending] if step.pending else [agent_store.read_blob(database, each) for each in step.blob_ids]
    bubble = agent_store.decode_step(step.name, messages) or Bubble(step.name, step.role, is_corrupted=True)
    return limit_bubble(replace(bubble, tools=tuple(clip_call(tool, KEEP) for tool in bubble.tools)))
