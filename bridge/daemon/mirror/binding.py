"""What the daemon remembers of a chat that has, or is about to get, a thread. Stored by field name."""

from dataclasses import dataclass, field, replace
from typing import Literal

from bridge.base.live import ChatView
from bridge.base.model import ChatHead, Verbosity, Worktree
from bridge.daemon.mirror.archive import Closer, ThreadEvent, ThreadState, state_after, state_with_closer
from bridge.daemon.mirror.posts import shown
from bridge.daemon.timings import Timings
from bridge.daemon.turn import Phase, Turn, last_turn, written_bubbles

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
class PostedEarlyAnswer:
    """An answer that a hook reported and that was posted at once, while its bubble is not saved yet."""

    key: str  # of its item
    start: int  # the first position that it stands for
    words: str  # a hash of its text
    at: float  # when it was posted


@dataclass(frozen=True, slots=True)
class MirrorPosition:
    """How far a chat has been turned into posts."""

    floor: int = 0  # nothing before this position is posted
    pictures_from: int | None = None  # no picture that is named before this position is uploaded
    prompt_id: str = ""  # the last turn reached
    prompted_at: float = 0  # when the last prompt typed in Cursor was sent
    updated_at: float = 0  # the chat's own time, when it was last read
    verbosity: Verbosity | None = None  # at which it was last read
    fingerprint: str = ""  # set once nothing is left to do, so that a restart can skip the chat
    rewinds: int = 0
    gaps: dict[str, float] = field(default_factory=dict)  # listed bubbles with no row, and since when
    early_answers: dict[str, PostedEarlyAnswer] = field(default_factory=dict)  # by the turn's prompt
    recovered_post_hashes: tuple[str, ...] | None = None  # of our posts in an adopted thread, until posting resumes


@dataclass(frozen=True, slots=True)
class MirrorProgress:
    """The progress message of the last turn reached."""

    key: str = ""  # of the message while it is live
    model_and_mode: str = ""
    done_todos: tuple[str, ...] = ()  # hashes of those that were over when the chat was last read
    earlier_todos: tuple[str, ...] = ()  # the same, as the turn began


@dataclass(frozen=True, slots=True)
class MirrorNotice:
    """The post which says that the last turn has ended or waits for the user."""

    key: str = ""  # empty while no notice stands
    posted_at: float = 0  # kept after the notice is retired
    ended_at: float = 0  # when the turn ended, if that is what the notice says
    is_ping_pending: bool = False
    recheck_at: float = 0  # when to see again whether a request that was posted with no Approve can have it
    skips_ending: bool = False  # a turn that the next update finds ended gets no notice


@dataclass(frozen=True, slots=True)
class Mirror:
    """What a thread shows of its chat."""

    position: MirrorPosition = field(default_factory=MirrorPosition)
    progress: MirrorProgress = field(default_factory=MirrorProgress)
    notice: MirrorNotice = field(default_factory=MirrorNotice)
    phase: Phase | None = None  # of the last turn
    asked: tuple[Asked, ...] = ()  # the agent's last few questions, oldest first

    @property
    def ends_by_asking(self) -> bool:
        """Whether the last turn has finished with a question that is still open."""
        return self.phase == "finished" and any(each.settled_at is None for each in self.asked)


@dataclass(frozen=True, slots=True)
class Binding:
    """The link between a chat and its thread, with the state of both."""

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
    defers_owner_join: bool = False  # a long-ended chat stays out of their sidebar until its next turn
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
    """Return whether the owner should be added to the thread now."""
    is_deferred = binding.defers_owner_join and binding.mirror.phase not in ("running", "waiting")
    return not (binding.has_owner or is_deferred)


def apply_thread_event(binding: Binding, event: ThreadEvent) -> Binding:
    """Return the binding with its thread's state changed by an event."""
    return replace(binding, state=state_after(binding.state, event))


def record_thread_closed(binding: Binding, by: Closer, at: float) -> Binding:
    """Record who archived the thread, and when. A prompt since then reopens it, as we may learn of a Close late."""
    binding = replace(binding, state=state_with_closer(binding.state, by))
    return apply_thread_event(binding, "new_turn") if binding.mirror.position.prompted_at > at else binding


def thread_title(head: ChatHead, first_prompt: str = "") -> str:
    """Return a redacted title for a chat's thread: the chat's name, or else its first prompt."""
    return shown(head.name or first_prompt, 100) or "Untitled chat"


def wanted_name(binding: Binding) -> str | None:
    """Return the name to give the thread, or None if it has that name or the user chose another."""
    return binding.title if binding.name != binding.title and binding.name in binding.names else None


def follow_chat_head(binding: Binding, head: ChatHead, is_trusted: bool = True) -> Binding:
    """Copy a chat's name, folder and archive flag to its binding.

    Only a change of the flag archives or reopens the thread, so the user can still reopen it.
    """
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
    if not is_trusted:
        return binding
    return apply_thread_event(binding, "chat_archived" if head.is_archived else "chat_unarchived")


def without_thread(binding: Binding, has_prompted: bool) -> Binding:
    """Return the binding of a chat whose thread was deleted.

    `has_prompted`: the prompt that earns a new thread came before we learned that the old one was deleted.
    """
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
        mirror=Mirror(MirrorPosition(prompt_id="" if has_prompted else binding.mirror.position.prompt_id)),
    )


def backfill_start(view: ChatView) -> int:
    """Return the position from which a new thread shows an older chat: the start of its last few turns."""
    return view.prompts[-BACKFILL_TURNS][0] if len(view.prompts) > BACKFILL_TURNS else 0


def decide_admission(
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
    """Decide whether a chat with no thread gets one, and with how much of its past.

    `waited` is the seconds since its first prompt was seen.
    """
    head = view.head
    if head.is_draft or head.is_subagent or head.is_archived or not view.prompts:
        return "none"
    if before:
        return "recent" if turn.prompt_id != before.mirror.position.prompt_id else "none"
    is_new = (head.created_at or 0) >= first_start
    prompt_times = [bubble.created_at or 0 for bubble in written_bubbles(last_turn(view)[:1])]
    prompted_at = max([head.updated_at or 0, *prompt_times])
    is_live = turn.phase == "running" or (turn.phase == "waiting" and view.status == "running")
    if not (is_new or is_live or prompted_at >= first_start or was_seen_to_grow):
        return "none"
    lacks_workspace = needs_workspace and head.workspace is None and waited < timings.workspace_wait
    if lacks_workspace or (not head.name and waited < timings.name_wait):
        return "pending"
    return "whole" if is_new else "recent"
