"""The values that chats are made of. Times are epoch seconds; what Cursor did not record is None."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from bridge.base.head import ChatHead
from bridge.base.usage import Usage

Role = Literal["user", "assistant"]
ToolStatus = Literal["running", "completed", "cancelled", "error"]
ToolKind = Literal[
    "shell", "read", "edit", "delete", "search", "web", "mcp", "todo", "plan", "task", "question", "other"
]
CursorHealth = Literal["ok", "missing", "locked", "unreadable", "emptied"]
Verbosity = Literal["final", "normal", "full"]


class Excerpt(str):
    """A prompt past the size limit. It reads as its start and end, and `same_words` compares what it stands for."""

    whole: str  # or the excerpt again, for a prompt that is too long to be any reply

    def __new__(cls, shown: str, whole: str = "") -> Self:
        excerpt = super().__new__(cls, shown)
        excerpt.whole = whole
        return excerpt


@dataclass(frozen=True, slots=True)
class Question:
    """One question that an agent asks the user."""

    prompt: str
    options: tuple[str, ...] = ()
    allow_multiple: bool = False
    descriptions: tuple[str, ...] = ()  # one for each option, or none at all
    takes_text: bool = False  # the answer may be in the user's own words
    is_optional: bool = False


@dataclass(frozen=True, slots=True)
class Response:
    """The user's answer to one question."""

    picks: tuple[int, ...] = ()  # the places of the chosen options
    text: str = ""


@dataclass(frozen=True, slots=True)
class Option:
    """One of the answers that an agent offers to its request for permission."""

    name: str
    kind: str  # ACP's: allow_once, allow_always, reject_once or reject_always

    @property
    def rejects(self) -> bool:
        """Whether choosing this option refuses the request."""
        return self.kind.startswith("reject")


@dataclass(frozen=True, slots=True)
class FileEdit:
    """A change to one file that an agent asks permission to make."""

    path: str
    added: int = 0
    removed: int = 0
    diff: str = ""  # unified, with no file headings


@dataclass(frozen=True, slots=True)
class Ask:
    """What a tool call wants from the user."""

    kind: Literal["approval", "question", "plan"]
    text: str  # the command or the arguments, the questions' title, or the plan
    is_open: bool  # unresolved, as far as this row says
    questions: tuple[Question, ...] = ()
    was_rejected: bool = False
    is_cut: bool = False  # it is past the size limit, so some of it is left out and it cannot be approved unseen
    is_withheld: bool = False  # some of it is private and has been taken out, so it cannot be approved unseen
    # The rest is known only where the bridge runs the agent, and so holds the request open itself.
    id: str = ""  # with one, a press answers this very request and no other
    title: str = ""  # the agent's name for what it wants to do, unless that is only the command
    edits: tuple[FileEdit, ...] = ()
    details: tuple[str, ...] = ()  # all else that the request says, such as why it asks
    options: tuple[Option, ...] = ()
    takes_writing: bool = True  # a message that is written at it answers or rejects it
    was_accepted: bool = False
    answer: str = ""  # what was chosen or written, unless that was a plain Approve or Reject

    def find_only(self, kind: str) -> int | None:
        """Return the place of the only option of that kind, or None if there are several or none."""
        places = [place for place, option in enumerate(self.options) if option.kind == kind]
        return places[0] if len(places) == 1 else None


@dataclass(frozen=True, slots=True)
class ToolUse:
    """One tool call, with its result and whatever it asks of the user."""

    call_id: str
    name: str  # Cursor's stored name
    kind: ToolKind
    status: ToolStatus  # "running" can be left over from a crash
    subject: str = ""  # the command, path, pattern or query
    params: Mapping[str, Any] = field(default_factory=dict)
    result: str | None = None
    error: str | None = None
    files: tuple[str, ...] = ()
    ask: Ask | None = None
    earlier_asks: tuple[Ask, ...] = ()  # settled requests of a call that has asked more than once


@dataclass(frozen=True, slots=True)
class Bubble:
    """One prompt, piece of prose, thought or tool call."""

    id: str
    role: Role
    text: str = ""
    thinking: str = ""
    tools: tuple[ToolUse, ...] = ()
    created_at: float | None = None
    model: str | None = None
    error: str | None = None  # the request to the model failed
    is_injected: bool = False  # Cursor wrote it, not the user or the agent
    is_corrupted: bool = False
    is_blank: bool = False  # prose whose text may be yet to come
    is_remark: bool = False  # the bridge wrote it for the thread; it is injected too
    usage: Usage | None = None  # the chat's, as a headless agent last reported it while this was its last bubble


@dataclass(frozen=True, slots=True)
class Todo:
    """One item of an agent's to-do list."""

    text: str
    status: Literal["pending", "in_progress", "completed", "cancelled"]


@dataclass(frozen=True, slots=True)
class Entry:
    """A place in a chat's order. `bubble` is None while its row is listed but not written."""

    id: str
    role: Role
    bubble: Bubble | None


@dataclass(frozen=True, slots=True)
class ChatView:
    """The end of a chat, read in one transaction."""

    head: ChatHead  # the list entry, overlaid with whatever is newer in the chat's own record
    fingerprint: str  # changes with the record or its last bubbles; the same across restarts
    entries: tuple[Entry, ...] = ()  # from position `start` to the end
    start: int = 0
    prompts: tuple[tuple[int, str], ...] = ()  # position and id of every user bubble in the whole chat
    status: Literal["none", "running", "completed", "aborted"] = "none"  # "running" can be left over from a crash
    run_started_at: float | None = None
    queued_prompts: int = 0
    todos: tuple[Todo, ...] = ()
    draft: str = ""  # unsent text in the input, as last saved
    records_approvals: bool = True  # False where a call that awaits approval looks like one that runs
    is_partial: bool = False  # some of the order list is missing, so the end may not be the end
    model: str = ""  # as chosen now, which need not be what the last turn ran on
    mode: str = ""
    usage: Usage = field(default_factory=Usage)

    @property
    def end(self) -> int:
        """The position after the last entry."""
        return self.start + len(self.entries)
