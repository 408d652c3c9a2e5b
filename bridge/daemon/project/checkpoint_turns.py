"""What is stored of each turn and its checkpoints, and the rules on that: which prompt it is, and whose a file is."""

import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Literal

from bridge.base.model import ChatView, Entry
from bridge.daemon.mirror.markdown import inline_code
from bridge.daemon.project.reading import show_path
from bridge.daemon.protocols import Turn, written_bubbles
from bridge.daemon.wording import counted

MAX_TURNS = 200  # of one chat
MAX_EDITED_FILES = 500  # of one turn; past that, it counts as having changed what it likes
MAX_WARNINGS = 500
MAX_PROMPT_LAG_SECONDS = 120  # between a hook and the start of the turn that it announces
SETUP_CALL = "worktree-setup-"  # begins the id of a call that the bridge makes, ahead of the turn's checkpoint
_HARMLESS_TOOLS = ("read", "search", "web", "todo", "plan", "question")

TOO_EARLY = "Its checkpoint is from long before its prompt, so it may cover other changes too."

Direction = Literal["undo", "redo"]


@dataclass(slots=True)
class RunSpan:
    """The part of a turn during which a command of `/run` ran. Stored by field name."""

    folder: str
    before: str = ""  # the commits of the turn's folder; where one is empty, the turn's own serves
    after: str = ""


@dataclass(slots=True)
class TurnRecord:
    """One turn, and the checkpoints around it. Stored by field name."""

    id: str
    began_at: float
    folder: str = ""  # empty until it is known, and for a chat with no single local folder
    follows: str = ""  # the id of the chat's last prompt when it began
    prompt_id: str = ""  # empty until a snapshot has shown its prompt
    number: int = 0  # of that prompt in its chat, from 1
    generation: str = ""  # Cursor's id of the turn, where a hook has given it
    is_tentative: bool = False  # a follow-up was handed to a hook, and Cursor may yet announce it or drop it
    ended_at: float = 0
    before: str = ""  # the commits
    after: str = ""
    obstacle: str = ""  # why it cannot be undone
    edited: list[str] = field(default_factory=list)  # the files that its edit tools name, as they name them
    has_commands: bool = False  # it may have changed files that no tool names
    attempted: list[str] = field(default_factory=list)  # the files of edits that failed or were cut off
    is_fully_seen: bool = False  # it is over, and all its tool calls are known
    runs: dict[str, RunSpan] = field(default_factory=dict)  # by each run's key
    names: list[str] = field(default_factory=list)  # the first changed files that may be named
    changed_count: int | None = None  # None until the checkpoints have been compared
    undos: int = 0  # how often it has been undone
    undone: tuple[str, str] | None = None  # while it is: the commits of its files before and after that
    committed: list[str] = field(default_factory=list)  # files that its last undo left different from a commit

    @property
    def may_have_written(self) -> bool:
        """Whether its tool calls could have changed a file."""
        return self.has_commands or bool(self.edited)

    @property
    def has_changes(self) -> bool:
        """Whether it has changed a file, as far as is known."""
        return bool(self.changed_count) or (self.may_have_written and bool(self.obstacle or self.changed_count is None))

    def locate(self, path: str) -> str:
        """Return the absolute path of a file, given from the turn's folder on or whole."""
        return os.path.normpath(os.path.join(self.folder, path))

    def list_edited(self) -> set[str]:
        """Return the absolute paths of the files that its edit tools name."""
        return set(map(self.locate, self.edited))

    def resolve_links(self) -> "TurnRecord":
        """Return a copy with real paths for its folder and edited files, to compare with another chat's. It blocks."""
        edited = {real for path in self.list_edited() for real in _list_real_paths(path)}
        return replace(self, folder=os.path.realpath(self.folder), edited=sorted(edited))

    def overlaps(self, other: "TurnRecord") -> bool:
        """Return whether both turns ran at one time."""
        return not (0 < self.ended_at <= other.began_at or 0 < other.ended_at <= self.began_at)


@dataclass(slots=True)
class PendingReversal:
    """An undo or redo whose files are being written. Stored first, so that a restart can finish it."""

    direction: Direction
    turn_id: str
    source: str  # the commits of those files before and after
    target: str


@dataclass(slots=True)
class ChatJournal:
    """All that is stored of one chat's turns. Stored by field name."""

    turns: list[TurnRecord] = field(default_factory=list)
    pending: PendingReversal | None = None
    notes: list[str] = field(default_factory=list)  # of undos and redos that the agent has not been told of
    noted_after: str = ""  # the id of the chat's last prompt when the newest was written
    warned: list[str] = field(default_factory=list)  # hashes of what its thread has been warned of

    def find(self, turn_id: str) -> TurnRecord | None:
        """Return the turn with that id, unless it has been forgotten."""
        return next((record for record in self.turns if record.id == turn_id), None)

    def find_by_prompt(self, prompt_id: str) -> TurnRecord | None:
        """Return a prompt's latest turn. One that is edited and sent again keeps its id."""
        return next((record for record in reversed(self.turns) if record.prompt_id == prompt_id), None)

    def find_open(self) -> TurnRecord | None:
        """Return the last turn if it has not ended."""
        return self.turns[-1] if self.turns and not self.turns[-1].ended_at else None


