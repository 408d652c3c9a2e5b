"""The seam. Sources report what is true, routes carry commands, and the core knows neither by name.

A source or route subclasses its protocol, to get the methods that have a default. docs/extending.md shows one of each.
"""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeVar

from bridge.base.live import ChatView, Choice, CursorHealth, Entry, Outcome, Reach, Setting
from bridge.base.model import Bubble, ChatHead, Response, ToolUse
from bridge.daemon.timings import Timings

# --- What a chat's last turn is doing. Its source says so, and the rules go by that.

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
    asking: Asking | None = None  # filled in by the core
    unsure_until: float = 0  # Cursor may yet save something that changes what it asks
    is_witnessed: bool = False  # the bridge runs its agent, so it began in Discord and nothing of it is saved late
    early_answer: str = field(default="", repr=False)  # its last prose as a hook reported it, once it has finished
    is_answer_saved_differently: bool = False  # the view seems to have the early answer already, in other words

    @property
    def is_under_way(self) -> bool:
        """Whether the agent is working. A stalled turn counts if the bridge runs its agent, and so knows."""
        return self.phase == "running" or (self.phase == "stalled" and self.is_witnessed)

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


# --- The seam. Sources report what is true, routes carry commands, and the core knows neither by name.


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
    closing_words: str | None = None  # the agent's last prose, where the source has heard it ahead of `view`
    grew_at: float = 0  # when the source last saw the chat grow; 0 if it has only found it as it is
    changed_at: float = 0  # when it last saw it grow or change its state


@dataclass(frozen=True, slots=True)
class Deleted:
    """A chat is gone for certain. Its absence from a list proves nothing."""

    chat_id: str


Event = Listed | Snapshot | Deleted
Tell = Callable[[Sequence[Event]], Awaitable[None]]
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
    """One kind of chat. The snapshots of a chat must be told or returned in the order in which they were read."""

    @abstractmethod
    async def run(self, tell: Tell) -> None:
        """List every chat, and then tell of each change, until cancelled."""

    @abstractmethod
    async def read(self, chat_id: str, start: int | None = None) -> Snapshot | None:
        """The chat as it is now, from position `start` or its last prompt. None if it is not here, or unreadable."""

    @abstractmethod
    def hint(self, chat_id: str) -> None:
        """Tell a snapshot of this chat soon, changed or not."""

    def find_condition(self) -> Condition:
        return Condition()

    def find_verdict(self, chat_id: str, prompt: str, since: float) -> Verdict | None:
        """What became of a prompt that no snapshot shows, if the source has heard of it some other way."""
        return None

    async def has_moved_past(self, view: ChatView, call: ToolUse) -> bool:
        """Whether a call that `view` shows as waiting may have been settled already."""
        return False

    async def close(self) -> None:
        return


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


@dataclass(frozen=True, slots=True)
class Configure:
    """Choose a model or mode. The outcome's reason is the name of what was chosen."""

    setting: Setting
    typed: str


@dataclass(frozen=True, slots=True)
class Start:
    """Begin a chat. Its target is a draft, which has only a workspace and a name."""

    prompt: str
    settings: Mapping[Setting, str] = field(default_factory=dict)  # as typed
    in_worktree: bool = False


Decision = Approve | Reject | Choose | Answer  # on a request
Command = Send | Stop | MakeWay | Approve | Reject | Choose | Answer | Configure | Start
Carried = TypeVar("Carried", bound=Command)


class Route(Protocol[Carried]):
    """One way of acting on chats. Order, receipts and retries are the core's concern."""

    sources: tuple[str, ...]  # the registered names of those whose chats it can reach
    commands: tuple[type[Carried], ...]
    needs_editor: bool = True  # False for one that runs agents by itself

    @abstractmethod
    async def reach(self, chat: ChatHead | None, kind: type[Carried]) -> Reach:
        """How such a command would get to `chat` now (with None: to any chat). Quick, and changes nothing."""

    @abstractmethod
    async def run(self, chat: ChatHead, command: Carried) -> Outcome:
        """Hand the command over, at most once. Exceptions are for bugs."""

    async def list_workspaces(self) -> list[str]:
        """Where it could start a chat now."""
        return []

    def list_choices(self, chat_id: str | None, setting: Setting) -> list[Choice]:
        """What that chat (with None: a new one) could be set to."""
        return []

    async def settle(self, chat_id: str) -> None:
        """Undo what a send left behind. Its receipt has come, or has timed out."""
        return

    async def close(self) -> None:
        return


class KnownChats(Protocol):
    """What the bridge remembers, as far as a source or route may ask."""

    def list_followed(self) -> dict[str, str]:
        """The chats that have or await a thread, each with the fingerprint of the last view that it shows in full."""

    def find_last_prompt(self, chat_id: str) -> str | None:
        """The id of the last prompt that the chat's thread has reached."""

    def has_queued_reply(self, chat_id: str) -> bool: ...

    def could_get_reply(self, chat_id: str) -> bool:
        """Whether the chat has a thread, or may yet get one."""

    def is_unknown(self, chat_id: str) -> bool:
        """Whether no source can yet say what or where the chat is, as before Cursor has saved all of a new one."""

    async def allows(self, workspace: str | None) -> bool:
        """Whether a chat in that folder would be mirrored."""

    def ask_of_unlisted(self, find_head: Callable[[str], ChatHead | None]) -> None:
        """Have `could_get_reply` ask this about any id that no source has listed yet. It must be quick."""
