"""What agents and the rest of the daemon exchange: turns and events from a `Source`, and commands to a `Route`.

An `AgentKind` joins the two. A source or route subclasses its protocol, to get the methods that have a default.
"""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar

from bridge.base.head import ChatHead
from bridge.base.model import Bubble, ChatView, CursorHealth, Entry, Response, ToolUse
from bridge.daemon.workers import Timings

if TYPE_CHECKING:
    from bridge.daemon.app import App


Phase = Literal["running", "waiting", "finished", "stopped", "failed", "stalled"]
ENDED: tuple[Phase, ...] = ("finished", "stopped", "failed")
MAX_EARLIER_PROMPTS = 49


@dataclass(frozen=True, slots=True)
class Asking:
    """What a turn asks of the user: an approval, a question's card, a plan, or the closing words of its answer."""

    key: str  # the same for as long as it is the same question
    kind: Literal["approval", "question", "plan", "prose"]
    gist: str  # redacted
    item: str  # the key of the posts that show it; empty while only a hook has reported it


@dataclass(frozen=True, slots=True)
class Turn:
    """A prompt and all that answers it. A source that is sure gives the first three fields, and `waits_on`."""

    prompt_id: str
    phase: Phase
    started_at: float
    is_settled: bool = True  # False while an ending could still be a pause, or a wait does not yet say for what
    waits_on: ToolUse | None = None
    reason: str = ""
    is_ahead: bool = False  # the source knows of a newer prompt, which its view does not show yet
    has_queue: bool = False  # of prompts typed in Cursor
    earlier_prompts: tuple[str, ...] = ()
    ended_at: float = 0  # its last sign of life, once it has ended or stalled
    asking: Asking | None = None  # filled in by the mirror
    unsure_until: float = 0  # Cursor may yet save something that changes what it asks
    runs_process: bool = False  # copied from the chat's `AgentKind` by the mirror, for the rules
    early_answer: str = field(default="", repr=False)  # its last prose as a hook reported it, once it has finished
    can_resume: bool = False  # it was cut off, and a `Send` that `resumes` it would have it finished
    is_answer_saved_differently: bool = False  # the view seems to have the early answer already, in other words
    changed_files: str | None = None  # as its checkpoints show them, in Markdown; filled in by the mirror
    undo_obstacle: str = ""  # why it cannot be undone; likewise

    @property
    def is_under_way(self) -> bool:
        """Whether the agent is working. A stalled turn counts if the bridge runs its agent, and so knows."""
        return self.phase == "running" or (self.phase == "stalled" and self.runs_process)

    @property
    def needs_approval(self) -> bool:
        """Whether the turn waits for a call to be approved."""
        return bool(self.waits_on and self.waits_on.ask and self.waits_on.ask.kind == "approval")

    @property
    def is_open_ended(self) -> bool:
        """Whether it can change with nothing being written, as when Cursor quits under it or an ending settles."""
        return self.phase == "running" or self.needs_approval or not self.is_settled

    @property
    def would_take_answer(self) -> bool:
        """Whether the next prompt would be read as the answer to `asking`."""
        if self.asking is None or self.asking.kind == "approval":
            return False
        return self.phase == "finished" if self.asking.kind == "prose" else self.is_settled


def is_long_ended(ended_at: float, now: float, timings: Timings) -> bool:
    """Return whether an ending is too old for a ping of its own. `ended_at` is 0 for a turn that has not ended."""
    return 0 < ended_at < now - timings.old_news


def list_earlier_prompts(view: ChatView) -> tuple[str, ...]:
    """Return the ids of the prompts before the last, up to `MAX_EARLIER_PROMPTS` of them."""
    return tuple(prompt_id for _, prompt_id in view.prompts[-1 - MAX_EARLIER_PROMPTS : -1])


def last_turn(view: ChatView) -> tuple[Entry, ...]:
    """Return the entries of the last prompt and of all that answers it."""
    return view.entries[max(view.prompts[-1][0] - view.start, 0) :] if view.prompts else view.entries


def written_bubbles(entries: Sequence[Entry]) -> list[Bubble]:
    """Return the bubbles of these entries, skipping those that are listed but not written yet."""
    return [entry.bubble for entry in entries if entry.bubble]


def list_answers(view: ChatView) -> list[Bubble]:
    """Return the bubbles that the agent itself has written in the last turn."""
    return [
        bubble for bubble in written_bubbles(last_turn(view)) if bubble.role == "assistant" and not bubble.is_injected
    ]