def is_nested(first: str, second: str) -> bool:
    """Return whether two folders are the same, or one is inside the other."""
    return bool(first and second) and (is_inside(first, second) or is_inside(second, first))


def is_inside(path: str, folder: str) -> bool:
    """Return whether a path is that folder, or is in it."""
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


def match_prompts(journal: ChatJournal, view: ChatView, turn: Turn) -> None:
    """Give the turns that hooks have begun their prompts' ids, which reach the disk later. The newest go together."""
    if turn.is_ahead:
        return
    known = {record.prompt_id for record in journal.turns}
    for record, number in zip(reversed(journal.turns), range(len(view.prompts), 0, -1), strict=False):
        prompt_id = view.prompts[number - 1][1]
        is_new = prompt_id not in known and prompt_id != record.follows
        is_sent_again = record is journal.turns[-1] and turn.started_at >= record.began_at
        if record.prompt_id or not (is_new or is_sent_again):
            return
        record.prompt_id, record.number, record.is_tentative = prompt_id, number, False
        if prompt_id == turn.prompt_id and turn.started_at > record.began_at + MAX_PROMPT_LAG_SECONDS:
            record.obstacle = record.obstacle or TOO_EARLY  # the announced one was dropped, or came while we were down


def split_by_prompt(view: ChatView) -> Iterator[tuple[str, Sequence[Entry]]]:
    """Yield the id and the entries of each turn that begins in the view."""
    end = view.end
    for start, prompt_id in reversed(view.prompts):
        if start < view.start:
            return
        yield prompt_id, view.entries[start - view.start : end - view.start]
        end = start


def record_calls(record: TurnRecord, entries: Sequence[Entry], is_over: bool) -> list[str]:
    """Add what a turn's tool calls say of its changes, and return the files that are new to it."""
    files: dict[str, None] = {}
    attempted = set(record.attempted)
    for tool in (tool for bubble in written_bubbles(entries) for tool in bubble.tools):
        if tool.kind in ("edit", "delete") and tool.files:
            if tool.status == "completed":
                files |= dict.fromkeys(tool.files)
            else:
                attempted.update(tool.files)
        elif tool.kind in ("edit", "delete", "other") and tool.status == "running" and not is_over:
            continue  # its arguments may still be streaming in
        elif tool.kind not in _HARMLESS_TOOLS and not tool.call_id.startswith(SETUP_CALL):
            record.has_commands = True
    record.is_fully_seen = is_over and all(entry.bubble and not entry.bubble.is_corrupted for entry in entries)
    attempted.difference_update(files)
    record.attempted = sorted(attempted)[:MAX_EDITED_FILES]
    known = set(record.edited)
    new = [file for file in files if file not in known]
    room = MAX_EDITED_FILES - len(record.edited)
    record.has_commands |= len(new) > room or len(attempted) > MAX_EDITED_FILES
    record.edited += new[:room]
    return new[:room]


def find_first_write(entries: Sequence[Entry]) -> float | None:
    """Return when a turn made its first call that could change a file, if it has made one and the time is known."""
    writing = (
        bubble for bubble in written_bubbles(entries) if any(tool.kind not in _HARMLESS_TOOLS for tool in bubble.tools)
    )
    return next((bubble.created_at for bubble in writing), None)


def find_others_files(
    record: TurnRecord, changed: Iterable[str], other: TurnRecord, other_changed: set[str] | None
) -> set[str]:
    """Return those of a turn's changed files that an overlapping turn has edited, or may have. Paths are absolute.

    A command's edit has no author. So a file that both turns saw change could be either's, unless a tool names it.
    """
    own, theirs = record.list_edited(), other.list_edited()
    found = set()
    for path in changed:
        could_be_theirs = is_inside(path, other.folder) if other_changed is None else path in other_changed
        if path in theirs or (other.has_commands and could_be_theirs and path not in own):
            found.add(path)
    return found


def find_unnamed(record: TurnRecord, paths: Iterable[str]) -> set[str]:
    """Return those of a turn's relative paths that none of its edit tools names, by any link or spelling. It blocks."""

    def fold(path: str) -> str:
        return unicodedata.normalize("NFC", path).casefold()

    named: set[str] = set()
    for path in map(record.locate, [*record.edited, *record.attempted]):
        named.update(map(fold, _list_real_paths(path)))
    root = os.path.realpath(record.folder)
    places = {path: PurePath(fold(os.path.join(root, path))) for path in paths}
    return {path for path, place in places.items() if named.isdisjoint(map(str, [place, *place.parents]))}


def _list_real_paths(path: str) -> set[str]:
    """Return where a file really is and, if it is a link, where that leads. It blocks."""
    parent, name = os.path.split(path)
    try:
        return {os.path.realpath(path), os.path.join(os.path.realpath(parent), name)}
    except ValueError:  # an agent's text need be no path
        return set()


def to_text(path: str) -> str:
    """Return a path as text that can be stored and shown, though its bytes need be no UTF-8."""
    return os.fsencode(path).decode(errors="replace")


def join_names(names: Sequence[str], count: int, width: int = 60) -> str:
    """List some files' names as code, and count the rest of `count`."""
    listed = ", ".join(inline_code(show_path(name, width)) for name in names)
    if not names:
        return counted(count, "file")
    return listed if count == len(names) else f"{listed} and {count - len(names)} more"
