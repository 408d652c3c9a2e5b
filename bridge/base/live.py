"""The values that only the daemon's parts exchange. They are apart from `model.py`, which every command has to load."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from bridge.base.model import Bubble, ChatHead, Role, Todo

Setting = Literal["model", "mode"]
CursorHealth = Literal["ok", "missing", "locked", "unreadable", "emptied"]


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

    @property
    def end(self) -> int:
        return self.start + len(self.entries)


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
    generation: str = field(default="", compare=False)  # Cursor's id of the turn
    is_text_dropped: bool = field(default=False, compare=False)  # it may be garbled, so wait for Cursor's disk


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
    is_unproven: bool = False  # this Cursor has not yet been seen to keep such a way open until then
    opens_after_stop: bool = False  # a turn that is stopped removes the obstacle too
    is_request: bool = False  # the agent is only asked, and acts on it at its next tool call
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