@dataclass(frozen=True, slots=True)
class HookEvent:
    """What one of Cursor's hooks reported of a chat."""

    chat_id: str
    kind: Literal["prompt", "activity", "stop"]
    at: float
    text: str = ""  # the prompt, or the answer
    status: Literal["completed", "aborted", "error"] | None = None  # how a turn stopped
    generation: str = field(default="", compare=False)  # Cursor's id of the turn
    is_text_dropped: bool = field(default=False, compare=False)  # it may be garbled, so wait for Cursor's disk
    roots: tuple[str, ...] = field(default=(), compare=False)  # the window's folders, if they are on this machine


@dataclass(frozen=True, slots=True)
class Presence:
    """Whether the user is at the desk. A field is None where we cannot tell."""

    is_locked: bool | None = None
    idle_seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Listed:
    """A chat exists, or its name, workspace or archive flag has changed."""

    head: ChatHead
    is_trusted: bool = True  # False when read from what may be an older copy, whose differences are nobody's doing


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A chat's end, and what its last turn is doing. The source decides that: the editor infers it, others may know."""

    view: ChatView
    turn: Turn
    is_trusted: bool = True
    closing_words: str | None = None  # the agent's last prose, if the source has it before `view` does
    grew_at: float = 0  # when the source last saw the chat grow; 0 if it has only found it as it is
    changed_at: float = 0  # when it last saw it grow or change its state


@dataclass(frozen=True, slots=True)
class Deleted:
    """A chat is gone for certain. Its absence from a list proves nothing."""

    chat_id: str


Event = Listed | Snapshot | Deleted
Emit = Callable[[Sequence[Event]], Awaitable[None]]
# "lost" and "refused" are final: no receipt can still be on its way. After "refused" the agent has certainly not acted.
# "pending": the user is being asked whether the agent may have it.
Verdict = Literal["pending", "answered", "aborted", "error", "lost", "refused"]


@dataclass(frozen=True, slots=True)
class Condition:
    """How a source's reading goes."""

    is_current: bool = True  # False while it may have missed news, when time alone must change no thread
    health: CursorHealth = "ok"
    detail: str = ""
    path: str = ""
    read_at: float | None = None
    unsaved_chats: Mapping[str, str | None] = field(default_factory=dict)  # that may yet appear, with their workspaces


class Source(Protocol):
    """Reports the chats of one kind. It must emit or return a chat's snapshots in the order in which it read them."""

    @abstractmethod
    async def run(self, emit: Emit) -> None:
        """List every chat, and then emit each change, until cancelled."""

    @abstractmethod
    async def read(self, chat_id: str, start: int | None = None) -> Snapshot | None:
        """Return the chat from position `start` or its last prompt, or None if it is not here or is unreadable."""

    @abstractmethod
    def hint(self, chat_id: str) -> None:
        """Emit a snapshot of this chat soon, changed or not."""

    def find_condition(self) -> Condition:
        """Return how the reading of this source's chats is going."""
        return Condition()

    def find_verdict(self, chat_id: str, prompt: str, since: float) -> Verdict | None:
        """Return what became of a prompt that no snapshot shows, or None if the source does not know."""
        return None

    async def has_moved_past(self, view: ChatView, call: ToolUse) -> bool:
        """Return whether a call that `view` shows as waiting may have been settled already."""
        return False

    async def close(self) -> None:
        """Release what the source holds."""
        return


Setting = Literal["model", "mode"]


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
    user_id: int = field(default=0, kw_only=True)  # who wants it
    kind: str | None = None  # the name of an `AgentKind`, or None for any that can start it
    prefers_editor: bool = False
    settings: Mapping[Setting, str] = field(default_factory=dict)  # as typed
    in_new_worktree: bool = False
    option: str = ""  # the value of one of a headless agent's other options, as typed

    def named(self, name: str) -> "Order":
        """Return a copy of this command with another name for its chat."""
        return replace(self, draft=replace(self.draft, name=name))


@dataclass(frozen=True, slots=True)
class Stop:
    """End the running turn."""

    turn: str = ""  # the hash of its prompt's id. A route that can tell stops no other.


@dataclass(frozen=True, slots=True)
class MakeWay:
    """Have the running turn end soon, since an urgent reply waits for that. `settle` takes it back."""


@dataclass(frozen=True, slots=True)
class Approve:
    """Allow the call, or accept the plan, that the chat waits on."""

    call_id: str = ""  # or the request's own id, if the bridge holds it


@dataclass(frozen=True, slots=True)
class Reject:
    """Refuse the request that the chat waits on."""

    call_id: str = ""


@dataclass(frozen=True, slots=True)
class Choose:
    """Answer a request for permission with one of its own options."""

    call_id: str
    place: int


