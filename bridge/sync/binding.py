"""What the daemon remembers of a chat that has, or is about to get, a thread. Stored by field name."""

from dataclasses import dataclass, field, replace
from typing import Literal

from bridge.live import ChatView
from bridge.model import ChatHead, Verbosity, Worktree
from bridge.sync import archive
from bridge.sync.archive import Closer, Event, ThreadState
from bridge.sync.posts import shown
from bridge.sync.timings import Timings
from bridge.sync.turn import Phase, Turn, last_turn, written

BACKFILL_TURNS = 3


@dataclass(frozen=True, slots=True)
class Asked:
    """A question that the agent has put, kept to tell which one a reply was written at."""

    key: str
    gist: str
    prompt_id: str
    items: tuple[str, ...] = ()  # the keys of the posts that show it
    is_firm: bool = True  # False for prose in a turn that has not ended, and may just be thinking aloud
    is_approval: bool = False
    settled_at: float | None = None


@dataclass(frozen=True, slots=True)
class Heard:
    """An answer that was posted on a hook's word, and whose bubble has not been stored yet."""

    key: str  # of its item
    start: int  # the first position that it stands for
    words: str  # their digest
    at: float


@dataclass(frozen=True, slots=True)
class Mirror:
    """How far the chat has been turned into posts."""

    floor: int = 0  # nothing before this position is posted
    prompt_id: str = ""  # the last turn reached
    prompted_at: float = 0  # when the last prompt typed in Cursor was sent
    updated_at: float = 0  # the chat's own time, when it was last read
    rewinds: int = 0
    gaps: dict[str, float] = field(default_factory=dict)  # listed bubbles with no row, and since when
    verbosity: Verbosity | None = None
    phase: Phase | None = None
    progress: str = ""  # the key of the progress message while it is live
    notice: str = ""  # the key of the notice that stands
    notice_at: float = 0
    ended_at: float = 0  # when the turn ended, if that is what the notice says
    owes_ping: bool = False
    recheck_at: float = 0  # when to see again whether a request that was posted with no Approve can have it
    is_old_news: bool = False  # the turn that it finds ended gets no notice
    fingerprint: str = ""  # set once nothing is left to do, so that a restart can skip the chat
    asked: tuple[Asked, ...] = ()  # the last few, oldest first
    found: tuple[str, ...] | None = None  # likenesses of our posts in a thread that was adopted
    pictures_from: int | None = None  # no picture that is named before this position is uploaded
    heard: dict[str, Heard] = field(default_factory=dict)  # by the turn's prompt
    setup: str = ""  # the model and mode of the last turn reached
    done_todos: tuple[str, ...] = ()  # digests of those that were over, when the chat was last read
    earlier_todos: tuple[str, ...] = ()  # the same, as the last turn began

    @property
    def ends_by_asking(self) -> bool:
        return self.phase == "finished" and any(each.settled_at is None for each in self.asked)


@dataclass(frozen=True, slots=True)
class Binding:
    chat_id: str
    channel_id: int
    title: str
    workspace: str | None = None
    thread_id: int | None = None
    generation: int = 0  # counts the chat's deleted threads
    is_unbound: bool = False  # its thread was deleted, and no prompt has come since
    was_starter_tried: bool = False
    has_owner: bool = False
    was_join_tried: bool = False
    spares_owner: bool = False  # a long-ended chat stays out of their sidebar until its next turn
    names: tuple[str, ...] = ()  # the last names that we gave the thread
    name: str = ""  # the one it has
    state: ThreadState = field(default_factory=ThreadState)
    opened_at: float = 0
    is_chat_archived: bool = False
    is_chat_deleted: bool = False
    read_up_to: int = 0  # every message up to this id has been taken in
    posted_up_to: int = 0  # our last confirmed message
    verbosity: Verbosity | None = None  # None follows the config
    mirror: Mirror = field(default_factory=Mirror)
    worktree: Worktree | None = None
    stale_titles: tuple[str, ...] = ()  # made from words that their writer has taken back
    shows_stale_titles: bool = False  # its thread's posts have yet to be searched for them


