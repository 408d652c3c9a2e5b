"""The values that the packages exchange. Times are epoch seconds; what Cursor did not record is None."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, Self

Role = Literal["user", "assistant"]
ToolStatus = Literal["running", "completed", "cancelled", "error"]
ToolKind = Literal[
    "shell", "read", "edit", "delete", "search", "web", "mcp", "todo", "plan", "task", "question", "other"
]
Verbosity = Literal["final", "normal", "full"]
Setting = Literal["model", "mode"]


class Excerpt(str):
    """A prompt past the size limit. It reads as its start and end, and `same_words` compares what it stands for."""

    whole: str  # or the excerpt again, for a prompt that is too long to be any reply

    def __new__(cls, shown: str, whole: str = "") -> Self:
        excerpt = super().__new__(cls, shown)
        excerpt.whole = whole
        return excerpt


@dataclass(frozen=True, slots=True)
class Worktree:
    """What a workspace that is a git worktree belongs to."""

    repository: str
    branch: str = ""


class Placed(Protocol):
    """A chat, or what is remembered of one."""

    @property
    def workspace(self) -> str | None: ...

    @property
    def worktree(self) -> Worktree | None: ...


def find_project_of(chat: Placed) -> str | None:
    return chat.worktree.repository if chat.worktree else chat.workspace


@dataclass(frozen=True, slots=True)
class ChatHead:
    """A chat as a list shows it."""

    id: str
    name: str | None = None
    workspace: str | None = None  # an absolute path, or a URI when remote
    created_at: float | None = None
    updated_at: float | None = None  # when the last turn started, not the last activity
    active_at: float | None = None  # Cursor's checkpoint time, which beats while a turn runs
    is_archived: bool = False
    is_draft: bool = False
    is_subagent: bool = False
    parent_id: str | None = None
    has_pending_plan: bool = False  # can be months out of date
    worktree: Worktree | None = None
    is_headless: bool = False  # the bridge runs its agent


@dataclass(frozen=True, slots=True)
class Choice:
    """A model or mode that an agent offers."""

    value: str
    name: str
    is_current: bool = False


@dataclass(frozen=True, slots=True)
class Order:
    """Where and how a new chat is wanted."""

    draft: ChatHead  # its workspace, and a name until it has its own
    in_editor: bool | None = None  # None: wherever it can start
    prefers_editor: bool = False
    settings: Mapping[Setting, str] = field(default_factory=dict)  # as typed
    in_new_worktree: bool = False

    def named(self, name: str) -> "Order":
        return replace(self, draft=replace(self.draft, name=name))


@dataclass(frozen=True, slots=True)
class Question:
    prompt: str
    options: tuple[str, ...] = ()
    allow_multiple: bool = False


@dataclass(frozen=True, slots=True)
class Ask:
    """What a tool call wants from the user."""

    kind: Literal["approval", "question", "plan"]
    text: str  # the command, the questions' title, or the plan
    is_open: bool  # unresolved, as far as this row says
    questions: tuple[Question, ...] = ()
    was_rejected: bool = False
    is_cut: bool = False  # it is past the size limit, so some of it is left out and it cannot be approved unseen
    is_held: bool = False  # the bridge itself holds this very request open, so a press can answer it and no other
    can_always: bool = False  # it can also be allowed for good


@dataclass(frozen=True, slots=True)
class ToolUse:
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


@dataclass(frozen=True, slots=True)
class Entry:
    """A place in a chat's order. `bubble` is None while its row is listed but not written."""

    id: str
    role: Role
    bubble: Bubble | None


@dataclass(frozen=True, slots=True)
class Todo:
    text: str
    status: Literal["pending", "in_progress", "completed", "cancelled"]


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

    @property
    def end(self) -> int:
        return self.start + len(self.entries)


CursorHealth = Literal["ok", "missing", "locked", "unreadable", "emptied"]


@dataclass(frozen=True, slots=True)
class Scan:
    """What changed since the last scan. Unless `health` is "ok", it carries no news."""

    health: CursorHealth = "ok"
    detail: str = ""  # for the user, when not "ok"
    heads: tuple[ChatHead, ...] = ()  # new or changed; all of them the first time
    views: tuple[ChatView, ...] = ()
    deleted: frozenset[str] = frozenset()  # proven by a tombstone, never inferred from absence
    not_understood: str | None = None  # a standing complaint about rows that change but cannot be read
    was_replaced: bool = False  # another file, perhaps an older one, has taken the database's place
    rows_read: int = 0


@dataclass(frozen=True, slots=True)
class HookEvent:
    chat_id: str
    kind: Literal["prompt", "activity", "stop"]
    at: float
    text: str = ""  # the prompt, or the answer
    status: Literal["completed", "aborted", "error"] | None = None  # how a turn stopped


@dataclass(frozen=True, slots=True)
class Presence:
    """None means that we cannot tell."""

    is_locked: bool | None = None
    idle_seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Reach:
    """How a route would get a command to a chat now. The rules go by this, and never by a route's name."""

    obstacle: str | None = None  # the cause and the fix; None when it would get through
    until: float | None = None  # when the way closes by itself
    survives_lock: bool = True  # of the screen
    can_answer_question: bool = True  # False where a reply would answer an open question's card blindly
    may_misaim: bool = False  # the words could land in another chat
    is_lasting: bool = False  # it needs no Cursor, and no time closes it
    is_only_busy: bool = False  # the obstacle goes by itself soon, so a new chat would be no help
    opens_at_turn_end: bool = False  # the obstacle goes when a running turn completes
    is_for_every_chat: bool = False  # so that it need not be asked of each
    is_optional: bool = False  # not every account is offered this way, so the obstacle is no fault
    workspace: str | None = None  # where a new chat would really be, which can be wider than the folder asked for


@dataclass(frozen=True, slots=True)
class Outcome:
    """How an attempt to act on Cursor ended.

    sent: handed over, though only a receipt proves it. unknown: may have been handed over.
    unsent: certainly not; another route or a later try may work. refused: certainly not, and trying again won't help.
    """

    kind: Literal["sent", "unknown", "unsent", "refused"]
    reason: str = ""  # a sentence for the user: the cause and the fix
    chat_id: str | None = None  # of the chat that it started, where the route can tell
