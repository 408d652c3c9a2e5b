"""What a chat's last turn is doing. Its source says so, and the rules go by that."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from bridge.base.live import ChatView, Entry
from bridge.base.model import Bubble, ToolUse
from bridge.daemon.timings import Timings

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