@dataclass(frozen=True, slots=True)
class Answer:
    """Answer the questions that the chat waits on."""

    call_id: str
    responses: tuple[Response, ...]  # one for each question


@dataclass(frozen=True, slots=True)
class Send:
    """Give the agent the user's words."""

    text: str
    interrupts: bool = False  # it goes ahead of a running turn
    settles: Reject | Choose | Answer | None = None  # what the words do to the held request that they were written at
    resumes: str = ""  # the hash of the prompt's id of a turn that `can_resume`, for which the route has its own words


@dataclass(frozen=True, slots=True)
class Configure:
    """Choose a model or mode. The outcome's reason is the name of what was chosen."""

    setting: Setting
    typed: str


@dataclass(frozen=True, slots=True)
class SetOption:
    """Give one of the options that an agent offers beyond its model and mode, such as effort, one of its values."""

    option_id: str
    value: str


@dataclass(frozen=True, slots=True)
class Start:
    """Begin a chat. Its target is a draft, which has only a workspace and a name."""

    prompt: str
    settings: Mapping[Setting, str] = field(default_factory=dict)  # as typed
    in_worktree: bool = False
    option: str = ""  # as in `Order`


Decision = Approve | Reject | Choose | Answer  # on a request
Command = Send | Stop | MakeWay | Approve | Reject | Choose | Answer | Configure | SetOption | Start
Carried = TypeVar("Carried", bound=Command)


@dataclass(frozen=True, slots=True)
class Reach:
    """Whether a route would get a command to a chat now."""

    obstacle: str | None = None  # the cause and the fix; None when it would get through
    until: float | None = None  # when the way closes by itself
    should_retry: bool = False  # the obstacle goes by itself soon, so a new chat would be no help
    workspace: str | None = None  # for `Start`: where the chat would be, which can be wider than the folder asked for


@dataclass(frozen=True, slots=True)
class Outcome:
    """How an attempt to act on a chat ended.

    sent: handed over, though only a receipt proves it. unknown: may have been handed over.
    unsent: certainly not; another route or a later try may work. refused: certainly not, and trying again won't help.
    """

    kind: Literal["sent", "unknown", "unsent", "refused"]
    reason: str = ""  # a sentence for the user: the cause and the fix
    chat_id: str | None = None  # of the chat that it started, where the route can tell


class Route(Protocol[Carried]):
    """One way of acting on chats. Order, receipts and retries are left to `replies/`."""

    commands: tuple[type[Carried], ...]
    requests: tuple[type[Carried], ...] = ()  # the commands that it can only ask of the agent, at its next tool call
    survives_lock: bool = True  # of the screen
    can_answer_question: bool = True  # False if a reply would answer an open question's card blindly
    may_misaim: bool = False  # the words could land in another chat
    reaches_all_alike: bool = False  # its reach is the same for every chat, so it need not be asked of each
    optional_obstacle: str | None = None  # one that is no fault, since not every account is offered this route

    @abstractmethod
    async def reach(self, chat: ChatHead | None, kind: type[Carried]) -> Reach:
        """Return whether such a command would get to `chat` now, or with None to any. It must change nothing."""

    @abstractmethod
    async def run(self, chat: ChatHead, command: Carried) -> Outcome:
        """Hand the command over, at most once. Exceptions are for bugs."""

    def opens_at_turn_end(self, chat: ChatHead) -> bool:
        """Return whether the obstacle to a reply will go when the chat's running turn completes."""
        return False

    def opens_after_stop(self, chat: ChatHead) -> bool:
        """Return whether the obstacle to a reply will also go if that turn is stopped."""
        return False

    def is_deadline_proven(self, chat: ChatHead) -> bool:
        """Return whether such a way has been seen to stay open for as long as `Reach.until` says."""
        return True

    async def list_workspaces(self) -> list[str]:
        """Return the folders in which it could start a chat now."""
        return []

    def list_choices(self, chat_id: str | None, setting: Setting) -> list[Choice]:
        """Return the models or modes on offer for a chat, or with None for a new one."""
        return []

    async def settle(self, chat_id: str) -> None:
        """Undo what a send left behind. Its receipt has come, or has timed out."""
        return

    async def close(self) -> None:
        """Release what the route holds."""
        return


@dataclass(frozen=True, slots=True)
class AgentKind:
    """One kind of agent: where its chats come from, and how commands get to them. `ChatHead.kind` names one."""

    name: str
    label: str  # marks its chats in Discord; empty for no mark
    make_source: Callable[["App"], Source]
    routes: Mapping[str, Callable[["App"], Route[Any]]]  # by name. Kinds that give the same name share one route.
    runs_process: bool = False  # the bridge runs the agent, so it needs no Cursor and sees each turn as it happens