def needs_owner(binding: Binding) -> bool:
    is_spared = binding.spares_owner and binding.mirror.phase not in ("running", "waiting")
    return not (binding.has_owner or is_spared)


def told(binding: Binding, event: Event) -> Binding:
    return replace(binding, state=archive.after(binding.state, event))


def closed(binding: Binding, by: Closer, at: float) -> Binding:
    """We may learn of a Close only after the new turn that undoes it."""
    binding = replace(binding, state=archive.explained(binding.state, by))
    return told(binding, "new_turn") if binding.mirror.prompted_at > at else binding


def thread_title(head: ChatHead, first_prompt: str = "") -> str:
    return shown(head.name or first_prompt, 100) or "Untitled chat"


def wanted_name(binding: Binding) -> str | None:
    """The name to give the thread, unless it has it or the user chose another."""
    return binding.title if binding.name != binding.title and binding.name in binding.names else None


def following(binding: Binding, head: ChatHead, is_trusted: bool = True) -> Binding:
    """Take over a chat's name and archive flag. Only a change of the flag acts, so the user can still reopen."""
    binding = replace(
        binding,
        title=thread_title(head) if head.name else binding.title,
        workspace=head.workspace or binding.workspace,
        worktree=head.worktree or binding.worktree,
        is_chat_deleted=False,  # a backup can bring a chat back
    )
    if not binding.names and binding.name == binding.title and head.name:  # adopted, and named by us
        binding = replace(binding, names=(binding.name,))
    if head.is_archived == binding.is_chat_archived:
        return binding
    binding = replace(binding, is_chat_archived=head.is_archived)
    return told(binding, "chat_archived" if head.is_archived else "chat_unarchived") if is_trusted else binding


def unbound(binding: Binding, has_prompted: bool) -> Binding:
    """`has_prompted`: the prompt that earns a new thread came before we learned that the old one was deleted."""
    return Binding(
        binding.chat_id,
        binding.channel_id,
        binding.title,
        binding.workspace,
        generation=binding.generation + 1,
        is_unbound=True,
        posted_up_to=binding.thread_id or 0,  # so that the old starter is not taken for a new one
        verbosity=binding.verbosity,
        worktree=binding.worktree,
        mirror=Mirror(prompt_id="" if has_prompted else binding.mirror.prompt_id),
    )


def backfill_start(view: ChatView) -> int:
    return view.prompts[-BACKFILL_TURNS][0] if len(view.prompts) > BACKFILL_TURNS else 0


def admission(
    view: ChatView,
    turn: Turn,
    before: Binding | None,
    *,
    was_seen_to_grow: bool,
    first_start: float,
    waited: float,
    needs_workspace: bool,
    timings: Timings,
) -> Literal["none", "pending", "whole", "recent"]:
    """Whether a chat with no thread gets one, and with how much of its past. `waited` runs from its first prompt."""
    head = view.head
    if head.is_draft or head.is_subagent or head.is_archived or not view.prompts:
        return "none"
    if before:
        return "recent" if turn.prompt_id != before.mirror.prompt_id else "none"
    is_new = (head.created_at or 0) >= first_start
    prompted_at = max([head.updated_at or 0, *(bubble.created_at or 0 for bubble in written(last_turn(view)[:1]))])
    is_live = turn.phase == "running" or (turn.phase == "waiting" and view.status == "running")
    if not (is_new or is_live or prompted_at >= first_start or was_seen_to_grow):
        return "none"
    lacks_workspace = needs_workspace and head.workspace is None and waited < timings.workspace_wait
    if lacks_workspace or (not head.name and waited < timings.name_wait):
        return "pending"
    return "whole" if is_new else "recent"
