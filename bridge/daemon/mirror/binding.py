"""What the daemon stores about a chat and its thread, and the rules for when that thread is opened and archived."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from bridge.base.head import ChatHead, Worktree
from bridge.base.model import ChatView, Verbosity
from bridge.daemon.mirror.posts import Item, StoredItem, shown
from bridge.daemon.protocols import Phase, Turn, last_turn, written_bubbles
from bridge.daemon.workers import Timings

Closer = Literal["cursor", "user", "discord", "cap", "unknown"]
ThreadStep = Literal["idle", "post", "reopen", "archive", "explain"]
ThreadEvent = Literal[
    "chat_archived",  # or deleted
    "chat_unarchived",
    "new_turn",
    "user_opens",
    "user_closes",
    "evicted",  # to make room under the server's cap on active threads
    "kept_active",
    "reopening",
    "we_archived",
]


@dataclass(frozen=True, slots=True)
class ThreadState:
    """Whether a thread is archived and by whom, and what we intend to do about it."""

    closed_by: Closer | None = None  # None while open
    is_locked: bool = False
    # Recorded before we act, so that after a crash our own change is not taken for the user's.
    intent: Literal["open", "cursor", "user", "cap"] | None = None


def state_after(state: ThreadState, event: ThreadEvent) -> ThreadState:
    """Return a thread's state after an event."""
    reopened = replace(state, intent="open" if state.closed_by else None)
    match event:
        case "chat_archived":
            return replace(state, intent="cursor")
        case "chat_unarchived" | "user_opens":
            return reopened
        case "new_turn" if "cursor" not in (state.intent, state.closed_by):
            return reopened
        case "user_closes" if state.intent != "cursor":
            return replace(state, intent="user")
        case "evicted" if state.intent is None and state.closed_by is None:
            return replace(state, intent="cap")
        case "kept_active" if state.intent is None and state.closed_by == "discord":
            return reopened
        case "reopening":
            return replace(state, closed_by=None, intent=state.intent or "open")
        case "we_archived" if state.intent is not None and state.intent != "open":
            return replace(state, closed_by=state.intent, intent=None)
        case "we_archived":  # the intent changed while the request was under way
            return replace(state, closed_by="cap", intent="open")
    return state


def state_as_reported(state: ThreadState, is_archived: bool, is_locked: bool) -> ThreadState:
    """Return the state corrected by what Discord reports of the thread."""
    state = replace(state, is_locked=is_locked)
    if not is_archived:
        return replace(state, closed_by=None, intent=None if state.intent == "open" else state.intent)
    return state if state.closed_by else replace(state, closed_by="unknown")


def state_with_closer(state: ThreadState, closer: Closer) -> ThreadState:
    """Record who archived the thread, if that was unknown."""
    return replace(state, closed_by=closer) if state.closed_by == "unknown" else state


def next_step(state: ThreadState, has_work: bool) -> ThreadStep:
    """Decide what to do next with a thread.

    `has_work`: it has posts waiting. "explain" means finding out who archived it.
    """
    if state.is_locked:
        return "idle"
    if state.intent == "open":
        return "reopen"
    if state.closed_by is None:
        if has_work:
            return "post"
        return "archive" if state.intent else "idle"
    if state.intent:
        return "reopen" if has_work and state.intent == "cursor" else "archive"
    if state.closed_by == "unknown":
        return "explain"
    return "reopen" if has_work and state.closed_by in ("discord", "cap") else "idle"


def could_be_automatic(idle_seconds: float, auto_archive_minutes: int) -> bool:
    """Return whether a thread was idle long enough for Discord to have archived it by itself."""
    return idle_seconds >= 0.9 * auto_archive_minutes * 60


def worth_keeping_active(heads: Iterable[ChatHead], count: int, hours: float, now: float) -> set[str]:
    """Return the ids of the chats whose threads stay open: the newest `count`, and any used within `hours`."""

    def recency(head: ChatHead) -> float:
        return head.updated_at or head.created_at or 0

    chats = [head for head in heads if not (head.is_archived or head.is_draft or head.is_subagent)]
    chats.sort(key=recency, reverse=True)
    return {head.id for rank, head in enumerate(chats) if rank < count or now - recency(head) <= hours * 3600}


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
    failures_from: int | None = 0  # the same for failed commands; None from an upgrade until the chat is next read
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
    usage: str = ""  # such as "41% context · $0.23"
    is_context_full: bool = False  # the thread has been told so
    has_noted_bad_figure: bool = False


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
    agent: str = ""  # as in the chat's head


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


def find_worktree(binding: Binding, head: ChatHead) -> Worktree | None:
    """Return a chat's worktree: its head's, or else the one that its thread remembers, unless the chat has left it."""
    has_left = binding.worktree and binding.workspace != head.workspace == binding.worktree.repository
    return head.worktree or (None if has_left else binding.worktree)


def follow_chat_head(binding: Binding, head: ChatHead, is_trusted: bool = True) -> Binding:
    """Copy a chat's name, folder and archive flag to its binding.

    Only a change of the flag archives or reopens the thread, so the user can still reopen it.
    """
    binding = replace(
        binding,
        title=thread_title(head) if head.name else binding.title,
        workspace=head.workspace or binding.workspace,
        worktree=find_worktree(binding, head),
        agent=head.agent or binding.agent,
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


@dataclass(frozen=True, slots=True)
class ShownItems:
    """What the store knows of the part of a thread that a view covers."""

    known: Mapping[str, StoredItem]
    newest: str | None  # the only item that can still take more posts
    receipts: Collection[str]  # prompts that came from Discord
    launch: str | None = None  # the prompt that was given to /new
    launcher: str = "You"  # what a heading calls whoever gave that
    desk_user: str = "You"  # and whoever typed any other prompt


@dataclass(slots=True)
class Plan:
    """The changes to one thread, which each rule adds to in turn."""

    mirror: Mirror  # as it will be once the plan is applied
    items: list[Item] = field(default_factory=list)
    gone: list[str] = field(default_factory=list)  # items whose bubbles have left the chat
    retired: list[str] = field(default_factory=list)  # these lose their buttons, and any ping not yet sent
    has_desk_prompt: bool = False  # a prompt was typed in Cursor, which reopens a closed thread
    is_blocked: bool = False  # behind a bubble that is not written yet
    is_holding: bool = False  # the end of a bubble is held back, and time alone may release it

    @property
    def position(self) -> MirrorPosition:
        """The mirror's position. Setting it replaces the mirror."""
        return self.mirror.position

    @position.setter
    def position(self, position: MirrorPosition) -> None:
        if position != self.mirror.position:
            self.mirror = replace(self.mirror, position=position)

    @property
    def progress(self) -> MirrorProgress:
        """The mirror's progress. Setting it replaces the mirror."""
        return self.mirror.progress

    @progress.setter
    def progress(self, progress: MirrorProgress) -> None:
        if progress != self.mirror.progress:
            self.mirror = replace(self.mirror, progress=progress)

    @property
    def notice(self) -> MirrorNotice:
        """The mirror's notice. Setting it replaces the mirror."""
        return self.mirror.notice

    @notice.setter
    def notice(self, notice: MirrorNotice) -> None:
        if notice != self.mirror.notice:
            self.mirror = replace(self.mirror, notice=notice)
